"""A simulated shop whose true click probabilities are known, and the traffic it makes."""

from stream_ctr.simulation.shop import Shop
from stream_ctr.simulation.traffic import Shown, Traffic

__all__ = ["Shop", "Shown", "Traffic"]
