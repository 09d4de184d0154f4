"""Calibration and loss when only a share of unclicked impressions is learned."""

import time
from statistics import fmean, stdev

import numpy as np

from benchmarks.data.encoded_shop import EncodedShop, Versions, new_learner
from benchmarks.report import Row, Table, progress
from stream_ctr.examples import UNLABELLED, Examples

EVENTS = 20_000_000
SHOPS = (0.0, -2.5)  # log-odds, for click rates of about 12% and 1%
RATES = (1.0, 0.1, 0.01)
_BATCHES, _MOST_FRESH = 200, 20_000


class _Sampled:
    """Learns with `learner.negative_rate`."""

    name = "negative_rate"

    def __init__(self, rate: float) -> None:
        self.rate, self.learner = rate, new_learner(negative_rate=rate)

    def learn(self, examples: Examples) -> tuple[float, float]:
        """Returns the clicks that it expected and those that came, as it would report them."""
        return self.learner.learn(examples).sum(), examples.rows["label"].sum()


class _Weighted:
    """Learns a log that was sampled beforehand, whose negatives have weights to make up for it."""

    name = "weighted log"

    def __init__(self, rate: float) -> None:
        self.rate, self.learner = rate, new_learner()

    def learn(self, examples: Examples) -> tuple[float, float]:
        rows = examples.rows.copy()
        clicked = rows["label"] == 1
        kept = clicked | (rows["id"] % round(1 / self.rate) == 0)
        rows["label"][~kept], rows["weight"] = UNLABELLED, np.where(clicked, 1, 1 / self.rate)
        return self.learner.learn(examples._replace(rows=rows)) @ rows["weight"][
            kept
        ], clicked.sum()


def compare(shop: EncodedShop, events: int) -> list[Row]:
    fresh = shop.draw(min(events // _BATCHES, _MOST_FRESH))
    ways = [*map(_Sampled, RATES), *map(_Weighted, RATES[1:])]
    versions = [Versions(fresh) for _ in ways]
    sums, seconds = np.zeros((len(ways), 2)), np.zeros(len(ways))
    for batch in range(_BATCHES):
        examples = shop.draw(events // _BATCHES).examples
        for index, way in enumerate(ways):
            started = time.thread_time()
            sums[index] += way.learn(examples)
            seconds[index] += time.thread_time() - started
            if batch >= _BATCHES * 0.75:
                versions[index].judge(way.learner)
    return [
        {
            "click_percent": 100 * float(fresh.truth.mean()),
            "way": way.name,
            "rate": way.rate,
            "reported_calibration": float(expected / clicks),
            "served_calibration": fmean(served.calibrations),
            "spread_percent": 100 * stdev(served.calibrations),
            "last_version": served.calibrations[-1],
            "excess_loss_percent": 100 * fmean(served.excess_losses),
            "time_ratio": float(taken / seconds[0]),
        }
        for way, served, (expected, clicks), taken in zip(
            ways, versions, sums, seconds, strict=True
        )
    ]


def run(events: int) -> Table:
    rows = []
    for log_odds in SHOPS:
        progress(f"  log-odds {log_odds:+}")
        rows += compare(EncodedShop(log_odds=log_odds), events)
    return Table(
        f"Sampled negatives on {events:,} events of the simulated shop",
        rows,
        "Served figures are means over versions from the last quarter, on fresh traffic, and the\n"
        "spread is the standard deviation of their calibrations. Excess loss is over the truth's.",
    )
