"""Random numbers that are looked up by name and index, not drawn in sequence.

The price of item 9, or the fate of impression 81, is then a function of the seed alone. Nothing
has to be remembered, and the size of the chunks cannot change the traffic.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


class Chance:
    def __init__(self, seed: int) -> None:
        self._seed = seed

    def uniform(self, name: str, indices: Integers) -> Floats:
        """Numbers strictly between 0 and 1: SplitMix64's outputs at these indices."""
        key = hashlib.blake2b(f"{self._seed} {name}".encode(), digest_size=8).digest()
        bits = indices.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits += np.uint64(int.from_bytes(key, "little"))
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        steps: Floats = (bits >> np.uint64(12)).astype(np.float64)
        return (steps + 0.5) / (1 << 52)

    def normal(self, name: str, indices: Integers) -> Floats:
        radius: Floats = np.sqrt(-2 * np.log(self.uniform(f"{name} radius", indices)))
        cosine: Floats = np.cos(2 * np.pi * self.uniform(f"{name} angle", indices))
        return radius * cosine

    def below(self, limit: int, name: str, indices: Integers) -> Integers:
        return (self.uniform(name, indices) * limit).astype(np.int64)
