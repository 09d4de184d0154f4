"""The fields that a model knows, and how a request's fields compare with them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from stream_ctr.config import FeatureSettings
from stream_ctr.errors import RequestError
from stream_ctr.store.state import State

_ALWAYS = 0.999
_ENOUGH_EXAMPLES = 100  # to say that a field is always logged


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


def items_unknown(check: FieldCheck, logged: Iterable[str]) -> RequestError:
    def listed(names: Iterable[str]) -> str:
        return ", ".join(sorted(name for name in names if name.startswith("item."))[:20]) or "none"

    return RequestError(
        f"The model knows none of these items' fields ({listed(check.unknown)}), so it would score "
        f"them all alike. Its item fields are: {listed(logged)}. Pass the fields that "
        "the impressions log under `item`.",
        "items",
    )
