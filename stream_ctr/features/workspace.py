"""The memory that one thread encodes in. What it remembers only saves time and takes a census."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.machine import LANE
from stream_ctr.examples import MAX_FEATURES, Records
from stream_ctr.features.hashing import NO_PATH, PADDING
from stream_ctr.features.plan import (
    AUTO,
    CAPTURES,
    IGNORE,
    LEAF_RULE,
    LINEAR,
    NO_CAPTURE,
    POSITION_RULE,
    Plan,
)
from stream_ctr.features.problems import MAX_DEPTH, MAX_MEMBERS, MAX_PAGE_FEATURES

# A key under a given parent, with everything that the plan says of it. It fills two cache lines.
MEMBER = np.dtype(
    [
        ("spelling", "u1", LANE),  # the bytes from its opening quote up to its value
        ("spelling_mask", "i8"),  # a bit for each of them
        ("spelling_size", "i4"),
        ("next", "i4"),  # the sibling that usually follows it
        ("last_key", "i8"),  # where it last stood, counting all bytes ever scanned
        ("field", "i8"),  # hash of the field's name
        ("present", "i8"),  # the number of examples that had a value here
        ("last_example", "i8"),
        ("group", "i4"),
        ("rule", "i4"),
        ("kind", "i1"),
        ("capture", "i1"),
        ("holds", "i1"),
        ("has_children", "?"),  # whether keys under it need looking up
        ("is_plain", "?"),  # it is not captured, and may hold any value
        ("first_child", "i4"),
        ("parent", "i4"),
        ("probe", "i8"),  # hash of the parent and the key
        ("path", "i8"),  # hash of its path in the record
        ("key_start", "i4"),
        ("key_end", "i4"),
    ],
    align=True,
)
NO_SPELLING = 1 << LANE  # a mask that no bytes match
# Two fixed members, then a stand-in for each rule, which owns features that no value made.
INERT, ROOT, FIRST_STAND_IN = range(3)
POSITION_MEMBER = FIRST_STAND_IN + POSITION_RULE
LEAF_MEMBER = FIRST_STAND_IN + LEAF_RULE

# One value of one field. `key` is its feature and what crosses use. `extra` is a second feature,
# or 0; for a linear field it is the only one, and has `value`. Otherwise `value` is the number, or NaN.
# `at` is where the value starts in the data, or 0 if the record does not spell it.
ATOM = np.dtype(
    [("key", "i8"), ("extra", "i8"), ("value", "f8"), ("member", "i4"), ("at", "i4")], align=True
)
CONTAINER = np.dtype([("opened", "i8"), ("member", "i4"), ("closer", "i4")], align=True)
COUNTS = np.dtype(
    [
        (name, "i8")
        for name in (
            "members",
            "key_bytes",
            "scanned",
            "examples",
            "items",
            "atoms",
            "example_start",
            "example_end",
        )
    ],
    align=True,
)

# A record's atoms start here. Before them is room to put one item beside what its page shares.
FIRST_ATOM = 3 * MAX_FEATURES
SPARE_MEMBERS = 4096  # past these, the table is emptied between records
SPARE_KEY_BYTES = 1 << 18
INDEX_SIZE = 1 << 16


class Workspace(NamedTuple):
    counts: Records  # one row
    members: Records
    member_index: NDArray[np.int32]  # open addressing by `probe`; INERT marks a free place
    keys: NDArray[np.uint8]
    overridden: NDArray[np.bool_]  # by offset: keys that a later copy replaces
    containers: Records
    atoms: Records
    item_starts: NDArray[np.int64]  # each item's first atom, then the end of the last
    captures: NDArray[np.int64]  # offsets of values, or 0: the record's row, then each item's
    group_ends: NDArray[np.int64]
    cross_keys: NDArray[np.int64]  # before the crosses are made, trees are walked in it


def make_workspace(plan: Plan, record_bytes: int, page_items: int) -> Workspace:
    """Sized for the worst record, of which the system only provides the pages in use."""
    work = Workspace(
        np.zeros(1, COUNTS),
        np.empty(first_named_member(plan) + SPARE_MEMBERS + MAX_MEMBERS, MEMBER),
        np.empty(INDEX_SIZE, np.int32),
        np.empty(SPARE_KEY_BYTES + record_bytes + PADDING, np.uint8),
        np.empty(record_bytes, np.bool_),
        np.empty(MAX_DEPTH + 1, CONTAINER),
        np.empty(2 * FIRST_ATOM + (MAX_PAGE_FEATURES if page_items else 0), ATOM),
        np.empty(page_items + 1, np.int64),
        np.empty((page_items + 1, CAPTURES), np.int64),
        np.empty(plan.layout["groups"][0] + 1, np.int64),
        np.empty(FIRST_ATOM, np.int64),
    )
    forget_members(work, plan)
    return work


def first_named_member(plan: Plan) -> int:
    return FIRST_STAND_IN + len(plan.rules)


def forget_members(work: Workspace, plan: Plan) -> None:
    fixed = work.members[: first_named_member(plan)]
    fixed[:] = 0
    fixed["kind"], fixed["capture"] = IGNORE, NO_CAPTURE
    fixed["spelling_mask"] = NO_SPELLING
    stand_ins = fixed[FIRST_STAND_IN:]
    stand_ins["field"], stand_ins["group"] = plan.rules["hash"], plan.rules["group"]
    stand_ins["kind"], fixed[LEAF_MEMBER]["kind"] = AUTO, LINEAR
    root, rule = fixed[ROOT], plan.routes["rule"][0]
    root["probe"] = root["path"] = NO_PATH
    root["rule"], root["field"], root["has_children"] = rule, plan.rules["hash"][rule], True
    work.member_index[:] = INERT
    work.counts["members"], work.counts["key_bytes"] = len(fixed), 0
