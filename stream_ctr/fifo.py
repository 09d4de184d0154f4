"""A first-in, first-out queue whose contents are always one NumPy array."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Fifo:
    def __init__(self, dtype: DTypeLike) -> None:
        self._array = np.empty(0, dtype)
        self._start = self._end = 0

    def __len__(self) -> int:
        return self._end - self._start

    @property
    def items(self) -> NDArray[Any]:
        """A view that appending does not disturb."""
        return self._array[self._start : self._end]

    def append(self, items: NDArray[Any]) -> None:
        if self._end + len(items) > len(self._array):
            kept = self.items
            self._array = np.empty(2 * (len(kept) + len(items)), kept.dtype)
            self._start = self._end = 0
            self.append(kept)
        # As bytes: NumPy copies records a field at a time, which is many times slower.
        place = self._array[self._end : self._end + len(items)]
        place.view(np.uint8)[:] = np.ascontiguousarray(items, place.dtype).view(np.uint8)
        self._end += len(items)

    def pop(self, count: int) -> NDArray[Any]:
        taken = self.items[:count]
        self._start += len(taken)
        return taken
