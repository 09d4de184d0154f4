"""Reads and encodes log files ahead of the learner, on other threads."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from stream_ctr.config import FeatureSettings
from stream_ctr.features.encoder import Encoded, Encoder
from stream_ctr.features.shapes import Shape
from stream_ctr.sources.lines import Chunk

_MOST_THREADS = 4  # more would only wait for the one learner


class EncodedChunk(NamedTuple):
    chunk: Chunk
    batches: list[Encoded]


class LogReader:
    def __init__(self, features: FeatureSettings, shape: Shape) -> None:
        self._features, self._shape = features, shape
        self._local = threading.local()
        self._threads = min(os.cpu_count() or 1, _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)

    @property
    def encoder(self) -> Encoder:
        """This thread's own."""
        if not hasattr(self._local, "encoder"):
            self._local.encoder = Encoder(self._features, self._shape)
        encoder: Encoder = self._local.encoder
        return encoder

    def read(self, chunks: Iterator[Chunk]) -> Iterator[EncodedChunk]:
        """In order. An error in reading is raised after all the chunks before it."""

        # The thread that reads a chunk encodes it, while its bytes are still in the cache.
        def work(my_turn: threading.Event, next_turn: threading.Event) -> EncodedChunk | None:
            my_turn.wait()
            try:
                chunk = next(chunks, None)
            finally:
                next_turn.set()
            return chunk and EncodedChunk(chunk, list(self.encoder.encode_all(chunk.raw)))

        turn = threading.Event()
        turn.set()
        ahead: deque[Future[EncodedChunk | None]] = deque()
        while True:
            while len(ahead) < 2 * self._threads:
                ahead.append(self._pool.submit(work, turn, turn := threading.Event()))
            if (encoded := ahead.popleft().result()) is None:
                return
            yield encoded

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
