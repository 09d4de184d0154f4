"""The parts of sampled records that make no features: ids, times, and what goes unused."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from stream_ctr.features.plan import lineage
from stream_ctr.features.problems import MAX_DEPTH
from stream_ctr.features.shapes import Shape

_MOST_PATHS = 200


def other_paths(records: list[bytes], shape: Shape) -> list[dict[str, Any]]:
    roles = {shape.ts: "time", shape.position: "position", shape.label: "label", shape.type: "type"}
    roles |= dict.fromkeys(shape.ids, "id")
    sources = dict(shape.fields)
    values: defaultdict[str, list[tuple[int, Any]]] = defaultdict(list)
    parsed = 0
    for record in records:
        with suppress(orjson.JSONDecodeError):
            for path, value in _leaves(orjson.loads(record), "", 0):
                values[path].append((parsed, value))
            parsed += 1

    described = []
    for path, found in values.items():
        source = next((above for above in lineage(path) if above in sources), "")
        if path and (path in roles or not sources.get(source)):
            kinds = {"text" if isinstance(value, str | bool) else "number" for _, value in found}
            described.append(
                {
                    "name": path,
                    "role": roles.get(path, "ignored" if source else "unused"),
                    "kind": kinds.pop() if len(kinds) == 1 else "mixed",
                    "presence": len({record for record, _ in found}) / parsed,
                    "cardinality": len({value for _, value in found}),
                    "sampled": len(found),
                }
            )
    return described[:_MOST_PATHS]


def _leaves(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        return
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _leaves(member, f"{path}.{key}" if path else key, depth + 1)
    elif isinstance(value, list):
        for element in value:
            yield from _leaves(element, path, depth + 1)
    elif value not in (None, ""):
        yield path, value
