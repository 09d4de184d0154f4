"""Scratch learners, and the losses by which studies compare them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_ctr.config import ModelSettings
from stream_ctr.learner.formulas import table_shape
from stream_ctr.learner.learner import Learner
from stream_ctr.learner.metrics import Metrics


def new_learner(settings: ModelSettings, warm_up: Sequence[int] = (0, 0, 0)) -> Learner:
    return Learner(settings.learner, np.zeros(table_shape(settings)), warm_up)


def losses(chances: NDArray[np.float64], labels: NDArray[np.int8]) -> NDArray[np.float64]:
    return Metrics().add(chances, labels).losses
