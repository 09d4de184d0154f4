"""The model behind the classifier, which is taught a row at a time."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stream_ctr.config import fold_case
from stream_ctr.errors import RequestError
from stream_ctr.examples import EXAMPLE, NO_POSITION, NO_SCORE, NO_TIME, Examples
from stream_ctr.features.encoder import RecordEncoder
from stream_ctr.features.shapes import SIDES, Shape, find_column
from stream_ctr.features.to_json import to_json
from stream_ctr.learner.learner import StepLearner
from stream_ctr.store.base import Store
from stream_ctr.store.frames import decode_frame, encode_frame
from stream_ctr.store.history import make_version
from stream_ctr.store.state import State
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.versions.publishing import publish

Row = Mapping[Any, Any]
Names = tuple[str, ...]

_UNCOUNTED_ROWS = 4096  # figures are brought up to date this often, as that is slow for one row


class RowModel(Model):
    """Its buffers are shared, hence the lock."""

    def __init__(self, state: State, item: Names, frames: Sequence[bytes] = ()) -> None:
        super().__init__(state)
        for frame in frames:
            self.apply(decode_frame(frame))
        self._item, self._lock = item, threading.Lock()
        self._steps = StepLearner(state.settings.learner, self.table, state.warm_up)
        # By whether they are for learning, and by the rows' layout.
        self._encoders: dict[tuple[bool, tuple[Names, Names]], RecordEncoder] = {}
        self._probabilities: list[float] = []
        self._labels: list[int] = []
        self._weights: list[float] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """As a snapshot's frames, which hold only the slots in use."""
        with self._lock:
            self._count_all()
            frames = [encode_frame("", "", sections) for sections in self._served_parts()]
            return RowModel, (self.state.model_copy(deep=True), self._item, frames)

    def predict_row(self, row: Row) -> float:
        with self._lock:
            return self._steps.predict_one(self._encode(row, 0, is_learned=False))

    def learn_row(self, row: Row, label: int, weight: float) -> None:
        if not weight:
            return
        with self._lock:
            example = self._encode(row, label, is_learned=True)
            if weight != 1:
                example.rows["weight"] = weight
            self._weights.append(weight)
            self._probabilities.append(self._steps.learn_one(example))
            self._labels.append(label)
            if len(self._labels) == _UNCOUNTED_ROWS:
                self._count_rows()

    def write_new(self, store: Store, name: str) -> str:
        with self._lock:
            self._count_all()
            state, runtime = self.state, Runtime()
            # A lineage of its own, as each saved model may go on to learn something else.
            state.lineage = runtime.random_id()
            state.started_at = state.committed_at = runtime.now()
            self.version = version = make_version(1, runtime.random_id())
            publish(store, name, self, "model=")
            return version

    def _encode(self, row: Row, label: int, *, is_learned: bool) -> Examples:
        key = is_learned, _layout(row, self._item)
        if not (encoder := self._encoders.get(key)):
            features, shape = self.state.settings.features, _shape(*key[1])
            encoder = self._encoders[key] = RecordEncoder(features, shape, counts_fields=is_learned)
        problem, example = encoder.encode_one(record := to_json({"x": row, "y": label}))
        if problem:
            raise RequestError(f"Cannot use the row: {encoder.explain(problem, record)}.")
        return example

    def _count_rows(self) -> None:
        if not self._labels:
            return
        state, rows = self.state, np.zeros(len(self._labels), EXAMPLE)
        rows["label"], rows["ts"], rows["served"] = self._labels, NO_TIME, NO_SCORE
        rows["weight"], rows["position"] = self._weights, NO_POSITION
        self._count_predictions(rows, np.array(self._probabilities))
        state.counters.impressions = state.counters.learned
        state.warm_up = tuple(self._steps.warm_up.tolist())
        learning = (each for (is_learned, _), each in self._encoders.items() if is_learned)
        self.note_fields(sum((each.take_census() for each in learning), Counter()), len(rows))
        self._probabilities, self._labels, self._weights = [], [], []

    def _count_all(self) -> None:
        self._count_rows()
        self._note_used(self._steps.take_changed_slots())


def _layout(row: Row, item: Names) -> tuple[Names, Names]:
    """How the row spells the item's keys, and which of `context` and `item` are ordinary keys.

    As in a table, names are matched in any case, and a side is one only if it holds an object.
    """
    if not isinstance(row, dict) and not isinstance(row, Mapping):  # the first is much faster
        raise RequestError(f"A row is a dict of fields, not a {type(row).__name__}.")
    if item and not all(map(row.__contains__, item)):
        columns = dict.fromkeys(map(str, row), False)
        item = tuple(find_column(name, columns) for name in item)
    if "context" not in row and "item" not in row:
        return item, ()
    held = [side for side in SIDES if row.get(side) is not None]
    return item, tuple(side for side in held if not isinstance(row[side], Mapping))


def _shape(item: Names, flat_sides: Names) -> Shape:
    """Of `{"x": row, "y": label}`."""
    fields = {f"x.{name}": fold_case(f"item.{name.removeprefix('item.')}") for name in item}
    objects = {"x": "context", **{f"x.{side}": side for side in SIDES if side not in flat_sides}}
    return Shape(label="y", objects=tuple(objects), fields=tuple((fields | objects).items()))
