"""First-in, first-out queues of NumPy items."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """As bytes: NumPy copies records a field at a time, which is many times slower."""
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)


class Fifo:
    """Its contents are always one array."""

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
        # As bytes, like `joined`.
        place = self._array[self._end : self._end + len(items)]
        place.view(np.uint8)[:] = np.ascontiguousarray(items, place.dtype).view(np.uint8)
        self._end += len(items)

    def pop(self, count: int) -> NDArray[Any]:
        taken = self.items[:count]
        self._start += len(taken)
        return taken


class ChunkedFifo:
    """For bulk that nobody looks at while it waits. It keeps the arrays that it is given."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._chunks: deque[NDArray[Any]] = deque()
        self._dtype, self._length = dtype, 0

    def __len__(self) -> int:
        return self._length

    def append(self, items: NDArray[Any]) -> None:
        if len(items):
            self._chunks.append(items)
            self._length += len(items)

    def pop(self, count: int) -> NDArray[Any]:
        taken = self.split_off(count)._chunks
        return joined(taken) if taken else np.empty(0, self._dtype)

    def split_off(self, count: int) -> "ChunkedFifo":
        """Move the first items to a queue of their own, without copying them."""
        taken = ChunkedFifo(self._dtype)
        self._length -= count
        while count:
            chunk = self._chunks.popleft()
            if len(chunk) > count:
                self._chunks.appendleft(chunk[count:])
            taken.append(chunk[:count])
            count -= min(count, len(chunk))
        return taken
