"""Undoes the hashing for people: which values of which fields made each of an example's slots."""

import re

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_ctr.compiled.jit import kernel, routine
from stream_ctr.compiled.machine import Bytes
from stream_ctr.examples import Records
from stream_ctr.features.hashing import cross_key
from stream_ctr.features.plan import LINEAR, MUTED, Plan
from stream_ctr.features.slots import Written, write_slots
from stream_ctr.features.workspace import Workspace

# One value of one field in one example. `number` is NaN for text, and scaled in a linear field.
# `at` is where the value starts in the batch's bytes, or 0 for a position, a missing field or a
# tree's leaf. `key` and `extra` are the atom's.
SIGHTING = np.dtype(
    [
        ("key", "i8"),
        ("extra", "i8"),
        ("number", "f8"),
        ("member", "i4"),
        ("row", "i4"),
        ("at", "i4"),
    ],
    align=True,
)
# A slot's origin is two numbers: a sighting, and then the one crossed with it or else one of these.
ITSELF, ITS_BUCKET, ITS_AMOUNT = -1, -2, -3

_SCALAR = re.compile(rb'"(?:[^"\\]|\\.)*"|[^,\]}\s]+')


def value_json(data: bytes | memoryview, at: int) -> bytes:
    """The text, number or literal that starts at `at` in valid JSON."""
    token = _SCALAR.match(data, at)
    assert token
    return bytes(token[0])


def value_text(data: Bytes, at: int) -> str:
    """A sighting's value, as the event spelt it."""
    spelt = value_json(data.data, at)
    return str(orjson.loads(spelt)) if spelt.startswith(b'"') else spelt.decode()


@kernel
def feature_keys(seen: Records, origins: NDArray[np.int32], keys: NDArray[np.int64]) -> None:
    """The whole hash of each origin's feature, which tells apart those that share a slot."""
    for index in range(len(origins)):
        own, other = seen[origins[index, 0]], origins[index, 1]
        if other >= 0:
            keys[index] = cross_key(int(own["key"]), int(seen[other]["key"]))
        else:
            keys[index] = own["key"] if other == ITSELF else own["extra"]


@kernel
def trace_first_item(
    position: int,
    slots: NDArray[np.uint32],
    values: NDArray[np.float64],
    seen: Records,
    origins: NDArray[np.int32],
    plan: Plan,
    work: Workspace,
) -> tuple[int, int]:
    """Write again an example that was just scanned and accepted. Counts its slots and sightings."""
    made = write_slots(0, position, slots, values, plan, work)
    return made.plain + made.linear + made.crossed, trace(0, made, seen, 0, origins, plan, work)


@routine
def trace(
    row: int,
    made: Written,
    seen: Records,
    count: int,
    origins: NDArray[np.int32],
    plan: Plan,
    work: Workspace,
) -> int:
    """Add the sightings of the example just written after the `count` in `seen`, and return the
    new count. `origins` gets a row for each slot, in the order that `write_slots` gave them.
    """
    start, end = work.counts[0]["example_start"], work.counts[0]["example_end"]
    plain, linear = 0, made.plain
    for index in range(start, end):
        atom, own = work.atoms[index], count + index - start
        sighting, kind = seen[own], work.members[atom["member"]]["kind"]
        sighting["key"], sighting["extra"] = atom["key"], atom["extra"]
        sighting["number"] = atom["value"]
        sighting["member"], sighting["row"], sighting["at"] = atom["member"], row, atom["at"]
        if kind == LINEAR and atom["extra"] != 0:
            origins[linear, 0], origins[linear, 1] = own, ITS_AMOUNT
            linear += 1
        elif kind != MUTED:
            origins[plain, 0], origins[plain, 1] = own, ITSELF
            plain += 1
            if atom["extra"] != 0:
                origins[plain, 0], origins[plain, 1] = own, ITS_BUCKET
                plain += 1
    if made.crossed:
        _trace_crosses(start, end, count - start, origins[linear:], plan, work)
    return int(count + end - start)


@routine
def _trace_crosses(
    start: int, end: int, shift: int, origins: NDArray[np.int32], plan: Plan, work: Workspace
) -> None:
    # The crosses' sort left each group's end. Undoing it puts sightings where their keys stood.
    starts, sorted_sightings = work.group_ends, work.cross_keys
    for index in range(end - 1, start - 1, -1):
        member = work.members[work.atoms[index]["member"]]
        if member["kind"] != MUTED:
            starts[member["group"]] -= 1
            sorted_sightings[starts[member["group"]]] = index + shift
    written = 0
    for pair in range(len(plan.pairs)):
        left, right = plan.pairs[pair, 0], plan.pairs[pair, 1]
        for one in range(starts[right], starts[right + 1]):
            for other in range(starts[left], starts[left + 1]):
                origins[written, 0] = sorted_sightings[other]
                origins[written, 1] = sorted_sightings[one]
                written += 1
