"""Which features and crosses an event's values make."""

import pytest

from stream_ctr.features import problems
from stream_ctr.features.hashing import combine, hash_path, hash_string
from tests.encoding import PAGE, ROW, TIMED_REQUEST, Bench
from tests.events import START_MS, impression


def features_of(bench, context):
    return set(bench.example(impression("r1", context=context)).plain)


def value_reader(**field):
    """Gives the plain features of a value, in a field with these settings."""
    bench = Bench(bits=28, fields={"context.v": field})
    return lambda value: features_of(bench, {"v": value})


def test_hashes_are_those_of_the_stored_format():
    texts = ["", "a", "日本", "sixteen bytes ..", "a text of more than two blocks of 16 bytes"]
    assert [hash_string(text) for text in texts] == [
        3657965121067377473,
        8885638434240856905,
        3072619664863371041,
        2074973515504599804,
        -6562941714000007841,
    ]
    assert (hash_path("item.id"), combine(1, -2)) == (8466553918662209639, -8426162160983052873)


def test_slots_are_those_of_the_stored_format():
    fields = {
        "item.age": {"kind": "linear", "mean": 10, "scale": 4},
        "item.size": {"kind": "number", "edges": [1, 10]},
        "item.brand": {"missing": True},
    }
    item = {"price": 19.9, "stock": -12, "sku": "12345678901234567890", "age": 11, "size": 5}
    event = impression("r81-3", position=3, context={"user": "u7"}, item=item)
    assert tuple(Bench(fields=fields).example(event)) == (
        8436583135292142670,
        1767225600000000,
        3,
        -1,
        [174299, 283885, 389858, 472181, 1608334, 1823365, 1832666, 2697127, 3974157],
        [(988550, 0.25)],
        [364032, 761956, 2081982, 2576939, 3655714, 4134300],
    )


@pytest.mark.parametrize(
    ("value", "count"),
    [
        *((nothing, 0) for nothing in (None, "", [], {}, [None, [""]])),
        *((single, 1) for single in ("x", True, 0, 3, -3, 4.5, "007", "1e5", "+1", "1.", " 1")),
        *((double, 2) for double in (4, -4, "42", 1e300, ["x", "y"], {"a": "x", "b": "x"})),
    ],
)
def test_a_value_makes_as_many_features_as_its_sort_says(value, count):
    assert len(value_reader()(value)) == count


@pytest.mark.parametrize(
    "values", [(42, 42.0, "42", "42.000"), (0, -0.0, "-0"), (0.5, "0.50"), (True, "true")], ids=str
)
def test_spellings_of_one_value_agree(values):
    read = value_reader()
    assert len({frozenset(read(value)) for value in values}) == 1


def test_text_that_only_looks_like_a_number_stays_apart_from_it():
    read = value_reader()
    assert not read("007") & read(7)
    assert not read("1e5") & read(100_000)


def test_there_are_two_signed_buckets_to_each_doubling():
    read = value_reader(kind="number")
    assert read(1) == read(1.414) != read(1.415) == read(1.999) != read(2)
    sizes = [sign * 2 ** (half / 2 + 0.25) for half in range(-200, 200) for sign in (1, -1)]
    assert len({frozenset(read(size)) for size in [0, *sizes]}) == len(sizes) + 1


def test_long_ids_that_differ_in_the_last_digit_share_only_their_bucket():
    read = value_reader()
    for digits in (17, 18, 19, 20, 40, 400):
        one, other = (read("1" * (digits - 1) + last) for last in "23")
        assert (len(one & other), len(one ^ other)) == (1, 2)


def test_a_name_never_runs_into_its_value():
    bench = Bench(bits=28)
    contexts = [
        {"ab": "c"},
        {"a": "bc"},
        {"a=b": "c"},
        {"a": "b=c"},
        {"a": {"b": "c"}},
        {"c": "ab"},
    ]
    contexts += [{"a": text} for text in ("b", "c", "b c", "b|c", "b\0c", "b\0", "b\0\0", "\0b")]
    found = [features_of(bench, context) for context in contexts]
    assert {len(features) for features in found} == {1}
    assert len(set().union(*found)) == len(contexts)


def test_a_category_keeps_each_number_exact_and_has_no_bucket():
    read = value_reader(kind="category")
    assert read(19.9) == read("19.90") != read(19.91)
    assert read(1000) < value_reader()(1000)


def test_a_number_on_an_edge_is_in_the_bucket_above():
    read = value_reader(kind="number", edges=[0.3, 10])
    assert read(-1e300) == read(0.2999) != read(0.3) == read(9.99) != read(10) == read(1e300)


@pytest.mark.parametrize(
    ("value", "scaled"), [(10, 0), (11, 0.25), ("2", -2), (1e300, 3), (-1e300, -3), (1e-30, -2.5)]
)
def test_a_linear_field_is_standardised_and_clipped(value, scaled):
    bench = Bench(fields={"item.v": {"kind": "linear", "mean": 10, "scale": 4, "clip": 3}})
    example = bench.example(impression("r1", item={"v": value}))
    assert (example.plain, [value for _, value in example.linear]) == ([], [scaled])


@pytest.mark.parametrize("kind", ["category", "number", "linear"])
def test_text_in_a_field_of_any_kind_is_a_category(kind):
    assert value_reader(kind=kind)("n/a") == value_reader()("n/a")


