"""Compares shown output with printed output, by wording and layout and not by value."""

import re

import orjson

_FIELD = r"(?:context|item)\.\w+|position"
_FEATURE = rf"(?:{_FIELD})(?:=\S+| in \[.*?\))?"
_VALUES = re.compile(
    "|".join(
        [
            rf"{_FEATURE}(?: x {_FEATURE})?",
            r"\b\d{8}-[0-9a-f]{12}\b",  # a version
            r"\b[0-9a-f]{32}\b",  # a digest
            r"\b\d{4}-\d\d-\d\dT[\d:]+Z",
            r"(?<![\w-])[-+]?\d+(?:[.,]\d+)*(?:e-?\d+)?(?:ms|[smhd]\b)?",
        ]
    )
)


def assert_same_shape(shown, printed):
    """Each line that is shown, other than `...`, must be like one that was printed."""
    if shown.startswith("{"):
        is_alike = _outline(orjson.loads(shown)) == _outline(orjson.loads(printed.splitlines()[0]))
        assert is_alike, f"It printed:\n{printed}"
        return
    known = {_mask(line) for line in printed.splitlines()} | {"", "..."}
    stale = [line for line in shown.splitlines() if _mask(line) not in known]
    assert not stale, "\n".join(["Nothing was printed like:", *stale, "It printed:", printed])


def _mask(line):
    return " ".join(_VALUES.sub("#", line).split())


def _outline(value):
    if isinstance(value, dict):
        return {key: _outline(member) for key, member in value.items()}
    return [*map(_outline, value[:1])] if isinstance(value, list) else type(value)
