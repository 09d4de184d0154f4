"""Searches the learner's settings, and checks the winner on a slice that played no part.

The logs are cut in time order into a slice to warm up on, one to choose on and one to test on.
Every loss is progressive, each example being predicted and then learned, as it is in training.

Most trials are spread over the whole space, and the rest lie around the best so far. On a long log
the spread ones first run on its start alone, and only the better of them run in full.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.dataset import Dataset, load_dataset
from stream_ctr.analysis.intervals import mean_interval
from stream_ctr.analysis.learning import losses
from stream_ctr.analysis.reading import Logs, Show
from stream_ctr.analysis.tuning.search_space import NAMES, nearby, penalty_of, spread
from stream_ctr.compiled.jit import kernel
from stream_ctr.config import LearnerSettings
from stream_ctr.learner.formulas import WIDTH, Z
from stream_ctr.learner.learner import Learner
from stream_ctr.learner.metrics import Metrics

WARM_UP_SHARE, CHOOSING_SHARE = 0.5, 0.3
SHORTEST_SCREEN = 50_000  # examples; fewer would say too little about the long run
_SCREEN_SHARE = 1 / 8
_NEARBY_SHARE, _FINALIST_SHARE = 0.3, 0.15  # of the trials
_NEARBY_ROUNDS = 3


class Trial(NamedTuple):
    settings: LearnerSettings
    examples: int
    log_loss: float
    nonzero_weights: int

    def figures(self) -> dict[str, Any]:
        return self.settings.model_dump(include=set(NAMES)) | {
            "penalty": penalty_of(self.settings),
            "log_loss": self.log_loss,
            "nonzero_weights": self.nonzero_weights,
            "examples": self.examples,
        }


class _Course(NamedTuple):
    """What a trial learns: first `warm_up`, and then `judged`, for its loss."""

    warm_up: Dataset
    judged: Dataset


def tune(
    logs: Logs,
    penalties: Sequence[str],
    trials: int,
    seed: int,
    show: Show,
    *,
    exhaustive: bool,
    most_rows: int | None,
) -> dict[str, Any]:
    """The present settings can win only with one of `penalties`."""
    settings = logs.config
    dataset, read = load_dataset(logs, settings, most_rows=most_rows)
    warm_up, choosing, test = dataset.split(WARM_UP_SHARE, CHOOSING_SHARE)
    used = _renumber(dataset.examples.slots, np.zeros(1 << settings.features.bits, np.uint32))
    present, random = settings.learner, np.random.default_rng(seed)
    full = _Course(warm_up, choosing)
    rounds = np.array_split(np.arange(int(trials * _NEARBY_SHARE)), _NEARBY_ROUNDS)
    candidates = spread(trials - 1 - sum(map(len, rounds)), penalties, random)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        search = _Search(
            pool, used, penalties, present, lambda done: show(done / trials, "Trying settings")
        )
        screen = max(int(len(dataset) * _SCREEN_SHARE), SHORTEST_SCREEN)
        if not exhaustive and screen <= len(warm_up):
            start = _Course(*(dataset.take(half) for half in _halves(screen)))
            screened = sorted(search.run(candidates, start), key=lambda trial: trial.log_loss)
            finalists = max(int(trials * _FINALIST_SHARE), 2)
            candidates = [trial.settings for trial in screened[:finalists]]
        search.run([present, *candidates], full, are_contenders=True)
        for number, members in enumerate(rounds):
            near = nearby(search.best.settings, len(members), 0.7**number, search.trials, random)
            search.run(near, full, are_contenders=True)
        runs = pool.map(lambda learner: learner.learn(test.examples), search.learners.values())
        predicted = dict(zip(search.learners, runs, strict=True))

    return read | {
        "trials": [trial.figures() for trial in search.trials.values()],
        "best": search.best.figures(),
        "present": search.trials[present].figures(),
        "slices": {"warm_up": len(warm_up), "choose": len(choosing), "test": len(test)},
        "test": _compare(predicted[present], predicted[search.best.settings], test.labels),
    }


def _halves(size: int) -> tuple[slice, slice]:
    return slice(size // 2), slice(size // 2, size)


class _Search:
    """Only two tables outlive their trials: the present settings' and the best one's."""

    best: Trial

    def __init__(
        self,
        pool: ThreadPoolExecutor,
        slots: int,
        penalties: Sequence[str],
        present: LearnerSettings,
        on_trial: Callable[[int], None],
    ) -> None:
        self.trials: dict[LearnerSettings, Trial] = {}
        self.learners: dict[LearnerSettings, Learner] = {}
        self._pool, self._slots, self._on_trial = pool, slots, on_trial
        self._penalties, self._present = penalties, present

    def run(
        self, candidates: list[LearnerSettings], course: _Course, *, are_contenders: bool = False
    ) -> list[Trial]:
        for trial, learner in self._pool.map(lambda each: self._try(each, course), candidates):
            self.trials[trial.settings] = trial
            self._on_trial(len(self.trials))
            if are_contenders:
                self._consider(trial, learner)
        return [self.trials[each] for each in candidates]

    def _try(self, settings: LearnerSettings, course: _Course) -> tuple[Trial, Learner]:
        table = np.zeros((self._slots + 1, WIDTH * len(self._present.outcome_names)))
        # Sampling and the half-life are not searched, and stay as they are.
        whole = self._present.model_copy(update=settings.model_dump(include=set(NAMES)))
        learner = Learner(whole, table, (0, 0, 0))
        learner.learn(course.warm_up.examples)
        loss = losses(learner.learn(course.judged.examples), course.judged.labels).mean()
        nonzero = int(np.count_nonzero(np.abs(table[:, Z::WIDTH]) > settings.l1))
        return Trial(settings, sum(map(len, course)), float(loss), nonzero), learner

    def _consider(self, trial: Trial, learner: Learner) -> None:
        def standing(one: Trial) -> tuple[bool, float]:
            return penalty_of(one.settings) not in self._penalties, one.log_loss

        if not self.learners or standing(trial) < standing(self.best):
            self.best = trial
        self.learners[trial.settings] = learner
        self.learners = {each: self.learners[each] for each in (self._present, self.best.settings)}


def _compare(
    before: NDArray[np.float64], after: NDArray[np.float64], labels: NDArray[np.int8]
) -> dict[str, Any]:
    present, best = Metrics(), Metrics()
    gains = present.add(before, labels).losses - best.add(after, labels).losses
    low, high = mean_interval(gains)
    return {
        "present": present.figures(),
        "best": best.figures(),
        "gain": float(gains.mean()),
        "gain_interval": [low, high],
        "beyond_chance": low > 0,
    }


@kernel
def _renumber(slots: NDArray[np.uint32], numbers: NDArray[np.uint32]) -> int:
    """In the order of first use. Returns how many are used.

    A trial's table then has no empty rows, and the common slots lie together in the cache. Slots
    that collided still do, so every prediction is the same.
    """
    used = 0
    for index in range(len(slots)):
        slot = slots[index]
        if numbers[slot] == 0:
            used += 1
            numbers[slot] = used
        slots[index] = numbers[slot] - 1
    return used
