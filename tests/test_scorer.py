"""The Scorer's calls: what they take, what they give, and what they refuse."""

import dataclasses
import enum
import subprocess
import sys
import time
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import orjson
import pytest

from stream_ctr import RequestError, Scorer
from stream_ctr.errors import TooLargeError
from stream_ctr.features.problems import MAX_REQUEST_BYTES, MAX_REQUEST_ITEMS
from tests.events import impression
from tests.store_tools import ITEMS, USER, teaching

HUGE = 10**25
VALUES = [7, 19.9, True, "red", HUGE, HUGE + 1, -HUGE, [1, 2], {"3": "x"}, {"true": "x"}]


class Name(str, enum.Enum):  # noqa: UP042 - the kind whose str() is not its value
    VALUE = "value"


class Price(float):
    pass


@dataclasses.dataclass
class Item:
    value: object


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A model that likes item a, and gives each of VALUES a weight of its own."""
    path = tmp_path_factory.mktemp("scorer") / "store.db"
    with teaching(path, features={"bits": 18}) as teacher:
        teacher.learn_traffic(2000)
        for value in VALUES:
            logged = str(value) if isinstance(value, int) and abs(value) >= HUGE else value
            teacher.learn([impression("i", context=USER, item={"value": logged})] * 2, [1, 1])
        teacher.commit()
    return path


@pytest.fixture(scope="module")
def scorer(address):
    with Scorer.open(address) as opened:
        yield opened


def score_of(scorer, value):
    return scorer.score(USER, [{"value": value}])[0]


def test_rank_orders_the_callers_items_by_their_scores(scorer):
    items = ITEMS[::-1]
    scores, ranked = scorer.score(USER, items), scorer.rank(USER, items)
    assert (scores.dtype, scores.shape) == (np.float64, (4,))
    assert ranked[0].item == {"id": "a"}
    assert [one.score for one in ranked] == sorted(scores, reverse=True)
    for one in ranked:
        assert one.item is items[one.index]
        assert (one.score, one.version) == (scores[one.index], scorer.version)
        assert (type(one.index), type(one.score)) == (int, float)


def test_ties_stay_in_the_order_given(scorer):
    items = [{"id": "b"}, {"id": "a"}] * 50
    order = [*range(1, 100, 2), *range(0, 100, 2)]
    assert [one.index for one in scorer.rank(USER, items)] == order
    assert [one.index for one in scorer.rank(USER, items, k=3)] == order[:3]


@pytest.mark.parametrize("k", [1, 10, 64, 65, None])
def test_the_best_few_are_the_start_of_the_whole_order(scorer, k):
    bids = np.random.default_rng(0).integers(40, size=300)
    for given in (bids, np.sort(bids), np.sort(bids)[::-1]):
        order = sorted(range(300), key=lambda index, given=given: -given[index])
        ranked = scorer.rank(USER, ITEMS[:1] * 300, k, bids=given)
        assert [one.index for one in ranked] == order[:k]


@pytest.mark.parametrize(("k", "count"), [(0, 0), (1, 1), (np.int64(2), 2), (5, 4), (10**30, 4)])
def test_k_takes_the_best(scorer, k, count):
    assert scorer.rank(USER, ITEMS, k) == scorer.rank(USER, ITEMS)[:count]


@pytest.mark.parametrize("k", [-1, 1.5, "2", [1]])
def test_a_k_that_is_no_count_is_refused(scorer, k):
    with pytest.raises(RequestError, match="k should be"):
        scorer.rank(USER, ITEMS, k)


def test_no_items_give_no_scores_and_no_complaint(address):
    with Scorer.open(address, strict=True) as scorer:
        assert scorer.score(USER, []).shape == (0,)
        assert scorer.rank(USER, [], k=3) == []
        assert scorer.stats()["calls_with_missing_fields"] == 0


def test_items_may_be_any_iterable_and_the_context_may_be_absent(scorer):
    expected = scorer.rank({}, ITEMS)
    for items in (tuple(ITEMS), iter(ITEMS), np.array(ITEMS), map(MappingProxyType, ITEMS)):
        assert scorer.rank(None, items) == expected


def test_a_later_call_leaves_earlier_scores_alone(scorer):
    scores = scorer.score(USER, ITEMS)
    kept = scores.tolist()
    scorer.score({"user": "u2"}, ITEMS[::-1])
    assert scores.tolist() == kept


def test_different_values_score_differently(scorer):
    assert len({score_of(scorer, value) for value in [*VALUES, None]}) == len(VALUES) + 1


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        *((kind(7), 7) for kind in (np.int8, np.uint64, np.float16, np.float32, np.longdouble)),
        *((kind(7), 7) for kind in (float, str, Decimal, np.array)),
        *((kind("19.9"), 19.9) for kind in (np.float32, np.float64, Decimal, Price)),
        (np.True_, True),
        (np.str_("red"), "red"),
        (np.array(["red"]), "red"),
        (np.array([1, 2]), [1, 2]),
        (np.array([1, 0, 2])[::2], [1, 2]),
        (np.array([1, 2], ">i4"), [1, 2]),
        (np.ma.masked_equal([1, 0, 2], 0), [1, 2]),
        ({2, 1}, [1, 2]),
        ((1, 2), [1, 2]),
        ({3: "x"}, {"3": "x"}),
        ({np.int64(3): "x"}, {"3": "x"}),
        ({True: "x"}, {"true": "x"}),
        (Decimal(HUGE), HUGE),
        (str(HUGE + 1), HUGE + 1),
        *((nothing, None) for nothing in ("", [], {}, float("nan"), float("inf"))),
        *((kind("nan"), None) for kind in (np.float32, np.float64, Decimal)),
    ],
    ids=repr,
)
def test_other_types_score_as_the_plain_value_would(scorer, given, plain):
    assert score_of(scorer, given) == score_of(scorer, plain)


@pytest.mark.parametrize(
    "item", [{Name.VALUE: HUGE}, {np.str_("value"): HUGE}, Item(HUGE)], ids=repr
)
def test_other_kinds_of_name_score_as_text_would(scorer, item):
    assert scorer.score(USER, [item])[0] == score_of(scorer, HUGE)


def test_extreme_numbers_give_probabilities(scorer):
    for value in (1e-30, 1e300, -0.0, 2**63, -(2**63), 2**64, 10**5000, Decimal("1e400")):
        assert 0 < score_of(scorer, value) < 1


def looped():
    value = {}
    value["self"] = value
    return value


@pytest.mark.parametrize(
    ("context", "items", "complaint"),
    [
        *((USER, items, "items should be a list") for items in (None, 3, "ab", {"id": "a"})),
        *((USER, [item], "object of named fields") for item in (None, "a", 3)),
        (USER, [ITEMS], "should be a list of objects"),
        *((context, ITEMS, "object of named fields") for context in ("u1", 3, [USER])),
        *(({"user": value}, ITEMS, "Give text, numbers") for value in (b"u1", object(), 1j)),
        ({"user": "\ud800"}, ITEMS, "UTF-8"),
        (looped(), ITEMS, "nested over the limit"),
        ({"user": [*range(5000)]}, [{"id": [*range(5000)]}], "over 10,000 features"),
        ({f"f{number}": 1 for number in range(30_000)}, ITEMS, "different field names"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_bad_call_is_refused_and_spoils_no_later_one(scorer, context, items, complaint):
    expected = scorer.rank(USER, ITEMS)
    for call in (scorer.score, scorer.rank):
        with pytest.raises(RequestError, match=complaint):
            call(context, items)
    assert scorer.rank(USER, ITEMS) == expected


def test_a_call_may_reach_the_limits_and_not_pass_them(scorer):
    most = ITEMS * (MAX_REQUEST_ITEMS // 4)
    assert (scorer.score(USER, most).reshape(-1, 4) == scorer.score(USER, ITEMS)).all()
    with pytest.raises(RequestError, match="100,001 items are over the limit"):
        scorer.score(USER, [*most, {}])
    with pytest.raises(RequestError, match="bytes as JSON"):
        scorer.score({"user": "x" * MAX_REQUEST_BYTES}, ITEMS)


def test_rank_refuses_items_of_which_the_model_knows_no_field(scorer):
    with pytest.raises(RequestError, match=r"\(item.sku\).*fields are: item.id, item.value"):
        scorer.rank(USER, [{"sku": "a"}, {"sku": "b"}])


def test_age_counts_from_the_commit():
    before = time.time()
    with teaching("store.db") as teacher:
        teacher.teach()
    after = time.time()
    with Scorer.open("store.db") as scorer:
        assert time.time() - after <= scorer.age <= time.time() - before


def test_scoring_loads_none_of_kafka_arrow_river_or_the_command_line(address):
    program = (
        "import sys; from stream_ctr import Scorer; "
        "Scorer.open(sys.argv[1]).rank({}, [{'id': 'a'}]); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program, address]).decode().split())
    assert "stream_ctr.scoring.scorer" in loaded
    assert not loaded & {"kafka", "confluent_kafka", "pyarrow", "river", "typer", "stream_ctr.cli"}


@pytest.mark.parametrize(("k", "kept"), [("2", 2), ("2.0", 2), ("0", 0), ("null", 4), ("1e30", 4)])
def test_a_json_body_ranks_as_the_objects_do(scorer, k, kept):
    items = orjson.dumps([{**item, "k": 1} for item in ITEMS]).decode()
    body = f'{{"k": 3, "items": {items}, "k" : {k} , "context": {{"user": "u1"}}}}'
    scored = scorer.score_json(body.encode(), ranking=True)
    assert scored.scores.tolist() == scorer.score(USER, ITEMS).tolist()
    assert scored.order.indexes.tolist() == [
        ranked.index for ranked in scorer.rank(USER, ITEMS, kept)
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{}", "items should be a list"),
        (b'{"items": null}', "items should be a list"),
        (b'{"items": [], "k": -1}', "k should be"),
        (b'{"items": [], "k": 1.5}', "k should be"),
        (b'{"items": [], "k": "1"}', "k should be"),
        (b'{"items": [], "k": true}', "k should be"),
        (b'{"items": [', "not valid JSON"),
    ],
)
def test_a_bad_json_body_is_named(scorer, body, message):
    with pytest.raises(RequestError, match=message):
        scorer.score_json(body, ranking=True)


def test_a_json_body_can_be_held_to_fewer_items(scorer):
    body = orjson.dumps({"items": ITEMS})
    assert len(scorer.score_json(body, ranking=False, most_items=4).scores) == 4
    with pytest.raises(TooLargeError, match="limit of 3 items"):
        scorer.score_json(body, ranking=False, most_items=3)
