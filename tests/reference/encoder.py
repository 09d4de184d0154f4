"""The feature rules, applied to a parsed record. Paths are tuples of the names between dots."""

import json
from itertools import combinations
from typing import NamedTuple

from stream_ctr.config import FieldSettings
from stream_ctr.examples import MAX_FEATURES, NO_POSITION, UNLABELLED
from stream_ctr.features import problems
from stream_ctr.features.hashing import MISSING_SALT, cross_key, feature_key, hash_path, slot_of
from tests.reference import envelope
from tests.reference.envelope import RejectedError
from tests.reference.values import Numeral, Value, read_value

_AUTO = FieldSettings()


class Example(NamedTuple):
    """Features are sorted, as their order means nothing."""

    id: int
    ts: int
    position: int
    label: int
    plain: list[int]
    linear: list[tuple[int, float]]
    crossed: list[int]


class _Object(list):
    """Key and value pairs, with repeated keys still in."""


def _depth(value):
    if not isinstance(value, list):
        return 0
    children = [child for _, child in value] if isinstance(value, _Object) else value
    return 1 + max(map(_depth, children), default=0)


def _is_list(value):
    return type(value) is list


def _path(dotted):
    return tuple(dotted.split(".")) if dotted else ()


def _is_under(field, name):
    return field == name or field.startswith(name + ".")


def _members(path, value):
    """Every member at any depth, with its path. Of a repeated key, the last stands."""
    if isinstance(value, _Object):
        last = {key: index for index, (key, _) in enumerate(value)}
        for key, child in map(value.__getitem__, sorted(last.values())):
            below = (*path, *key.split("."))
            yield below, child
            yield from _members(below, child)
    elif _is_list(value):
        for element in value:
            yield from _members(path, element)


def _scalars(value):
    if _is_list(value):
        for element in value:
            yield from _scalars(element)
    elif not isinstance(value, _Object) and not envelope.is_absent(value):
        yield value


def _values(members, features, shape):
    sources = {_path(source): name for source, name in shape.fields}
    for path, value in members:
        size = next((size for size in range(len(path), -1, -1) if path[:size] in sources), None)
        if size is None or sources[path[:size]] is None:
            continue
        field = ".".join((sources[path[:size]], *path[size:])).encode().lower().decode()
        named = [name for name in features.fields if _is_under(field, name)]
        settings = features.fields[max(named, key=len)] if named else _AUTO
        if settings.kind != "ignore":
            yield from (read_value(field, scalar, settings) for scalar in _scalars(value))


def _missing(values, features):
    for name, settings in features.fields.items():
        if settings.missing and not any(_is_under(value.field, name) for value in values):
            key = feature_key(hash_path(name), MISSING_SALT, 0)
            yield Value(name, (key,), None, key)


def _crossed_pairs(values, crosses):
    """Groups of values that are crossed with each other. Nothing is crossed twice."""
    groups = {}
    for value in values:
        names = frozenset(name for pair in crosses for name in pair if _is_under(value.field, name))
        groups.setdefault(names, []).append(value)
    for one, other in combinations(groups, 2):
        if any((a in one and b in other) or (b in one and a in other) for a, b in crosses):
            yield groups[one], groups[other]


def _example(members, default_position, features, shape):
    last = dict(members)

    def part(dotted):
        return last.get(_path(dotted))

    identity = envelope.read_id(map(part, shape.ids), required=not shape.label)
    ts = envelope.read_time(part(shape.ts), required=not shape.label)
    label = envelope.read_label(part(shape.label)) if shape.label else UNLABELLED
    position = envelope.read_position(part(shape.position), default_position)

    values = list(_values(members, features, shape))
    fields = {value.field for value in values}
    values += list(_missing(values, features))
    pairs = list(_crossed_pairs(values, features.crosses))
    if position != NO_POSITION:
        values.append(read_value("position", Numeral(position), _AUTO))
    plain = [slot_of(key, features.bits) for value in values for key in value.plain]
    linear = [
        (slot_of(hash_path(value.field), features.bits), value.linear)
        for value in values
        if value.linear is not None
    ]
    if len(plain) + len(linear) + sum(len(a) * len(b) for a, b in pairs) > MAX_FEATURES:
        raise RejectedError(problems.TOO_MANY_FEATURES)
    crossed = [
        slot_of(cross_key(one.crossed_by, other.crossed_by), features.bits)
        for ones, others in pairs
        for one in ones
        for other in others
    ]
    return Example(identity, ts, position, label, *map(sorted, (plain, linear, crossed))), fields


def _check_structure(members, shape):
    found = set()
    for path, value in members:
        if value is not None and ".".join(path) in shape.objects and not isinstance(value, _Object):
            found.add(problems.NEEDS_OBJECT)
        if value is not None and path == _path(shape.items):
            if not _is_list(value) or any(map(_is_list, value)):
                found.add(problems.NEEDS_LIST)
            if _is_list(value) and not all(isinstance(item, _Object) for item in value):
                found.add(problems.NEEDS_OBJECT)
    if found:
        raise RejectedError(*found)


def encode(record, features, shape):
    """The examples of a record that is a valid JSON object, each with the names of its fields."""
    root = json.loads(record, parse_int=Numeral, parse_float=Numeral, object_pairs_hook=_Object)
    if _depth(root) > problems.MAX_DEPTH:
        raise RejectedError(problems.TOO_DEEP)
    members = list(_members((), root))
    _check_structure(members, shape)
    if not shape.items:
        return [_example(members, NO_POSITION, features, shape)]
    path = _path(shape.items)
    page = _Object((key, value) for key, value in root if key != shape.items)
    shared = list(_members((), page))
    return [
        _example([*shared, *_members(path, item)], position, features, shape)
        for position, item in enumerate(dict(members).get(path) or (), 1)
    ]
