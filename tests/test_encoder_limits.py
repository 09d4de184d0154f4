"""Each limit, at its edge; and the census of fields."""

from collections import Counter

import orjson
import pytest

from stream_ctr.examples import MAX_FEATURES
from stream_ctr.features import problems
from stream_ctr.features.encoder import BATCH_FEATURES
from stream_ctr.features.problems import ACCEPTED
from stream_ctr.features.records import pack
from tests.encoding import EVERY_KIND, PAGE, TIMED_REQUEST, Bench
from tests.events import CLICK, IMPRESSION, START_MS, click, impression
from tests.json_samples import Samples
from tests.reference import encoder as reference
from tests.reference.envelope import RejectedError
from tests.reference.values import TooCloseToCallError

ORDINARY = impression("r0", context={"user": "u7"}, item={"id": "a"})


def with_context(context, item=None):
    return impression("r1", context=context, item=item)


def of_size(size):
    record = orjson.dumps(with_context({"v": "é"}))
    return record.replace("é".encode(), "é".encode() + b"x" * (size - len(record)))


def of_depth(depth):
    value = 1
    for level in range(depth - 2):
        value = [value] if level % 2 else {"a": value}
    return with_context({"v": value})


def with_names(count):
    """The id, time, context and item are four of them."""
    return with_context({f"k{index}": None for index in range(count - 4)})


def with_features(count):
    return with_context({"v": ["x"] * count})


@pytest.mark.parametrize(
    ("make", "limit", "problem"),
    [
        (of_size, problems.MAX_RECORD_BYTES, problems.TOO_LARGE),
        (of_depth, problems.MAX_DEPTH, problems.TOO_DEEP),
        (with_names, problems.MAX_MEMBERS, problems.TOO_MANY_MEMBERS),
        (with_features, MAX_FEATURES, problems.TOO_MANY_FEATURES),
    ],
)
def test_an_event_at_a_limit_is_accepted_and_one_past_it_is_not(make, limit, problem):
    bench = Bench()
    assert bench.problem(make(limit + 1)) == problem
    assert bench.problem(make(limit)) == ACCEPTED
    assert bench.example(ORDINARY) == Bench().example(ORDINARY)
    assert f"{limit:,}" in bench.encoder.explain(problem, b"")


def test_the_limit_on_names_does_not_depend_on_what_came_before():
    events = [with_names(100), with_names(problems.MAX_MEMBERS + 1)]
    assert [problem for problem, _ in Bench().encode(events)] == [
        ACCEPTED,
        problems.TOO_MANY_MEMBERS,
    ]


def test_crosses_buckets_and_the_position_count_towards_the_limit_on_features():
    bench, full = Bench(), with_context({"v": ["x"] * 72}, {"v": ["y"] * 136})
    example = bench.example(full)
    assert len(example.plain) + len(example.crossed) == MAX_FEATURES
    assert bench.problem({**full, "position": 1}) == problems.TOO_MANY_FEATURES
    assert bench.problem(with_context({"v": [9] * 5001})) == problems.TOO_MANY_FEATURES


def test_two_long_lists_are_rejected_and_their_neighbours_kept():
    bench, values = Bench(), [f"v{index}" for index in range(5000)]
    kept = (ACCEPTED, [bench.example(ORDINARY)])
    outcomes = bench.encode([ORDINARY, with_context({"v": values}, {"v": values}), ORDINARY])
    assert outcomes == [kept, (problems.TOO_MANY_FEATURES, []), kept]


