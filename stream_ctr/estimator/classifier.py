"""River's interface, and the checks of what is given to it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from river import base
from river.utils.dataframe import into_frame, to_native_frame, to_native_series

from stream_ctr.config import DEFAULT_MODEL, Config, ModelSettings
from stream_ctr.config.loading import validate
from stream_ctr.errors import RequestError
from stream_ctr.estimator.frames import listed, rows_of
from stream_ctr.estimator.row_model import Row, RowModel
from stream_ctr.examples import (
    LEAST_WEIGHT,
    MOST_WEIGHT,
)
from stream_ctr.learner.frozen import Floats
from stream_ctr.store import open_store
from stream_ctr.store.state import State

_DEFAULTS = ModelSettings()
_LABELS = {1: 1, 0: 0, -1: 0}  # True and False hash as 1 and 0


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
        self._model = RowModel(state, tuple(map(str, names)))

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """`y` is True or False, 1 or 0, or 1 or -1. The row stands for `w` examples."""
        self._model.learn_row(x, _label(y), _weight(w))

    def predict_proba_one(self, x: Row, **kwargs: Any) -> dict[Any, float]:
        probability = self._model.predict_row(x)
        return {False: 1 - probability, True: probability}

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learn a data frame's rows in order, just as `learn_one` would. `w` is one or many."""
        frame = into_frame(X)
        labels = [_label(label) for label in listed(y)]
        weights = [*map(_weight, listed(w))] if np.ndim(w) else [_weight(w)] * len(frame)
        for name, given in (("labels", labels), ("weights", weights)):
            if len(given) != len(frame):
                raise RequestError(f"There are {len(frame):,} rows, but {len(given):,} {name}.")
        for index, row in enumerate(rows_of(frame)):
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
        return np.fromiter(map(self._model.predict_row, rows_of(frame)), np.float64, len(frame))

    def save(self, store: str | os.PathLike[str], model: str | None = None) -> str:
        """Write a new model, for a `Scorer` to serve or `replay` and `train` to carry on with.

        `store` is a Redis URL or a file's path. Like any model, it becomes the served one if it is
        the store's first to have seen both labels. Returns its version.
        """
        name = _checked(model=model).model or DEFAULT_MODEL
        with open_store(store) as opened:
            return self._model.write_new(opened, name)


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


def _checked(**settings: Any) -> Config:
    """An error names the argument, which is a setting without its section."""
    spellings = {
        f"{section}.{name}": name
        for section in ("learner", "features")
        for name in settings.get(section, ())
    }
    return validate(settings, "", spellings)
