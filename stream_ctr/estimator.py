"""The encoder and learner as a River classifier."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from pydantic import ValidationError
from river import base
from river.utils.dataframe import into_frame, into_series, to_native_frame, to_native_series

from stream_ctr.config import DEFAULT_MODEL, Config, ModelSettings, fold_case
from stream_ctr.errors import ConfigError, RequestError
from stream_ctr.examples import (
    EXAMPLE,
    LEAST_WEIGHT,
    MOST_WEIGHT,
    NO_POSITION,
    NO_SCORE,
    NO_TIME,
    Examples,
    example_weights,
)
from stream_ctr.features.encoder import RecordEncoder
from stream_ctr.features.shapes import SIDES, Shape, find_column
from stream_ctr.features.to_json import to_json
from stream_ctr.learner.ftrl import Floats, StepLearner
from stream_ctr.store import catalog, open_store
from stream_ctr.store.base import Store
from stream_ctr.store.frames import decode_frame, encode_frame
from stream_ctr.store.history import make_version, read_head
from stream_ctr.store.serving import Serving, uphold
from stream_ctr.store.state import State
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.versions.keeping import write_copy

Row = Mapping[Any, Any]
Names = tuple[str, ...]

_DEFAULTS = ModelSettings()
_LABELS = {1: 1, 0: 0, -1: 0}  # True and False hash as 1 and 0
_UNCOUNTED_ROWS = 4096  # figures are brought up to date this often, as that is slow for one row


class FTRLClassifier(base.Classifier):
    """Logistic regression on hashed features, by FTRL-Proximal (McMahan et al. 2013).

    It is the model that `stream-ctr replay` trains: the same rows give the same weights. Give it raw
    values, as text, numbers, lists and dicts all become features by themselves. A row is flat, or is
    `{"context": {...}, "item": {...}}`. No key is special, so leave out event ids and times.

    Parameters
    ----------
    alpha, beta
        A slot's learning rate is `alpha / (beta + sqrt(its sum of squared gradients))`.
    l1, l2
        The penalties. A larger `l1` leaves fewer weights nonzero.
    bits
        The table has `2 ** bits` slots.
    item
        The keys of a flat row that describe the item. The others are context.
    crosses
        Pairs of fields to cross, as in a config. By default, all of the context with all of the item.
    fields
        Rules for single fields, as in a config: `{"item.price": {"kind": "linear", "scale": 20}}`.
    half_life
        A slot's past counts half once it has learned so many more rows. 0 never forgets.

    Examples
    --------
    >>> from stream_ctr import FTRLClassifier
    >>> model = FTRLClassifier(item=["sku"])
    >>> for _ in range(100):
    ...     model.learn_one({"country": "JP", "sku": "tea"}, True)
    ...     model.learn_one({"country": "BR", "sku": "tea"}, False)
    >>> model.predict_one({"context": {"country": "JP"}, "item": {"sku": "tea"}})
    True
    """

    def __init__(
        self,
        alpha: float = _DEFAULTS.learner.alpha,
        beta: float = _DEFAULTS.learner.beta,
        l1: float = _DEFAULTS.learner.l1,
        l2: float = _DEFAULTS.learner.l2,
        bits: int = _DEFAULTS.features.bits,
        item: str | Sequence[Any] | None = None,
        crosses: Sequence[Sequence[str]] = _DEFAULTS.features.crosses,
        fields: Mapping[str, Mapping[str, Any]] | None = None,
        half_life: int = _DEFAULTS.learner.half_life,
    ) -> None:
        self.half_life = half_life
        self.alpha, self.beta, self.l1, self.l2, self.bits = alpha, beta, l1, l2, bits
        names = [] if item is None else [item] if isinstance(item, str) else list(item)
        # Never an empty tuple, on which River's `clone` fails.
        self.item, self.crosses, self.fields = names or None, crosses or [], fields
        config = _checked(
            learner={"alpha": alpha, "beta": beta, "l1": l1, "l2": l2, "half_life": half_life},
            features={"bits": bits, "crosses": self.crosses, "fields": fields or {}},
        )
        settings = ModelSettings(features=config.features, learner=config.learner)
        state = State(model=DEFAULT_MODEL, lineage="", settings=settings)
        self._model = _RowModel(state, tuple(map(str, names)))

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """`y` is True or False, 1 or 0, or 1 or -1. The row stands for `w` examples."""
        self._model.learn_row(x, _label(y), _weight(w))

    def predict_proba_one(self, x: Row, **kwargs: Any) -> dict[Any, float]:
        probability = self._model.predict_row(x)
        return {False: 1 - probability, True: probability}

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn a data frame's rows in order, just as `learn_one` would. `w` is one or many."""
        frame = into_frame(X)
        labels = [_label(label) for label in _listed(y)]
        weights = [*map(_weight, _listed(w))] if np.ndim(w) else [_weight(w)] * len(frame)
        for name, given in (("labels", labels), ("weights", weights)):
            if len(given) != len(frame):
                raise RequestError(f"There are {len(frame):,} rows, but {len(given):,} {name}.")
        for index, row in enumerate(_rows(frame)):
            try:
                self._model.learn_row(row, labels[index], weights[index])
            except RequestError as error:
                raise RequestError(f"Learned up to row {index}, counting from 0. {error}") from None

    def predict_proba_many(self, X: Any) -> Any:
        """A frame of the same library, with a column for False and one for True."""
        frame = into_frame(X)
        clicks = self._predict_frame(frame)
        return to_native_frame({False: 1 - clicks, True: clicks}, like=frame)

    def predict_many(self, X: Any) -> Any:
        """A series of the likelier labels."""
        frame = into_frame(X)
        return to_native_series(self._predict_frame(frame) > 0.5, name=None, like=frame)

    def _predict_frame(self, frame: "nw.DataFrame[Any]") -> Floats:
        return np.fromiter(map(self._model.predict_row, _rows(frame)), np.float64, len(frame))

    def save(self, store: str | os.PathLike[str], model: str | None = None) -> str:
        """Write a new model, for a `Scorer` to serve or `replay` and `train` to carry on with.

        `store` is a Redis URL or a file's path. Like any model, it becomes the served one if it is
        the store's first to have seen both labels. Returns its version.
        """
        name = _checked(model=model).model or DEFAULT_MODEL
        if catalog.split_name(name)[1]:
            raise ConfigError(f"{name!r} names a version. Give a model's name, without @.")
        with open_store(store) as opened:
            if read_head(opened, name):
                raise ConfigError(
                    f"{opened.address} already has a model {name!r}. Save this one under another "
                    "name, with model=, and promote it; or delete that one first."
                )
            return self._model.write_new(opened, name)


