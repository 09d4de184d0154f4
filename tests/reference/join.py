"""The join by brute force, with every click in view from the start."""

from collections import Counter
from typing import NamedTuple

from stream_ctr.config import HOUR
from stream_ctr.examples import UNLABELLED


class Event(NamedTuple):
    id: int
    ts: int
    arrival: int


def deadline(impression, settings):
    return impression.arrival + settings.window + settings.grace


def _may_belong(click, impression, settings):
    return (
        click.id == impression.id
        and click.ts >= impression.ts - settings.skew
        and click.arrival >= impression.arrival - HOUR
    )


def _is_in_time(click, impression, settings):
    return click.ts <= impression.ts + settings.window and (
        click.arrival <= deadline(impression, settings)
    )


def labels(impressions, clicks, settings):
    learned, found = [], []
    for shown in impressions:
        if shown.id in learned[-settings.remembered_ids :]:
            found.append(UNLABELLED)
            continue
        learned.append(shown.id)
        own = [click for click in clicks if _may_belong(click, shown, settings)]
        found.append(int(any(_is_in_time(click, shown, settings) for click in own)))
    return found


def click_outcomes(impressions, clicks, settings):
    """What becomes of the clicks, provided that no impression's id is forgotten."""
    outcomes = Counter(unmatched=len(clicks))
    for shown, label in zip(impressions, labels(impressions, clicks, settings), strict=True):
        if label != UNLABELLED:
            own = sum(_may_belong(click, shown, settings) for click in clicks)
            outcomes.update({"matched": 1, "repeated": own - 1} if label else {"late": own})
            outcomes["unmatched"] -= own
    return outcomes
