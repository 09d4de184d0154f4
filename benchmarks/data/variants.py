"""The Criteo-shaped events again, with other kinds of value or written in other ways."""

import json
import math
from collections.abc import Callable
from random import Random
from string import ascii_lowercase
from typing import Any

import numpy as np
import orjson

from benchmarks.data.criteo import CATEGORIES, COUNTS, CRITEO
from benchmarks.data.logs import Chunk, Traffic

Fields = dict[str, Any]

_LETTERS = {f"I{at + 1}": ascii_lowercase[at] for at in range(len(COUNTS))}
_NAMES = [*_LETTERS, *(f"C{at + 1}" for at in range(len(CATEGORIES)))]
_PLACES = {name: at for at, name in enumerate(_NAMES)}
_SECTIONS = ("user", "page", "advert")
_FIRST_HANZI, _COMMON_HANZI = 0x4E00, 3500


def _variant(
    name: str,
    change: Callable[[Fields, Random], Fields] = lambda event, _: event,
    *,
    spaced: bool = False,
    changes_values: bool = False,
    config: Fields | None = None,
) -> Traffic:
    def draw(random: np.random.Generator, numbers: np.ndarray) -> Chunk:
        plain, chance = CRITEO.draw(random, numbers), Random(int(numbers[0]))
        events = [change(orjson.loads(line), chance) for line in plain.impressions.splitlines()]
        lines = (json.dumps(event).encode() if spaced else orjson.dumps(event) for event in events)
        joined = plain.joined
        if changes_values:
            joined = "".join(map(_vowpal_row, events, plain.clicked)).encode()
        return Chunk(b"\n".join(lines) + b"\n", joined, plain.clicked)

    return Traffic(name, draw, config)


def _vowpal_row(event: Fields, is_clicked: bool) -> str:
    """As for the plain events, and a float as a named value."""
    tokens = (
        f"{_LETTERS.get(name, '')}{':' if isinstance(value, float) else ''}{value}"
        for name, value in event["context"].items()
    )
    return f"{1 if is_clicked else -1} | {' '.join(tokens)}\n"


def _in_chinese(event: Fields, _: Random) -> Fields:
    def word(code: int) -> str:
        divisors = (1, 3, 1009, 100_003)[: 2 + code % 3]
        return "".join([chr(_FIRST_HANZI + code // by % _COMMON_HANZI) for by in divisors])

    fields = event["context"]
    fields |= {name: word(int(text, 16)) for name, text in fields.items() if name not in _LETTERS}
    return event


def _with_floats(event: Fields, chance: Random) -> Fields:
    """Rounded like prices and ratings, or with every digit, like a model's outputs."""
    fields = event["context"]
    for name in filter(_LETTERS.__contains__, fields):
        value = math.log1p(fields[name] + chance.random()) / 4
        fields[name] = round(value, (2, 4, 17)[_PLACES[name] % 3])
    return event


def _with_lists(event: Fields, _: Random) -> Fields:
    """A list of numbers and three of texts, up to six long, among 17 plain fields."""
    fields: Fields = {}
    for name, value in event["context"].items():
        at = _PLACES[name]
        if 9 <= at < len(COUNTS):
            fields.setdefault("counts", []).append(value)
        elif at >= 21:
            fields.setdefault(f"tags{at % 3}", []).append(value)
        else:
            fields[name] = value
    return event | {"context": fields}


def _path(name: str) -> tuple[str, str]:
    return _SECTIONS[_PLACES[name] % 3], f"part{_PLACES[name] % 4}"


def _nested(event: Fields, _: Random) -> Fields:
    sections: Fields = {}
    for name, value in event["context"].items():
        section, part = _path(name)
        sections.setdefault(section, {}).setdefault(part, {})[name] = value
    return event | {"context": sections}


def _foreign(event: Fields, _: Random) -> Fields:
    record: Fields = {"request": {"key": event["id"], "time": event["ts"], "host": "web-17"}}
    for name, value in event["context"].items():
        record.setdefault(_path(name)[0], {})[name] = value
    return record


def _shuffled(event: Fields, chance: Random) -> Fields:
    def shuffle(members: Fields) -> Fields:
        return dict(sorted(members.items(), key=lambda _: chance.random()))

    return shuffle(event | {"context": shuffle(event["context"])})


def _widened(event: Fields, _: Random) -> Fields:
    fields = event["context"].items()
    return event | {
        "context": {f"{name}_{copy}": value for copy in range(10) for name, value in fields}
    }


_MAPPING = {
    "id": "request.key",
    "ts": "request.time",
    "click_ts": "ts",
    "context": {f"field_{name}": f"{_path(name)[0]}.{name}" for name in _NAMES},
}

SPACED = _variant("spaced", spaced=True)
CHINESE = _variant("chinese", _in_chinese, spaced=True, changes_values=True)
FLOATS = _variant("floats", _with_floats, changes_values=True)
LISTS = _variant("lists", _with_lists)
NESTED = _variant("nested", _nested)
MAPPED = _variant("mapped", _foreign, config={"events": _MAPPING})
SHUFFLED = _variant("shuffled", _shuffled)
WIDE = _variant("wide", _widened)  # not for Vowpal Wabbit, whose rows stay narrow
