"""Turns feature settings and an event's shape into the tables that kernels look things up in."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.config import FeatureSettings, FieldSettings
from stream_ctr.config.inputs import MAX_ID_PARTS
from stream_ctr.examples import Records
from stream_ctr.features.forest import CODES, NO_INPUT, SHARED, TREES, Forest, read_forest
from stream_ctr.features.hashing import NO_PATH, hash_path
from stream_ctr.features.shapes import Shape

# A field's kind. MUTED is counted as present but makes no feature; IGNORE is not even counted.
AUTO, CATEGORY, NUMBER, LINEAR, MUTED, IGNORE = range(6)
_KINDS = {"auto": AUTO, "category": CATEGORY, "number": NUMBER, "linear": LINEAR, "ignore": IGNORE}

# The parts of an event that are read, but not as features. Each id part has its own.
NO_CAPTURE = -1
TIME, POSITION, LABEL, TYPE, SERVED_SCORE, OUTCOME, WEIGHT, FIRST_ID = range(8)
CAPTURES = FIRST_ID + MAX_ID_PARTS + 1  # a request's options take the ids' places, and one more

ANY_VALUE, OBJECT, PAGE = range(3)  # what a path must hold
KEEP_RULE = -1
NO_FEATURE, POSITION_RULE, LEAF_RULE = range(3)  # the first rules
UNCROSSED = 0  # the group of fields that are in no cross
NEVER_MISSED = 0

# What happens at one path of the record.
ROUTE = np.dtype(
    [("hash", "i8"), ("rule", "i4"), ("capture", "i1"), ("holds", "i1"), ("leads_on", "?")],
    align=True,
)
# How one field, and the fields under it, become features.
RULE = np.dtype(
    [
        ("hash", "i8"),
        ("mean", "f8"),
        ("scale", "f8"),
        ("clip", "f8"),
        ("edges_start", "i4"),
        ("edges_end", "i4"),
        ("group", "i4"),
        ("missing", "i4"),  # the rule whose `missing` feature a value here prevents
        ("missing_above", "i4"),  # the next such rule, further up the field's name
        ("tree_input", "i4"),  # these four are for the field itself, not those under it
        ("bounds_start", "i4"),  # in `edges`
        ("bounds_end", "i4"),
        ("has_categories", "?"),
        ("kind", "i1"),
    ],
    align=True,
)
LAYOUT = np.dtype(
    [
        *((name, "i8") for name in ("bits", "groups", "id_parts", "tree_inputs", "router")),
        ("labelled", "?"),
        ("paged", "?"),
    ],
    align=True,
)
# The trees of one owner.
GROVE = np.dtype([("first", "i8"), ("trees", "i8"), ("depth", "i8")], align=True)


class Plan(NamedTuple):
    layout: Records  # one row
    routes: Records  # the whole record's comes first
    rules: Records
    edges: NDArray[np.float64]
    pairs: NDArray[np.int64]  # the groups to cross, a pair to a row
    missed: NDArray[np.int64]  # the rules that ask for a feature when their field is missing
    groves: Records  # the shared one, then one for each of the router's codes
    nodes: Records


def lineage(dotted: str) -> Iterator[str]:
    """`a.b.c`, `a.b`, `a`."""
    while dotted:
        yield dotted
        dotted = dotted.rpartition(".")[0]


def _nearest(name: str, among: Iterable[str]) -> str | None:
    return next((ancestor for ancestor in lineage(name) if ancestor in among), None)


def rule_names(features: FeatureSettings, shape: Shape) -> list[str]:
    named = {name for pair in features.crosses for name in pair} | set(features.fields)
    named |= {each.field for each in read_forest(features.forest).inputs}
    return ["", "position", TREES, *sorted(named | {name for _, name in shape.fields if name})]


def make_plan(features: FeatureSettings, shape: Shape) -> Plan:
    names = rule_names(features, shape)
    crossed = sorted({name for pair in features.crosses for name in pair})
    groups = {name: group for group, name in enumerate(crossed, UNCROSSED + 1)}
    missed = {name: names.index(name) for name, field in features.fields.items() if field.missing}
    rules = np.zeros(len(names), RULE)
    edges: list[float] = []
    forest = read_forest(features.forest)
    inputs = {each.field: index for index, each in enumerate(forest.inputs)}
    for index, name in enumerate(names):
        field = features.fields.get(_nearest(name, features.fields) or "", FieldSettings())
        tree_input, bounds, labels = inputs.get(name, NO_INPUT), [], None
        if tree_input != NO_INPUT:
            bounds = forest.inputs[tree_input].bounds.tolist()
            labels = forest.inputs[tree_input].labels
        edges_end = len(edges) + len(field.edges)
        rules[index] = (
            hash_path(name),
            field.mean,
            field.scale,
            field.clip,
            len(edges),
            edges_end,
            groups.get(_nearest(name, groups) or "", UNCROSSED),
            missed.get(_nearest(name, missed) or "", NEVER_MISSED),
            missed.get(_nearest(name.rpartition(".")[0], missed) or "", NEVER_MISSED),
            tree_input,
            edges_end,
            edges_end + len(bounds),
            labels is not None,
            _KINDS[field.kind] if name else IGNORE,
        )
        edges += (*field.edges, *bounds)

    # A field is in the group of its nearest crossed ancestor, so a cross that names a parent
    # also pairs the groups under it.
    under = {
        name: [groups[inner] for inner in crossed if name in lineage(inner)] for name in crossed
    }
    pairs = {
        (min(one, other), max(one, other))
        for left, right in features.crosses
        for one in under[left]
        for other in under[right]
        if one != other
    }
    sizes = features.bits, len(groups) + 1, len(shape.ids), len(inputs)
    layout = (*sizes, forest.router, bool(shape.label), bool(shape.items))
    return Plan(
        np.array([layout], LAYOUT),
        _make_routes(shape, names),
        rules,
        np.array(edges, np.float64),
        np.array(sorted(pairs), np.int64).reshape(-1, 2),
        np.array(sorted(missed.values()), np.int64),
        _make_groves(forest),
        forest.nodes,
    )


def _make_groves(forest: Forest) -> Records:
    groves = np.zeros(CODES - SHARED, GROVE)
    groves["first"] = forest.owners.searchsorted(np.arange(SHARED, CODES))
    groves["trees"] = np.bincount(forest.owners - SHARED, minlength=len(groves))
    np.maximum.at(groves["depth"], forest.owners - SHARED, forest.depths())
    return groves


def _make_routes(shape: Shape, names: list[str]) -> Records:
    # These two first, so that any other role of their paths wins.
    parts = {SERVED_SCORE: shape.served_score, OUTCOME: shape.outcome}
    parts |= {TIME: shape.ts, POSITION: shape.position, LABEL: shape.label, TYPE: shape.type}
    parts[WEIGHT] = shape.weight
    parts.update(enumerate(shape.ids, FIRST_ID))
    captures = {path: capture for capture, path in parts.items() if path}
    rules = {path: names.index(name or "") for path, name in shape.fields}
    holds = dict.fromkeys(shape.objects, OBJECT) | ({shape.items: PAGE} if shape.items else {})
    paths = {ancestor for path in (*captures, *rules, *holds) for ancestor in lineage(path)}
    parents = {path.rpartition(".")[0] for path in paths}
    routes = [
        (
            hash_path(path) if path else NO_PATH,
            rules.get(path, KEEP_RULE if path else NO_FEATURE),
            captures.get(path, NO_CAPTURE),
            holds.get(path, ANY_VALUE),
            path in parents,
        )
        for path in ("", *sorted(paths))
    ]
    return np.array(routes, ROUTE)
