"""The buffers in which one call at a time is scored."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_ctr.compiled.jit import bind
from stream_ctr.errors import RequestError, TooLargeError
from stream_ctr.examples import MAX_FEATURES
from stream_ctr.features import problems
from stream_ctr.features.census import field_names
from stream_ctr.features.hashing import PADDING
from stream_ctr.features.origins import SIGHTING, trace_first_item
from stream_ctr.features.plan import MUTED, make_plan, rule_names
from stream_ctr.features.shapes import REQUEST
from stream_ctr.features.slots import ROOM
from stream_ctr.features.workspace import FIRST_STAND_IN, forget_members, make_workspace
from stream_ctr.learner.frozen import Floats
from stream_ctr.scoring.kernel import (
    PART,
    RECENT_BITS,
    Buffers,
    Parameters,
    measure_doubts,
    score_request,
)
from stream_ctr.scoring.naming import Traced
from stream_ctr.scoring.requests import OPTION_CAPTURES, WITH_OPTIONS
from stream_ctr.scoring.tables import Evidence
from stream_ctr.scoring.vocabulary import NOTHING_AMISS, FieldCheck, Vocabulary

_SMALLEST_BYTES = 1 << 18
_REMEMBERED_CHECKS = 4096


@dataclass(slots=True)
class Result:
    scores: NDArray[np.float64]
    check: FieldCheck
    best: list[int]  # as many as were to be picked
    option_starts: list[int]  # where each option's value is in the request, or 0
    chances: NDArray[np.float64] | None  # a row for each outcome, if there are several
    doubts: NDArray[np.float64] | None = None  # of each item's logit, if exploring


class Desk:
    def __init__(self, vocabulary: Vocabulary, request_bytes: int) -> None:
        self.capacity = max(_SMALLEST_BYTES, 1 << request_bytes.bit_length())
        self._vocabulary = vocabulary
        self._plan = plan = make_plan(vocabulary.features, WITH_OPTIONS)
        self._work = make_workspace(plan, self.capacity, problems.MAX_REQUEST_ITEMS)
        self._buffers = Buffers(
            np.empty(2 * self.capacity + 3 * PADDING, np.uint8),
            np.empty(problems.MAX_REQUEST_ITEMS),
            np.empty(problems.MAX_REQUEST_ITEMS, np.intp),
            np.empty((problems.MAX_REQUEST_ITEMS, len(vocabulary.outcomes))),
            np.empty((2, ROOM), np.uint32),
            np.empty((2, ROOM)),
            np.empty((plan.layout["groups"][0], MAX_FEATURES), np.int64),
            np.empty(len(self._work.atoms), PART),
            np.empty(len(self._work.atoms), np.int32),
            np.zeros(1 << RECENT_BITS, np.int32),
        )
        self._request, self._best = self._buffers.data.data, self._buffers.best.data
        self._option_starts = self._work.captures[0, OPTION_CAPTURES].data
        self._has_outcomes = len(vocabulary.outcomes) > 1
        self._is_crowded = False
        self._checks: dict[int, FieldCheck] = {}
        self._kernel, self._measure_doubts = bind(score_request), bind(measure_doubts)

    def score(
        self, request: bytes, most_items: int, parameters: Parameters, picks: int = 0
    ) -> Result:
        if self._is_crowded or len(self._checks) > _REMEMBERED_CHECKS:
            forget_members(self._work, self._plan)
            self._checks.clear()
        size, buffers = len(request), self._buffers
        self._request[:size] = request
        arguments = size, most_items, picks, parameters, buffers, self._plan, self._work
        problem, items, fields, self._is_crowded = self._kernel(*arguments)
        check = self._checks.get(fields) if items else NOTHING_AMISS
        if check is None and not problem:
            check = self._checks[fields] = self._check_fields(items)
            if check.unknown:
                self._kernel(*arguments)
        if problem == problems.TOO_MANY_ITEMS:
            raise TooLargeError(
                f"The call is over the limit of {most_items:,} items or "
                f"{problems.MAX_PAGE_FEATURES:,} values. Send fewer at a time."
            )
        if check is None or problem:
            raise RequestError(
                f"Cannot score: {problems.explain(problem, request, REQUEST.paths())}."
            )
        chances = buffers.chances[:items].T.copy() if self._has_outcomes else None
        scores, best = buffers.scores[:items].copy(), self._best[:picks].tolist()
        return Result(scores, check, best, self._option_starts.tolist(), chances)

    def doubts(self, items: int, evidence: Evidence, deviations: Floats) -> Floats:
        """Of the items that were just scored."""
        doubts = np.empty(items)
        self._measure_doubts(evidence, deviations, doubts, self._plan, self._work)
        return doubts

    def trace(self, position: int) -> Traced:
        """The features of the one item that was just scored, muted as they were for its score."""
        slots, seen = np.empty(ROOM, np.uint32), np.empty(ROOM, SIGHTING)
        origins, plan, work = np.empty((ROOM, 2), np.int32), self._plan, self._work
        made, sightings = trace_first_item(
            position, slots, np.empty(ROOM), seen, origins, plan, work
        )
        features, data = self._vocabulary.features, self._buffers.data
        names = dict(enumerate(rule_names(features, REQUEST), FIRST_STAND_IN))
        names |= field_names(work, plan, REQUEST)
        return Traced(features, data, slots[:made], seen[:sightings], origins[:made], names)

    def _check_fields(self, items: int) -> FieldCheck:
        """Also mutes unknown fields, whose slots would hold other features' weights."""
        members, names = self._work.members, field_names(self._work, self._plan, REQUEST)
        sent: Counter[str] = Counter()
        for index, name in names.items():
            sent[name] += int(members["present"][index])
        check = self._vocabulary.check(sent, items)
        members["kind"][[index for index, name in names.items() if name in check.unknown]] = MUTED
        return check