class _RowModel(Model):
    """A model that is taught a row at a time. Its buffers are shared, hence the lock."""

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
            return _RowModel, (self.state.model_copy(deep=True), self._item, frames)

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
            state.model, state.lineage = name, runtime.random_id()
            state.started_at = state.committed_at = runtime.now()
            self.version = version = make_version(1, runtime.random_id())
            catalog.list_model(store, name)
            write_copy(store, name, self, runtime)
            uphold(store, Serving(), name if state.has_both_labels else None)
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
        rows["weight"], probabilities = self._weights, np.array(self._probabilities)
        judged = self.metrics.add(probabilities, rows["label"], example_weights(rows))
        self.curve.add(rows, probabilities, judged)
        self.count_labels(rows)
        state.counters.impressions = state.positions[NO_POSITION] = state.counters.learned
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


def _rows(frame: "nw.DataFrame[Any]") -> Iterator[Row]:
    for start in range(0, len(frame), _UNCOUNTED_ROWS):
        part = frame[start : start + _UNCOUNTED_ROWS]
        columns = [_values(column) for column in part.iter_columns()]
        for values in zip(*columns, strict=True) if columns else [()] * len(part):
            yield dict(zip(frame.columns, values, strict=True))


def _values(column: Any) -> list[Any]:
    """Without pandas's own nulls and timestamps, which are no JSON."""
    values: list[Any] = column.to_list()
    if column.dtype == nw.Datetime:
        values = [value and value.isoformat() for value in values]
    for index in np.flatnonzero(column.is_null().to_numpy()).tolist():
        values[index] = None
    return values


def _label(y: Any) -> int:
    try:
        return _LABELS[y]
    except (KeyError, TypeError):
        raise RequestError(f"A label is True or False, 1 or 0, or 1 or -1, not {y!r}.") from None


def _weight(w: Any) -> float:
    with suppress(TypeError, ValueError):
        if w == 0 or LEAST_WEIGHT <= w <= MOST_WEIGHT:
            return float(w)
    raise RequestError(f"A weight is 0, or from {LEAST_WEIGHT:g} to {MOST_WEIGHT:,g}, not {w!r}.")


def _listed(series: Any) -> Any:
    return series if isinstance(series, Sequence | np.ndarray) else into_series(series).to_list()


def _checked(**settings: Any) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(str(p) for p in problem["loc"] if p not in ("learner", "features", "[key]"))
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise ConfigError(f"{name} (given {problem['input']!r}) {message}.") from None
