"""The fields that a model knows, and how a request's fields compare with them."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from stream_ctr.config import FeatureSettings
from stream_ctr.errors import RequestError
from stream_ctr.store.state import State

logger = logging.getLogger(__name__)

_ALWAYS = 0.999
_ENOUGH_EXAMPLES = 100  # to say that a field is always logged
_MOST_LOGGED_FIELDS = 200
_COMPLAINTS = {
    "unknown": "was never seen in training, so it has no effect",
    "missing": "was always logged, but this call leaves it out",
}


class FieldCheck(NamedTuple):
    unknown: frozenset[str]  # sent, but never seen in training
    missing: frozenset[str]  # always logged, but not sent with every item
    knows_items: bool


NOTHING_AMISS = FieldCheck(frozenset(), frozenset(), knows_items=True)


class Vocabulary(NamedTuple):
    features: FeatureSettings
    outcomes: tuple[str, ...]
    known: frozenset[str] | None  # None if the model has seen too many to list
    always: frozenset[str]

    @classmethod
    def of(cls, state: State) -> "Vocabulary":
        enough = max(_ALWAYS * state.census_examples, _ENOUGH_EXAMPLES)
        always = frozenset(name for name, count in state.fields.items() if count >= enough)
        known = None if state.has_unlisted_fields else frozenset(state.fields)
        return cls(state.settings.features, state.settings.learner.outcome_names, known, always)

    def check(self, sent: Counter[str], items: int) -> FieldCheck:
        unknown = frozenset(() if self.known is None else sent.keys() - self.known)
        missing = frozenset(name for name in self.always if sent[name] < items)
        knows_items = any(name.startswith("item.") for name in sent.keys() - unknown)
        return FieldCheck(unknown, missing, knows_items)


class Complaints:
    """Counts the calls whose fields differ from the logged ones, and logs each field once."""

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._calls = dict.fromkeys(_COMPLAINTS, 0)
        self._logged: set[tuple[str, str]] = set()

    def note(self, check: FieldCheck) -> None:
        for kind, complaint in _COMPLAINTS.items():
            if not (names := getattr(check, kind)):
                continue
            self._calls[kind] += 1
            if self._strict:
                sentences = (f"The field {name!r} {complaint}." for name in sorted(names))
                raise RequestError(" ".join(sentences), min(names))
            for name in names:
                if (kind, name) not in self._logged and len(self._logged) < _MOST_LOGGED_FIELDS:
                    self._logged.add((kind, name))
                    logger.warning("The field %r %s.", name, complaint)

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        for kind, calls in self._calls.items():
            figures[f"calls_with_{kind}_fields"] = calls
            figures[f"{kind}_fields"] = sorted(
                name for its, name in self._logged.copy() if its == kind
            )
        return figures


def items_unknown(check: FieldCheck, logged: Iterable[str]) -> RequestError:
    def listed(names: Iterable[str]) -> str:
        return ", ".join(sorted(name for name in names if name.startswith("item."))[:20]) or "none"

    return RequestError(
        f"The model knows none of these items' fields ({listed(check.unknown)}), so it would score "
        f"them all alike. Its item fields are: {listed(logged)}. Pass the fields that "
        "the impressions log under `item`.",
        "items",
    )
