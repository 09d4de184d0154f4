"""Runs the encoder on records, and compares its results with orjson's and the reference's."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import orjson

from stream_ctr.config import FeatureSettings
from stream_ctr.features import problems
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import REQUEST, Shape
from tests.events import IMPRESSION
from tests.reference import encoder as reference
from tests.reference.encoder import Example
from tests.reference.envelope import RejectedError
from tests.reference.values import TooCloseToCallError

TIMED_REQUEST = replace(REQUEST, ts="ts")  # an Encoder wants a time, where the scorer does not
PAGE = Shape(
    ids=("id", "items.id"),
    ts="ts",
    position="items.position",
    items="items",
    objects=("context",),
    fields=(("context", "context"), ("items", "item"), ("items.position", None)),
)
ROW = Shape(
    ids=("id",),
    ts="ts",
    position="position",
    label="label",
    fields=(
        ("", "context"),
        ("a", "item.a"),
        *((name, None) for name in ("id", "ts", "position", "label")),
    ),
)
# Every kind of field, on the keys that `json_samples` writes most.
EVERY_KIND = FeatureSettings(
    bits=28,
    crosses=[("context.a", "item"), ("context.a", "item.b"), ("context.b.a", "context.c")],
    fields={
        "context.a": {"kind": "category", "missing": True},
        "context.b": {"kind": "ignore"},
        "context.b.a": {"kind": "auto"},
        "context.c": {"kind": "number"},
        "item.a": {"kind": "linear", "mean": 3, "scale": 7, "clip": 100},
        "item.b": {"kind": "number", "edges": [-1, 0, 0.3, 42, 1e6], "missing": True},
    },
)
SETUPS = {
    "impressions": (FeatureSettings(), IMPRESSION),
    "every kind": (EVERY_KIND, IMPRESSION),
    "pages": (EVERY_KIND, PAGE),
    "rows": (FeatureSettings(bits=8), ROW),
}


class Outcome(NamedTuple):
    problem: int
    examples: list[Example]


def unpack(examples):
    """Each row's record, and the row as the reference would give it."""
    slots, values = iter(examples.slots.tolist()), iter(examples.values.tolist())
    for row in examples.rows:
        plain = sorted(next(slots) for _ in range(row["plain"]))
        linear = sorted((next(slots), next(values)) for _ in range(row["linear"]))
        crossed = sorted(next(slots) for _ in range(row["crossed"]))
        envelope = (int(row[name]) for name in ("id", "ts", "position", "label"))
        yield int(row["record"]), Example(*envelope, plain, linear, crossed)
    assert (next(slots, None), next(values, None)) == (None, None)


class Bench:
    """One encoder, which keeps what it remembers of keys from call to call."""

    def __init__(self, shape=IMPRESSION, features=None, **settings):
        self.features, self.shape = features or FeatureSettings(**settings), shape
        self.encoder = Encoder(self.features, shape)
        self.census = Counter()  # of the last call

    def encode(self, events):
        records = [event if isinstance(event, bytes) else orjson.dumps(event) for event in events]
        outcomes, self.census = [], Counter()
        for encoded in self.encoder.encode_all(pack(records)):
            assert encoded.first == len(outcomes)
            outcomes += [Outcome(problem, []) for problem in encoded.problems.tolist()]
            for record, example in unpack(encoded.examples):
                outcomes[encoded.first + record].examples.append(example)
            self.census += encoded.census
        return outcomes

    def problem(self, event):
        return self.encode([event])[0].problem

    def example(self, event):
        ((problem, examples),) = self.encode([event])
        assert (problem, len(examples)) == (problems.ACCEPTED, 1)
        return examples[0]

    def compare(self, records):
        """Assert that each record gets the result it should. Returns a count of the verdicts."""
        verdicts = Counter()
        for record, outcome in zip(records, self.encode(records), strict=True):
            try:
                verdicts[self._judge(record, outcome)] += 1
            except AssertionError as error:
                raise AssertionError(f"{record!r} gave {outcome}; expected {error}") from None
        return verdicts

    def _judge(self, record, outcome):
        assert outcome.problem == problems.ACCEPTED or not outcome.examples, "no examples"
        if not record.strip(b" \t\r\n"):
            assert outcome.problem == problems.BLANK, "a blank"
            return "invalid"
        if not _is_json_object(record):
            # The scanner stops at the first problem it meets.
            may_be_too_deep = record.count(b"[") + record.count(b"{") > problems.MAX_DEPTH
            allowed = [problems.BAD_JSON] + [problems.TOO_DEEP] * may_be_too_deep
            assert outcome.problem in allowed, "bad JSON"
            return "invalid"
        assert outcome.problem != problems.BAD_JSON, "valid JSON"
        try:
            expected = [
                example for example, _ in reference.encode(record, self.features, self.shape)
            ]
        except TooCloseToCallError:
            return "too close to call"
        except RecursionError:
            assert outcome.problem == problems.TOO_DEEP, "too deep"
            return "rejected"
        except RejectedError as error:
            assert outcome.problem in error.args, error.args
            return "rejected"
        assert outcome.problem == problems.ACCEPTED, expected
        assert len(outcome.examples) == len(expected), expected
        for got, wanted in zip(outcome.examples, expected, strict=True):
            assert abs(got.ts - wanted.ts) <= 1 + wanted.ts * 1e-15, expected  # it passes a float
            assert got._replace(ts=wanted.ts) == wanted, expected
        return "accepted"


def _is_json_object(record):
    try:
        return isinstance(orjson.loads(record), dict)
    except orjson.JSONDecodeError:
        return False
