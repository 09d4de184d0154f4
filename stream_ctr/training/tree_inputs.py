"""Notices logs that lack the fields that a model's trees were fitted on."""

from stream_ctr.features.forest import read_forest
from stream_ctr.store.state import State

_OTHER_SIDE = {"item": "context", "context": "item"}
_MOST_LISTED = 5


def misplaced_inputs(state: State) -> str | None:
    """A field on the other side is a sure sign of a table read with another --item."""
    for name in _never_seen(state):
        side, _, rest = name.partition(".")
        if (read_as := f"{_OTHER_SIDE[side]}.{rest}") in state.fields:
            return (
                f"The model's trees split on {name!r}, but these logs are read as having "
                f"{read_as!r}. Give the --item and config that `stream-ctr trees` was given."
            )
    return None


def lacking_inputs(state: State) -> str | None:
    if not (names := _never_seen(state)):
        return None
    listed = ", ".join(map(repr, names[:_MOST_LISTED])) + ", ..." * (len(names) > _MOST_LISTED)
    return (
        f"The model's trees split on {listed}, which no impression has had, so they add less than "
        "they could. Are these logs read as they were for `stream-ctr trees`?"
    )


def _never_seen(state: State) -> list[str]:
    if state.has_unlisted_fields or not (state.census_examples and state.settings.features.forest):
        return []
    inputs = read_forest(state.settings.features.forest).inputs
    return [each.field for each in inputs if each.field not in state.fields]