def test_a_kind_covers_the_fields_under_it_unless_they_have_their_own():
    bench = Bench(fields={"context.a": {"kind": "ignore"}, "context.a.b": {"kind": "auto"}})
    kept = {"a": {"b": 5}, "ab": 6}
    assert features_of(bench, {**kept, "a.c": 7, "a.bc": [8]}) == features_of(Bench(), kept)


def test_every_way_of_having_no_value_gives_the_one_missing_feature():
    bench = Bench(bits=28, fields={"context.v": {"missing": True}})
    missing = features_of(bench, {})
    assert len(missing) == 1
    for nothing in (None, "", [], {"a": None}):
        assert features_of(bench, {"v": nothing}) == missing
    for value in (0, False, {"a": "x"}):
        assert features_of(bench, {"v": value}) == value_reader()(value)


def test_a_field_is_not_missing_when_a_watched_field_under_it_has_a_value():
    fields = {"context.geo": {"missing": True}, "context.geo.city": {"missing": True}}
    context = {"geo": {"city": "Kyoto"}}
    assert features_of(Bench(fields=fields), context) == features_of(Bench(), context)
    assert len(features_of(Bench(fields=fields), {})) == 2


@pytest.mark.parametrize(
    ("crosses", "count"),
    [
        ([("context", "item")], 3 * 4),
        ([], 0),
        ([("context.user", "item.tags")], 3),
        ([("context.user", "context.geo")], 2),
        ([("context.geo.city", "item"), ("item.id", "item.tags")], 4 + 3),
        ([("context", "item"), ("item.id", "context.user")], 3 * 4),
        ([("context.unsent", "item")], 0),
    ],
)
def test_each_named_pair_of_values_is_crossed_once(crosses, count):
    record = (
        b'{"id":1,"ts":1,"position":5,"context":{"user":77,"geo":{"city":"a","lat":35.5}},'
        b'"item":{"id":"s","tags":["x","y","z"]}}'
    )
    bench = Bench(bits=28, crosses=crosses)
    crossed = bench.example(record).crossed
    assert len(set(crossed)) == len(crossed) == count
    assert bench.compare([record]) == {"accepted": 1}


def test_a_cross_uses_the_exact_value_if_there_is_one_and_else_the_bucket():
    bench = Bench(bits=28)

    def crossed(value):
        return bench.example(impression("r1", context={"c": "x"}, item={"v": value})).crossed

    assert crossed(100) != crossed(101)
    assert crossed(100.5) == crossed(101.5) != crossed(200.5)


def test_position_is_a_feature_but_is_not_crossed():
    bench, event = Bench(), impression("r1", context={"c": "x"}, item={"i": "y"})
    without, first, second = (bench.example({**event, "position": at}) for at in (None, 1, 2))
    assert without.crossed == first.crossed == second.crossed
    assert set(first.plain) & set(second.plain) == set(without.plain) < set(first.plain)


def test_members_outside_the_context_and_item_make_no_features():
    bench = Bench()
    served = {"score": 0.1, "version": "v", "context": {"a": 1}, "id": "r2"}
    assert bench.example(impression("r1", served=served, a=1)) == bench.example(impression("r1"))


def test_an_item_has_the_same_features_alone_in_a_page_a_request_or_a_row():
    context, items = {"user": "u7", "hour": 13}, [{"a": "x"}, {"a": [7, 8.5]}, {}]
    alone = [
        Bench().example(impression("r", context=context, item=item, position=at))
        for at, item in enumerate(items, 1)
    ]
    request = {"ts": 1, "items": items, "context": context}
    rows = [{**context, **item, "position": at, "label": 0} for at, item in enumerate(items, 1)]
    named = [{**item, "id": index} for index, item in enumerate(items)]
    page = {"context": context, "items": named, "id": "r", "ts": START_MS}
    for bench, events in [
        (Bench(TIMED_REQUEST), [request]),
        (Bench(PAGE, fields={"item.id": {"kind": "ignore"}}), [page]),
        (Bench(ROW), rows),
    ]:
        examples = [example for _, examples in bench.encode(events) for example in examples]
        assert [(e.plain, e.crossed) for e in examples] == [(e.plain, e.crossed) for e in alone]


def test_items_of_a_page_have_their_own_ids_and_positions_and_the_pages_time():
    items = [{"id": "a"}, {"id": "b", "position": 9}, {"id": "c"}]
    pages = [{"items": items, "id": name, "ts": START_MS} for name in ("r1", "r2")]
    examples = [example for _, examples in Bench(PAGE).encode(pages) for example in examples]
    assert [example.position for example in examples] == [1, 9, 3] * 2
    assert len({example.id for example in examples}) == 6
    assert {example.ts for example in examples} == {START_MS * 1000}


@pytest.mark.parametrize(
    ("items", "problem"),
    [
        ([], problems.ACCEPTED),
        (None, problems.ACCEPTED),
        ({"id": "a"}, problems.NEEDS_LIST),
        ([{"id": "a"}, "b"], problems.NEEDS_OBJECT),
        ([{"id": "a"}, {}], problems.MISSING_ID),
    ],
)
def test_an_empty_page_or_one_with_a_bad_item_makes_no_examples(items, problem):
    assert Bench(PAGE).encode([{"id": "r1", "ts": START_MS, "items": items}]) == [(problem, [])]
