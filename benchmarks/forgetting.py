"""What a half-life costs on a steady stream, and how much sooner it recovers from a change."""

from statistics import fmean, stdev

from benchmarks.data.encoded_shop import EncodedShop, Versions, excess_loss, new_learner
from benchmarks.report import Row, Table

EVENTS = 20_000_000  # before the change
HALF_LIVES = (0, 1_000_000, 100_000, 30_000, 10_000)
RECOVERED = 0.02  # excess loss
_STEADY_BATCHES, _LATER_BATCHES, _MOST_FRESH = 200, 80, 20_000


def compare(shop: EncodedShop, events: int, later: int, half_lives: tuple[int, ...]) -> list[Row]:
    """`later` events follow the change."""
    fresh = shop.draw(min(events // _STEADY_BATCHES, _MOST_FRESH))
    learners = [new_learner(half_life=each) for each in half_lives]
    versions = [Versions(fresh) for _ in learners]
    for batch in range(_STEADY_BATCHES):
        examples = shop.draw(events // _STEADY_BATCHES).examples
        for learner, served in zip(learners, versions, strict=True):
            learner.learn(examples)
            if batch >= _STEADY_BATCHES * 0.75:
                served.judge(learner)

    size, losses = later // _LATER_BATCHES, [[] for _ in learners]
    for _ in range(_LATER_BATCHES):
        examples, truth = shop.draw(size, has_changed=True)
        for learner, own in zip(learners, losses, strict=True):
            own.append(excess_loss(learner.learn(examples), truth))
    return [
        {
            "half_life": half_life,
            "steady_excess_percent": 100 * fmean(served.excess_losses),
            "spread_percent": 100 * stdev(served.calibrations),
            "events_to_recover": next(
                (size * count for count, loss in enumerate(own, 1) if loss < RECOVERED), None
            ),
            "later_excess_percent": 100 * fmean(own),
        }
        for half_life, served, own in zip(half_lives, versions, losses, strict=True)
    ]


def run(events: int) -> Table:
    later = events // 10
    return Table(
        f"A change of taste after {events:,} events of the simulated shop",
        compare(EncodedShop(), events, later, HALF_LIVES),
        "Excess loss is over the truth's: steady in the last quarter before the change, and later in\n"
        f"the {later:,} events after it. A model has recovered once it is under {RECOVERED:.0%}.\n"
        "The spread is the standard deviation of steady versions' calibrations.",
    )
