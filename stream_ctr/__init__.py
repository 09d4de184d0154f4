"""Streaming click-through-rate prediction.

`Scorer` ranks items with a model that is being trained, and `Producer` logs what it learns from.
`FTRLClassifier` is the same model as a River classifier.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_ctr.errors import (
    ConfigError,
    CorruptModelError,
    DeliveryError,
    EventError,
    ModelNotFoundError,
    RequestError,
    StreamCtrError,
    UnavailableError,
)

if TYPE_CHECKING:
    from stream_ctr.estimator import FTRLClassifier
    from stream_ctr.producer.producer import Producer
    from stream_ctr.scoring.explanation import Explanation
    from stream_ctr.scoring.scorer import Ranked, Scorer

__all__ = [
    "ConfigError",
    "CorruptModelError",
    "DeliveryError",
    "EventError",
    "Explanation",
    "FTRLClassifier",
    "ModelNotFoundError",
    "Producer",
    "Ranked",
    "RequestError",
    "Scorer",
    "StreamCtrError",
    "UnavailableError",
]

# Imported on first use, so that the command line starts without NumPy and Numba.
_LAZY = {
    "Explanation": "scoring.explanation",
    "FTRLClassifier": "estimator",
    "Producer": "producer.producer",
    "Ranked": "scoring.scorer",
    "Scorer": "scoring.scorer",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
