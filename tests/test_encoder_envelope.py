"""Ids, times, positions and labels."""

import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from stream_ctr.examples import NO_ID, NO_POSITION, NO_TIME
from stream_ctr.features import problems
from tests.encoding import ROW, Bench
from tests.events import CLICK, click, impression

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def test_an_id_is_its_spelling_in_both_topics():
    ids = [7, "007", "7.0", "8.1", "8.10", -7, "é", "1" * 19 + "2", "1" * 19 + "3"]
    shown, clicked = Bench(), Bench(CLICK)
    hashes = [shown.example(impression(identity)).id for identity in ids]
    assert hashes == [clicked.example(click(str(identity))).id for identity in ids]
    assert len({*hashes, NO_ID}) == len(ids) + 1


@pytest.mark.parametrize(
    ("part", "values", "problem"),
    [
        ("id", [None, ""], problems.MISSING_ID),
        ("id", [1.5, 1.0, True, ["r"], {}], problems.BAD_ID),
        ("ts", [None, ""], problems.MISSING_TIME),
        ("ts", [-1, 1e20, True, [1], {}, "now", "1e9", "2026-01-01"], problems.BAD_TIME),
        ("ts", ["2026-01-01T00:00:00", "2026-01-01 00:00:00.5"], problems.MISSING_ZONE),
        ("position", [1.5, "top", True, [1], "01"], problems.BAD_POSITION),
        ("context", ["x", 1, [{}], ""], problems.NEEDS_OBJECT),
        ("item", [False, []], problems.NEEDS_OBJECT),
    ],
)
def test_a_bad_part_is_rejected_with_a_reason_that_names_it(part, values, problem):
    bench = Bench()
    outcomes = bench.encode([{**impression("r1"), part: value} for value in values])
    assert outcomes == [(problem, [])] * len(values)
    assert part in bench.encoder.explain(problem, b"")


@pytest.mark.parametrize("year", [1974, 2001, 2026, 2100])
def test_epoch_units_are_told_apart_by_size(year):
    micros = (datetime(year, 3, 4, 5, 6, 7, 125_000, UTC) - EPOCH) // timedelta(microseconds=1)
    times = [micros / 1e6, micros // 1000, micros, micros * 1000]
    bench = Bench()
    assert {bench.example(impression("r1", ts)).ts for ts in [*times, *map(str, times)]} == {micros}


def test_iso_times_agree_with_datetime():
    chance, texts = random.Random(0), []
    for _ in range(3000):
        zone = timezone(timedelta(minutes=chance.choice([0, chance.randint(-1439, 1439)])))
        days = chance.uniform(2, 84_000)
        time = (EPOCH + timedelta(days)).astimezone(zone)
        detail = chance.choice(["minutes", "seconds", "milliseconds", "microseconds"])
        text = time.isoformat(chance.choice("T "), detail).replace("+00:00", "Z")
        basic = text[:10].replace("-", "") + text[10:].replace(":", "")
        texts.append(chance.choice([text, text, basic]))
    outcomes = Bench().encode([impression("r1", text) for text in texts])
    expected = [(datetime.fromisoformat(t) - EPOCH) // timedelta(microseconds=1) for t in texts]
    assert [examples[0].ts for _, examples in outcomes] == expected


@pytest.mark.parametrize(
    "text",
    [
        *(f"{day}T00:00Z" for day in ("2100-02-29", "2026-04-31", "2026-13-01", "2026-01-00")),
        *(f"2026-01-01T{time}" for time in ("24:00Z", "00:60Z", "00:00:61Z", "0:00Z", "00:00Z ")),
        *(f"2026-01-01T00:00{zone}" for zone in ("+24:00", "+09:60", "+9", "+09:0", "+", "JST")),
        "1969-12-31T23:59:59Z",
        "2200-01-01T00:00Z",
        "2026-01-01T12:30.5Z",
        20131021192300738,
        "1970-01-01T00:00:00+01:00",
    ],
)
def test_an_impossible_time_is_rejected(text):
    assert Bench().problem(impression("r1", text)) == problems.BAD_TIME


@pytest.mark.parametrize(
    ("given", "read"),
    [(0, 0), ("3", 3), (3.0, 3), (1e30, 32_767), *((no, NO_POSITION) for no in (None, "", -1, -9))],
)
def test_a_position_is_a_whole_number_or_unknown(given, read):
    assert Bench().example(impression("r1", position=given)).position == read


def test_a_labelled_row_needs_no_id_or_time():
    bench = Bench(ROW)
    for label, values in enumerate([[0, -1, "0", False, "No"], [1, 1.0, "1", True, "TRUE", "yes"]]):
        rows = [bench.example({"label": value}) for value in values]
        assert {(row.id, row.ts, row.label) for row in rows} == {(NO_ID, NO_TIME, label)}


def test_a_label_that_is_neither_is_rejected():
    values = [None, "", 2, 0.5, "y", "truest", "no\0", [1], {}]
    outcomes = Bench(ROW).encode([{"label": value} for value in values])
    assert outcomes == [(problems.BAD_LABEL, [])] * len(values)
