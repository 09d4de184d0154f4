"""The demo's experiment: learn from a shop's traffic with the real pipeline, then judge the model.

Every venue gets the same events and labels, so each ends with the same model.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from stream_ctr.errors import InputError, StoppedError
from stream_ctr.scoring.scorer import Scorer
from stream_ctr.simulation.chance import Floats, Integers
from stream_ctr.simulation.judging import ClickRates, fresh_requests, judge
from stream_ctr.simulation.pacing import Chunk, now_ms
from stream_ctr.simulation.shop import Shop
from stream_ctr.simulation.traffic import Traffic
from stream_ctr.simulation.venues import WINDOW_MS, Venue
from stream_ctr.training.runtime import Runtime

REQUESTS = 2000
CANDIDATES = 20
_MEDIAN_DELAY_MS = WINDOW_MS / 30  # as 20 s is to the default window of 10 minutes
_CHUNK_SIZE = 2000
_LOSS_SPANS = 7
_SHOWCASED_USERS = np.array([0, 3])
_SHOWCASED_ITEMS = 3
_STOPPED = "Stopped. The demo's data is removed."

OnProgress = Callable[[str, int], None]  # the stage, and the impressions that have passed it


class LossSpan(NamedTuple):
    """Progressive log loss over a span of impressions, and what the true probabilities score.

    Both are expected values under the truth: in a short span, the luck of the clicks that were
    drawn would hide the learning.
    """

    until: int
    expected_loss: float
    best_possible: float


class Pick(NamedTuple):
    item: dict[str, Any]
    predicted: float
    true: float


class Ranking(NamedTuple):
    context: dict[str, Any]
    top: list[Pick]


class Outcome(NamedTuple):
    training: dict[str, Any]
    losses: list[LossSpan]
    rankings: list[Ranking]
    click_rates: ClickRates


def run_trial(
    venue: Venue, seed: int, events: int, on_progress: OnProgress, runtime: Runtime
) -> Outcome:
    shop = Shop(seed)
    traffic = Traffic(shop, seed, median_delay_ms=_MEDIAN_DELAY_MS)
    items, truth = _send(venue, traffic, events, on_progress, runtime)
    training, predictions, clicked = _learn(venue, events, on_progress, runtime)

    on_progress("Ranking", 0)
    users, candidates = fresh_requests(shop, events, requests=REQUESTS, candidates=CANDIDATES)
    with Scorer.open(venue.store, model=venue.model) as scorer:
        rankings = _showcase(scorer, shop, events, candidates[0])
        rates = judge(shop, events, users, candidates, scorer.score, items[clicked == 1])
    # A click that misses the window is never seen, even by a perfect model.
    truth *= traffic.share_of_clicks_within(WINDOW_MS)
    return Outcome(training, _loss_spans(predictions, truth), rankings, rates)


def _send(
    venue: Venue, traffic: Traffic, events: int, on_progress: OnProgress, runtime: Runtime
) -> tuple[Integers, Floats]:
    """Send each chunk with all its clicks. Returns each impression's item and true probability."""
    items, truth = [], []
    with venue.open_outlet() as outlet:
        while traffic.moment < events:
            _end_if_asked(runtime)
            shown = traffic.show(np.full(min(_CHUNK_SIZE, events - traffic.moment), now_ms()))
            outlet(Chunk(shown.events, traffic.clicks_due()))
            items.append(shown.items)
            truth.append(shown.probabilities)
            on_progress("Simulating", traffic.moment)
    return np.concatenate(items), np.concatenate(truth)


def _learn(
    venue: Venue, events: int, on_progress: OnProgress, runtime: Runtime
) -> tuple[dict[str, Any], Floats, Integers]:
    """Returns the model's figures, and each impression's progressive prediction and label."""
    predictions: list[Floats] = []
    labels: list[Integers] = []

    def on_learned(probabilities: Any, clicked: Any) -> None:
        predictions.append(np.array(probabilities, np.float64))
        labels.append(np.array(clicked, np.int64))
        on_progress("Learning", sum(map(len, labels)))

    on_progress("Learning", 0)
    try:
        training = venue.learn(on_learned=on_learned, runtime=runtime)
    except StoppedError:
        raise StoppedError(_STOPPED) from None  # its own advice, to resume, does not apply
    _end_if_asked(runtime)
    if (seen := sum(map(len, labels))) != events:
        raise InputError(
            f"Training took {seen:,} impressions where the demo sent {events:,}, so there is no "
            "fair result to show. Run it again."
        )
    return training, np.concatenate(predictions), np.concatenate(labels)


def _end_if_asked(runtime: Runtime) -> None:
    if runtime.stopping:
        raise StoppedError(_STOPPED)


def _showcase(scorer: Scorer, shop: Shop, moment: int, items: Integers) -> list[Ranking]:
    truths = shop.click_probability(_SHOWCASED_USERS[:, None], items, moment)
    rankings = []
    for context, truth in zip(shop.contexts(_SHOWCASED_USERS), truths, strict=True):
        ranked = scorer.rank(context, shop.listings(items), k=_SHOWCASED_ITEMS)
        picks = [Pick(pick.item, float(pick.score), float(truth[pick.index])) for pick in ranked]
        rankings.append(Ranking(context, picks))
    return rankings


def _loss_spans(predictions: Floats, truth: Floats) -> list[LossSpan]:
    """Each span ends at twice the last one's end, as learning slows down."""

    def expected_loss(probabilities: Floats, span: slice) -> float:
        true, said = truth[span], probabilities[span]
        return float(-(true * np.log(said) + (1 - true) * np.log1p(-said)).mean())

    ends = [len(truth) >> halvings for halvings in reversed(range(_LOSS_SPANS))]
    spans = [slice(start, end) for start, end in pairwise([0, *ends])]
    return [
        LossSpan(span.stop, expected_loss(predictions, span), expected_loss(truth, span))
        for span in spans
    ]
