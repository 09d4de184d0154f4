"""The published schemas and the trainer's encoder accept the same events."""

from functools import cache
from importlib.resources import files

import orjson
import pytest
from jsonschema import Draft202012Validator

from stream_ctr.config import FeatureSettings
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.problems import ACCEPTED
from stream_ctr.features.records import pack
from tests.events import CLICK, IMPRESSION

ABSENT = object()
KINDS = {"impression": (IMPRESSION, "id"), "click": (CLICK, "impression_id")}
GOOD_TIMES = [
    *(0, 1767225600, 1767225600.25, 1767225600000, 1767225600000000000, "1767225600000", "17.5"),
    *("2026-01-01T00:00:00Z", "2026-01-01 09:00:00.123456789+09:00", "2026-01-01t00:00z"),
    *("20260101T000000-0330", "2026-12-31T23:59:60,5 +09", "2026-01-01 00:00:00 UTC"),
    *(7258118399, 10**11, 10**14, 10**17, 7258118399 * 10**9, "2199-12-31T23:59:59Z"),
]
BAD_TIMES = [
    *(ABSENT, None, "", -1, 1e20, "-1", "1e9", "0123", "1" + "0" * 20, True, [1], {}, "today"),
    *("2026-01-01", "2026-01-01T00:00:00", "1969-12-31T00:00:00Z", "2026-13-01T00:00:00Z"),
    *("2026-01-01T24:00:00Z", "2026-01-01T00:00:00+24:00", "2026-01-01T00:00:00 JST"),
    *(7258118400, 7258118400000, 7258118400e6, 7258118400e9, "2200-01-01T00:00:00Z"),
    "2026-01-01T00:00.5Z",
]
OBJECTS = [ABSENT, None, {}, {"a": [1, {"b": None}], "": True}], ["", "a", 1, [], [{}], False]
# A property's good values, and its bad ones.
SHARED = {
    "id": (["a", " ", "é", 0, -7, 2**64 - 1], [ABSENT, None, "", 1.5, True, ["a"], {}]),
    "ts": (GOOD_TIMES, BAD_TIMES),
    "unknown": ([1, {"id": None}], []),
}
OWN = {
    "position": ([None, 0, 3, 3.0, -1, 10**9, "3", "3.0", ""], [1.5, "1.5", "03", "top", True, []]),
    "context": OBJECTS,
    "item": OBJECTS,
    "served": ([{"score": 0.5, "version": "v"}, {"score": "high"}, None, 3], []),
}


@cache
def schema(kind):
    return orjson.loads((files("stream_ctr") / "schemas" / f"{kind}.schema.json").read_bytes())


@cache
def encoder(kind):
    return Encoder(FeatureSettings(), KINDS[kind][0])


def verdicts(kind, event):
    [encoded] = encoder(kind).encode_all(pack([orjson.dumps(event)]))
    return Draft202012Validator(schema(kind)).is_valid(event), encoded.problems[0] == ACCEPTED


@pytest.mark.parametrize("kind", KINDS)
def test_a_schema_is_valid_and_so_is_its_example(kind):
    Draft202012Validator.check_schema(schema(kind))
    assert verdicts(kind, schema(kind)["examples"][0]) == (True, True)


@pytest.mark.parametrize("kind", KINDS)
def test_both_refuse_an_event_that_is_no_object(kind):
    assert {verdicts(kind, event) for event in ([], "a", 1, None)} == {(False, False)}


@pytest.mark.parametrize(
    ("kind", "name"), [*(("click", n) for n in SHARED), *(("impression", n) for n in SHARED | OWN)]
)
def test_both_accept_the_good_values_and_refuse_the_bad(kind, name):
    identity = KINDS[kind][1]
    for expected, values in zip((True, False), (SHARED | OWN)[name], strict=True):
        for value in values:
            event = {identity: "a", "ts": 1, identity if name == "id" else name: value}
            event = {key: member for key, member in event.items() if member is not ABSENT}
            assert verdicts(kind, event) == (expected, expected), event
