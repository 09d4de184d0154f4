"""Reads and encodes logs ahead of the learner, on other threads."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from stream_ctr.backfill.logs import Log, Piece
from stream_ctr.config import ModelSettings
from stream_ctr.features.encoder import Encoded, Encoder
from stream_ctr.features.problems import BLANK
from stream_ctr.features.shapes import Shape
from stream_ctr.training.rejects import Reject

_MOST_THREADS = 4  # more would only wait for the one learner
_PIECES_AHEAD = 5


class EncodedPiece(NamedTuple):
    piece: Piece
    batches: list[Encoded]


def find_rejects(log: Log, piece: Piece, encoded: Encoded, encoder: Encoder) -> Iterator[Reject]:
    """Those that no earlier replay has had."""
    for index in (encoded.first + np.flatnonzero(encoded.problems > BLANK)).tolist():
        if piece.is_new[index]:
            record = piece.raw.record(index)
            reason = encoder.explain(encoded.problems[index - encoded.first], record)
            yield Reject(log.name, piece.position(index), log.explain(record, reason), record)


class LogReader:
    def __init__(self, settings: ModelSettings) -> None:
        self._features, self._outcomes = settings.features, settings.learner.outcomes
        self._local = threading.local()
        self._threads = min(os.cpu_count() or 1, _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)

    def encoder(self, shape: Shape) -> Encoder:
        """This thread's own."""
        if getattr(self._local, "shape", None) != shape:
            self._local.shape = shape
            self._local.encoder = Encoder(self._features, shape, self._outcomes)
        encoder: Encoder = self._local.encoder
        return encoder

    def read(
        self, pieces: Iterator[Piece], shape: Shape, *, inspect: bool = False
    ) -> Iterator[EncodedPiece]:
        """In order. An error in reading is raised after all the pieces before it."""

        # The thread that reads a piece encodes it, while its bytes are still in the cache.
        def work(my_turn: threading.Event, next_turn: threading.Event) -> EncodedPiece | None:
            my_turn.wait()
            try:
                piece = next(pieces, None)
            finally:
                next_turn.set()
            return piece and EncodedPiece(
                piece, list(self.encoder(shape).encode_all(piece.raw, inspect=inspect))
            )

        turn = threading.Event()
        turn.set()
        ahead: deque[Future[EncodedPiece | None]] = deque()
        while True:
            while len(ahead) < _PIECES_AHEAD:
                ahead.append(self._pool.submit(work, turn, turn := threading.Event()))
            if (encoded := ahead.popleft().result()) is None:
                return
            yield encoded

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
