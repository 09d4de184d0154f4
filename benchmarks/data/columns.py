"""Text built a column at a time. A column is a byte matrix, a row per line, padded with zeros."""

import numpy as np


def decimal(values: np.ndarray) -> np.ndarray:
    rest = values.astype(np.uint64)
    digits = np.empty((len(str(rest.max())), len(rest)), np.uint8)
    for place in range(len(digits)):
        higher = rest // 10
        digits[-1 - place] = (rest - higher * 10 + ord("0")) * ((rest > 0) | (place == 0))
        rest = higher
    return digits.T


def hexadecimal(values: np.ndarray) -> np.ndarray:
    text = values.astype(">u4").tobytes().hex().encode()
    return np.frombuffer(text, np.uint8).reshape(-1, 8)


class Lines:
    def __init__(self, count: int) -> None:
        self._count = count
        self._columns: list[np.ndarray] = []

    def add(self, *parts: str | np.ndarray, where: np.ndarray | None = None) -> None:
        """Append fixed text and columns to every line, or to those that `where` marks."""
        for part in parts:
            column = np.frombuffer(part.encode(), np.uint8) if isinstance(part, str) else part
            if where is not None:
                column = column * where[:, None]
            self._columns.append(np.broadcast_to(column, (self._count, column.shape[-1])))

    def __bytes__(self) -> bytes:
        return np.hstack(self._columns).tobytes().translate(None, b"\0")
