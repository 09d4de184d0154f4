"""Scores a sample of calls again with a challenger, in the background, and compares the two."""

import heapq
import itertools
import os
import threading
import time
from collections import deque
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_ctr.errors import RequestError, StreamCtrError
from stream_ctr.scoring.mirror import Mirror
from stream_ctr.scoring.served import Served

Scores = NDArray[np.float64]

_WAITING_CALLS = 64  # older ones make way, so heavy traffic is sampled
_LARGEST_REQUEST = 1 << 20
_WORK_SECONDS = 0.001  # in each of the mirror's turns, a twentieth of its time
_SHOWN = 10
_MOST_FIELDS = _MOST_VALUES = 50
_FEWEST_CALLS = 20  # to say anything of a context's value


class Comparison:
    """Of two models' scores for the same calls, in bounded memory."""

    def __init__(self) -> None:
        self.failed_calls = 0
        self._calls = self._items = self._choices = self._same_best = 0
        self._sums = np.zeros(3)
        self._largest: list[tuple[float, int, dict[str, Any]]] = []
        self._serial = itertools.count()
        self._by_context: dict[str, dict[Any, list[int]]] = {}

    def add(self, call: dict[str, Any], scores: Scores, shadowed: Scores) -> None:
        gaps, context = np.abs(scores - shadowed), call.get("context") or {}
        self._calls, self._items = self._calls + 1, self._items + len(scores)
        self._sums += scores.sum(), shadowed.sum(), gaps.sum()
        index = int(gaps.argmax())
        case = {
            "context": context,
            "item": call["items"][index],
            "score": float(scores[index]),
            "shadow_score": float(shadowed[index]),
        }
        if all(case != known for *_, known in self._largest):
            push = heapq.heappush if len(self._largest) < _SHOWN else heapq.heappushpop
            push(self._largest, (float(gaps[index]), next(self._serial), case))
        if len(scores) > 1:
            self._add_choice(context, bool(scores.argmax() == shadowed.argmax()))

    def _add_choice(self, context: dict[str, Any], is_same: bool) -> None:
        self._choices, self._same_best = self._choices + 1, self._same_best + is_same
        for field, value in context.items():
            has_room = field in self._by_context or len(self._by_context) < _MOST_FIELDS
            if has_room and isinstance(value, str | int):
                values = self._by_context.setdefault(field, {})
                if value in values or len(values) < _MOST_VALUES:
                    counts = values.setdefault(value, [0, 0])
                    counts[0], counts[1] = counts[0] + 1, counts[1] + is_same

    def figures(self) -> dict[str, Any]:
        means = (self._sums / self._items).tolist() if self._items else [None] * 3
        contexts = [
            {"field": field, "value": value, "calls": calls, "same_best": same / calls}
            for field, values in self._by_context.items()
            for value, (calls, same) in values.items()
            if calls >= _FEWEST_CALLS and same < calls
        ]
        return {
            "calls": self._calls,
            "failed_calls": self.failed_calls,
            "same_best": self._same_best / self._choices if self._choices else None,
            **dict(zip(("mean_score", "mean_shadow_score", "mean_difference"), means, strict=True)),
            "largest_differences": [case for *_, case in sorted(self._largest, reverse=True)],
            "contexts": heapq.nsmallest(_SHOWN, contexts, key=lambda each: each["same_best"]),
        }


class Challenger(Mirror):
    """A mirror that starts without its model if it must, as no call depends on it."""

    _MEANWHILE = "Only the shadow is affected, and it keeps trying."

    def __init__(self, address: str, model: str) -> None:
        self.name, self.is_loaded = model, False  # until it is, there is no `served`
        super().__init__(address, model, None, 0.0)

    def _begin(self, wait: float) -> None:
        try:
            self.refresh()
        except StreamCtrError as error:
            self._report(str(error))

    def refresh(self) -> None:
        if self.is_loaded:
            super().refresh()
        else:
            self.served = self._load_first(0.0)
            self.is_loaded = True


class Shadow:
    def __init__(self, mirror: Challenger) -> None:
        self.mirror = mirror
        self._waiting: deque[tuple[bytes, Scores, str]] = deque(maxlen=_WAITING_CALLS)
        self._comparison = Comparison()
        self._compared: tuple[str, str] | None = None  # the two models' lineages
        self._turns: dict[int, threading.Lock] = {}  # by process, as a fork may copy one locked
        mirror.start(after_turn=self._compare)

    def offer(self, request: bytes, scores: Scores, served: Served) -> None:
        if self.mirror.is_loaded and len(scores) and len(request) <= _LARGEST_REQUEST:
            self._waiting.append((request, scores.copy(), served.state.lineage))

    def report(self) -> dict[str, Any]:
        self._compare(seconds=1.0)
        with self._turn():
            figures = self._comparison.figures()
        names: dict[str, str | None] = {"model": self.mirror.name, "version": None}
        if self.mirror.is_loaded:
            served = self.mirror.served
            names = {"model": served.state.model, "version": served.version}
        return {**names, "store_problem": self.mirror.problem, **figures}

    def _turn(self) -> threading.Lock:
        return self._turns.setdefault(os.getpid(), threading.Lock())

    def _compare(self, seconds: float = _WORK_SECONDS) -> None:
        stop_at = time.monotonic() + seconds
        with self._turn():
            while self._waiting and time.monotonic() < stop_at:
                (request, scores, lineage), challenger = self._waiting.popleft(), self.mirror.served
                if self._compared != (pair := (lineage, challenger.state.lineage)):
                    self._compared, self._comparison = pair, Comparison()
                try:
                    result = challenger.score(request)
                except RequestError:
                    self._comparison.failed_calls += 1
                else:
                    self._comparison.failed_calls += not result.check.knows_items
                    self._comparison.add(orjson.loads(request), scores, result.scores)
