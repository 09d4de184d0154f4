"""A model in training: everything that a commit writes, and what has changed since the last."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_ctr.examples import NO_POSITION, UNLABELLED, Examples, Records, example_weights
from stream_ctr.join.id_log import STORED_ENTRY, IdLog
from stream_ctr.join.joiner import Joiner, Tally
from stream_ctr.learner.learner import Learner
from stream_ctr.monitoring.curve import in_units
from stream_ctr.sources.files.lines import Mark
from stream_ctr.store.frames import Frame, Sections
from stream_ctr.store.journal import Journal
from stream_ctr.store.state import (
    MAX_FIELDS,
    OutcomeSums,
    Span,
    State,
    state_sections,
    weight_sections,
)
from stream_ctr.training.stored import StoredModel

OnLearned = Callable[[NDArray[np.float64], NDArray[np.int8]], None]

_PART_ROWS = 1 << 18  # slots or ids in one part of a snapshot
_LARGEST_COMMIT_ROWS = 1 << 20  # more changed rows than this go as a snapshot
_LAST_COUNTED_POSITION = 255


class Model(StoredModel):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.ids = {"seen": IdLog(), "clicks": IdLog()}
        self.files: set[Mark] = set()
        self.has_changed = False

    def apply(self, frame: Frame) -> None:
        super().apply(frame)
        for name, log in self.ids.items():
            if name in frame.sections:
                first, start = frame.array(f"{name}_from", "<i8").tolist()
                log.restore(first, start, frame.array(name, STORED_ENTRY))
        self.ids["clicks"].mark(frame.array("counted", "<i8"))
        if "files" in frame.sections:
            marks = frame.array("files", "<i8").reshape(-1, len(Mark._fields))
            self.files = {Mark(*mark) for mark in marks.tolist()}

    def start_training(self) -> None:
        """Call once the model is loaded and its settings are final."""
        settings = self.state.settings
        self._learner = Learner(
            settings.learner, self.table, self.state.warm_up, self.state.sampling
        )
        self.joiner = Joiner(settings.join, self.ids["seen"], self.ids["clicks"], self.delays)
        self._note_committed()

    def learn(self, examples: Examples, on_learned: OnLearned | None) -> None:
        """Predict the examples that have a label, and learn those that are not sampled out."""
        probabilities, chances = self._learner.learn_outcomes(examples)
        self.state.warm_up = tuple(self._learner.warm_up.tolist())
        self.state.sampling = tuple(self._learner.sampling.tolist())
        rows = examples.rows
        if len(probabilities) < len(rows):
            rows = rows.compress(rows["label"] != UNLABELLED)
        self._count_predictions(rows, probabilities, self._learner.take_sampled_out())
        if self.state.settings.learner.outcomes:
            self._count_outcomes(rows["outcome"], chances, example_weights(rows))
        if on_learned:
            on_learned(probabilities, rows["label"].copy())

    def _count_predictions(
        self, rows: Records, probabilities: NDArray[np.float64], sampled_out: int = 0
    ) -> None:
        self.count_labels(rows, sampled_out)
        shown = np.bincount(rows["position"].clip(max=_LAST_COUNTED_POSITION) - NO_POSITION)
        for position, count in enumerate(shown.tolist(), NO_POSITION):
            if count:
                self.state.positions[position] = self.state.positions.get(position, 0) + count
        judged = self.metrics.add(probabilities, rows["label"].copy(), example_weights(rows))
        self.curve.add(rows, probabilities, judged, self.state.reference_position)

    def count_labels(self, rows: Records, sampled_out: int = 0) -> None:
        counters = self.state.counters
        counters.learned += int(np.count_nonzero(rows["label"] != UNLABELLED)) - sampled_out
        counters.sampled_out += sampled_out
        counters.positives += int(np.count_nonzero(rows["label"] == 1))

    def _count_outcomes(
        self,
        reached: NDArray[np.int8],
        chances: NDArray[np.float64],
        weights: NDArray[np.float64] | None,
    ) -> None:
        self.state.outcomes = self.state.outcomes or [OutcomeSums() for _ in chances.T]
        for outcome, (sums, chance) in enumerate(
            zip(self.state.outcomes, chances.T, strict=True), 1
        ):
            sums.reached += int(np.count_nonzero(reached == outcome))
            sums.observed += int(in_units(reached == outcome, weights).astype(np.int64).sum())
            sums.predicted += int(in_units(chance, weights).astype(np.int64).sum())

    def leave_out(self, rows: Records, spans: Sequence[Span] = ()) -> None:
        """Take the labels off joined rows in these spans, and in the model's own."""
        if spans := [*spans, *self.state.left_out]:
            left_out = in_spans(rows, spans) & (rows["label"] != UNLABELLED)
            rows["label"][left_out] = UNLABELLED
            self.state.counters.skipped += int(left_out.sum())

    def count(self, tally: Tally, waiting: str) -> None:
        """`waiting` names the counter that held these clicks until now."""
        counters = self.state.counters
        settled = tally.matched + tally.repeated + tally.late
        for name, count in (*tally._asdict().items(), (waiting, -settled)):
            setattr(counters, name, getattr(counters, name) + count)

    def note_fields(self, census: Counter[str], examples: int) -> None:
        state = self.state
        state.census_examples += examples
        for name, count in census.items():
            if name in state.fields or len(state.fields) < MAX_FIELDS:
                state.fields[name] = state.fields.get(name, 0) + min(count, examples)
            else:
                state.has_unlisted_fields = True

    def take_changes(self) -> Sections | None:
        """What changed since the last call, or None if a snapshot would serve better."""
        slots, counted = self._learner.take_changed_slots(), self.joiner.take_counted()
        self._note_used(slots)
        starts = {
            name: max(self._committed_ids[name], log.span[0]) for name, log in self.ids.items()
        }
        rows = len(slots) + sum(log.span[1] - starts[name] for name, log in self.ids.items())
        sections = None
        if rows <= _LARGEST_COMMIT_ROWS:
            sections = {
                **self._state_sections(self._committed_histograms, whole=False),
                **weight_sections(self.table, slots),
                "counted": counted,
            }
            for name, log in self.ids.items():
                sections.update(_id_sections(name, log, starts[name], log.span[1]))
            if self.files != self._committed_files:
                sections.update(self._file_sections())
        self._note_committed()
        return sections

    def write_snapshot(self, journal: Journal, snapshot_id: str, version: str) -> None:
        parts = self._served_parts(), self._training_parts()
        journal.snapshot(snapshot_id, self.state.lineage, version, *parts)

    def _served_parts(self) -> Iterator[Sections]:
        yield self._state_sections(dict.fromkeys(self.histograms, 0), whole=True)
        bits = self.table.view(np.int64)
        used = np.flatnonzero(np.logical_or(bits[:, 0], bits[:, 1]))
        for start in range(0, len(used), _PART_ROWS):
            yield weight_sections(self.table, used[start : start + _PART_ROWS])

    def _training_parts(self) -> Iterator[Sections]:
        yield self._file_sections()
        for name, log in self.ids.items():
            first, end = log.span
            for start in range(first, max(end, first + 1), _PART_ROWS):
                yield _id_sections(name, log, start, min(start + _PART_ROWS, end))

    def _note_committed(self) -> None:
        self._committed_ids = {name: log.span[1] for name, log in self.ids.items()}
        self._committed_histograms = {name: bins.copy() for name, bins in self.histograms.items()}
        self._committed_files = self.files.copy()

    def _state_sections(
        self, known: Mapping[str, NDArray[np.int64] | int], *, whole: bool
    ) -> Sections:
        self.state.metric_sums = tuple(self.metrics.sums.tolist())
        self.state.summary = self.summarize()
        sections: dict[str, bytes | NDArray[np.int64]] = {**state_sections(self.state, whole=whole)}
        for name, histogram in self.histograms.items():
            bins = np.flatnonzero(histogram != known[name])
            sections[name] = np.stack((bins, histogram[bins]))
        return sections

    def _file_sections(self) -> Sections:
        return {"files": np.array(sorted(self.files), np.int64)}


def in_spans(rows: Records, spans: Sequence[Span]) -> NDArray[np.bool_]:
    inside = np.zeros(len(rows), np.bool_)
    for start, end in spans:
        inside |= (start <= rows["ts"]) & (rows["ts"] < end)
    return inside


def _id_sections(name: str, log: IdLog, start: int, end: int) -> Sections:
    return {f"{name}_from": np.array([log.span[0], start]), name: log.read(start, end)}