@pytest.mark.parametrize(
    ("items", "shared", "problem"),
    [
        (problems.MAX_PAGE_ITEMS, 1, ACCEPTED),
        (problems.MAX_PAGE_ITEMS + 1, 1, problems.TOO_MANY_ITEMS),
        (1000, problems.MAX_PAGE_FEATURES // 1000 + 10, problems.TOO_MANY_ITEMS),
        (1, MAX_FEATURES + 1, problems.TOO_MANY_FEATURES),
    ],
)
def test_a_page_is_held_to_its_limits(items, shared, problem):
    ((found, examples),) = Bench(TIMED_REQUEST).encode(
        [{"context": {"v": ["x"] * shared}, "items": [{}] * items, "ts": 1}]
    )
    assert (found, len(examples)) == (problem, items if problem == ACCEPTED else 0)


@pytest.mark.parametrize(
    ("shape", "event", "count"),
    [
        (IMPRESSION, with_context({"v": ["x"] * 70}, {"v": ["y"] * 70}), BATCH_FEATURES // 4000),
        (CLICK, click("r1"), 70_000),
    ],
    ids=["features", "rows"],
)
def test_records_that_overfill_a_batch_come_in_several(shape, event, count):
    batches = list(Bench(shape).encoder.encode_all(pack([orjson.dumps(event)] * count)))
    records = [
        batch.first + at for batch in batches for at in batch.examples.rows["record"].tolist()
    ]
    assert len(batches) == 2
    assert records == list(range(count))
    first, second = (batch.examples.slots for batch in batches)
    assert (first[: len(second)] == second).all()


def test_no_records_make_no_batches():
    assert list(Bench().encoder.encode_all(pack([]))) == []


@pytest.mark.parametrize(
    ("count", "names", "length"), [(30, 300, 1), (40, 1, 10_000)], ids=["many", "long"]
)
def test_names_that_never_repeat_leave_features_and_census_right(count, names, length):
    events = [
        with_context({f"{'k' * length}{event}.{name}": "x" for name in range(names)} | {"a": 1})
        for event in range(count)
    ]
    bench = Bench(bits=28)
    assert bench.compare([orjson.dumps(event) for event in events]) == {"accepted": len(events)}
    assert bench.census["context.a"] == len(events)
    assert bench.census.total() == len(events) * (names + 1)


def test_the_census_counts_each_example_that_had_a_value_once():
    bench = Bench(fields={"item.secret": {"kind": "ignore"}, "item.unsent": {"missing": True}})
    events = [
        impression("r1", context={"tags": ["x", "y"], "geo": {"city": "a"}}, position=1, other=1),
        impression("r2", context={"tags": [], "geo.city": "b", "é": 0}, item={"secret": 1}),
    ]
    for _ in range(2):
        bench.encode(events)
        assert bench.census == {"context.tags": 1, "context.geo.city": 2, "context.é": 1}


def test_the_census_counts_a_pages_context_for_each_item():
    bench = Bench(TIMED_REQUEST)
    bench.encode([{"ts": 1, "items": [{"a": 1}, {"a": 2, "b": 3}, {}], "context": {"user": "u7"}}])
    assert bench.census == {"context.user": 3, "item.a": 2, "item.b": 1}


def test_the_census_names_the_fields_that_the_reference_finds():
    samples, bench, names = Samples(0), Bench(features=EVERY_KIND), Counter()
    records = []
    for record in (samples.event() for _ in range(300)):
        try:
            ((_, fields),) = reference.encode(record, bench.features, bench.shape)
        except (RejectedError, TooCloseToCallError):
            continue
        names.update(fields)
        records.append(record)
    bench.encode(records)
    assert bench.census.keys() == names.keys()
    assert bench.census >= names  # a field that one event spells in two ways counts twice


@pytest.mark.parametrize(
    ("shape", "event"),
    [
        (IMPRESSION, with_context({"a": ["x"] * 200}, {"b": ["y"] * 200})),
        (PAGE, {"id": "r1", "ts": START_MS, "context": {"a": 1}, "items": [{"id": "a"}, {}]}),
    ],
    ids=["too many features", "bad second item"],
)
def test_the_census_leaves_out_a_rejected_event(shape, event):
    bench = Bench(shape)
    assert bench.problem(event) != ACCEPTED
    assert not bench.census


def test_a_very_long_name_is_cut_alike_for_training_and_scoring():
    logged, asked, item = Bench(), Bench(TIMED_REQUEST), {"k" * 200: {"j" * 200: 1}}
    logged.encode([impression("r1", item=item)])
    asked.encode([{"ts": 1, "items": [item]}])
    assert logged.census == asked.census
    assert [len(name) for name in logged.census] == [300]
