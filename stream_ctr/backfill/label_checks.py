"""Catches logs whose labels cannot be right, before they reach a model that is served."""

import math
from collections.abc import Callable

import numpy as np

from stream_ctr.config import describe_time
from stream_ctr.examples import UNLABELLED, Records
from stream_ctr.store.state import Counters

_ENOUGH_EXAMPLES = 200  # for a new model to expect one that is not clicked
_ENOUGH_FOR_A_CLICK = 5000  # and one that is, at a click rate as low as 0.1%
_FEW_CLICKS = 10  # that may all be late, or name other impressions
_ENOUGH_CLICKS = 20  # expected, for their absence not to be chance
_NEVER = 1 << 62
_DOUBTFUL_CLICKS = 30
_OUTAGE_CLICKS = 200  # expected in a stretch with none


class LabelCheck:
    """Follows the labels of one replay, in learning order."""

    def __init__(self, before: Counters, *, joined: bool) -> None:
        self.examples = self.positives = 0
        self._joined = joined
        self._known = (before.predicted - before.positives, before.positives)  # examples, by label
        self._changes, self._last_label = 0, -1
        # Stretches without a click: the one that is open, and the longest, as (size, earliest ts, latest ts).
        self._open = self._longest = (0, 0, 0)

    def add(self, rows: Records) -> None:
        learned = rows["label"] != UNLABELLED
        labels, times = rows["label"][learned], rows["ts"][learned]
        if not len(labels):
            return
        self._changes += int(np.count_nonzero(labels[1:] != labels[:-1]))
        self._changes += self._last_label not in (-1, labels[0])
        self._last_label = int(labels[-1])
        clicked = np.flatnonzero(labels)
        self.examples, self.positives = self.examples + len(labels), self.positives + len(clicked)

        starts, ends = np.append(0, clicked + 1), np.append(clicked, len(labels))
        sizes = ends - starts
        sizes[0] += self._open[0]

        def stretch(index: int) -> tuple[int, int, int]:
            within = times[starts[index] : ends[index]]
            if index == 0 and self._open[0]:
                within = np.append(within, self._open[1:])
            return int(sizes[index]), int(within.min(initial=_NEVER)), int(within.max(initial=0))

        self._longest = max(self._longest, stretch(int(sizes.argmax())))
        self._open = stretch(len(sizes) - 1)

    @property
    def is_settled(self) -> bool:
        """Whether the labels so far look right, and nothing wrong may be starting."""
        both = 0 < self.positives < self.examples
        return both and self._changes > 1 and self._expected(self._open[0]) < _ENOUGH_CLICKS

    def has_one_label(self, clicks: int) -> bool:
        """Whether all examples have the same label, and it cannot be chance."""
        if not self.examples or 0 < self.positives < self.examples:
            return False
        if of_other_label := self._known[not self.positives]:
            # The chance of none, allowing for how little the model may have seen, is exp(-this).
            return of_other_label * math.log1p(self.examples / sum(self._known)) >= _ENOUGH_CLICKS
        if self.positives:
            return self.examples >= _ENOUGH_EXAMPLES
        return self.examples >= _ENOUGH_FOR_A_CLICK or min(clicks, self.examples) >= _FEW_CLICKS

    def clickless_stretch(self) -> str | None:
        size, first, last = self._longest
        if not self._joined or self._changes <= 1 or self._expected(size) < _DOUBTFUL_CLICKS:
            return None
        return (
            f"{size:,} impressions in a row, from {describe_time(first)} to {describe_time(last)}, "
            f"match no click, where about {self._expected(size):,.0f} were expected. Add the click "
            "logs of that span, or leave it out."
        )

    def problem(self, clicks_between: Callable[[int, int], int] = lambda *_: 0) -> str | None:
        negatives = self.examples - self.positives
        expected_changes = 2 * self.positives * negatives / max(self.examples, 1)
        expected, stretch = self._expected(self._longest[0]), self.clickless_stretch()
        # If others were clicked meanwhile, no log is missing: the rows are grouped, not in time order.
        if (
            stretch
            and expected >= _OUTAGE_CLICKS
            and clicks_between(*self._longest[1:]) < expected / 2
        ):
            return stretch
        if expected_changes >= _ENOUGH_CLICKS and self._changes <= max(1, expected_changes / 50):
            return (
                f"The rows are sorted by label: it changes {self._changes:,} times in "
                f"{self.examples:,} rows. A model that learns in order would remember only the last "
                "label. Put the rows in time order, or shuffle them."
            )
        return None

    def _expected(self, examples: int) -> float:
        """Clicks, at the rate outside the longest stretch without one."""
        return examples * self.positives / max(self.examples - self._longest[0], 1)
