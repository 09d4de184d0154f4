"""Keeps a sample of requests and their answers, as JSON lines.

A request only joins a bounded queue; a thread writes. Each worker has its own file for each hour.
"""

import logging
import os
import random
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from queue import SimpleQueue

import orjson

from stream_ctr.errors import ConfigError

logger = logging.getLogger(__name__)

MOST_QUEUED_BYTES = 64 << 20
_ENTRY_BYTES = 256  # what an entry takes besides its request and answer

_Entry = tuple[float, str, bytes, bytes]


def prepare_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"Cannot write to the archive {folder}: {error.strerror}.") from None


class Archive:
    def __init__(self, folder: Path, rate: float) -> None:
        self.outcomes = Counter({"written": 0, "dropped": 0})
        self._folder, self._rate = folder, rate
        self._queue: SimpleQueue[_Entry | None] = SimpleQueue()
        self._queued_bytes = 0
        self._lock = threading.Lock()
        self._is_failing = False
        self._name = os.urandom(4).hex()  # a process id would repeat among containers
        self._thread = threading.Thread(target=self._drain, name="stream-ctr archive", daemon=True)
        self._thread.start()

    def offer(self, path: str, request: bytes, answer: bytes) -> None:
        if random.random() >= self._rate:
            return
        entry = time.time(), path, request, answer
        with self._lock:
            if self._queued_bytes + _size(entry) > MOST_QUEUED_BYTES:
                self.outcomes["dropped"] += 1
                return
            self._queued_bytes += _size(entry)
        self._queue.put(entry)

    def close(self) -> None:
        """Returns once all that was offered is written."""
        self._queue.put(None)
        self._thread.join()

    def _drain(self) -> None:
        while entry := self._queue.get():
            was_written = self._write(*entry)
            with self._lock:
                self._queued_bytes -= _size(entry)
                self.outcomes["written" if was_written else "dropped"] += 1

    def _write(self, when: float, path: str, request: bytes, answer: bytes) -> bool:
        # In valid JSON, a line break can only be white space.
        one_line = request.replace(b"\n", b" ").replace(b"\r", b" ")
        record = {
            "ts": round(when * 1000),
            "path": path,
            "request": orjson.Fragment(one_line),
            "response": orjson.Fragment(answer),
        }
        hour = time.strftime("%Y-%m-%dT%H", time.gmtime(when))
        try:
            # Opened for each line, so that the operator may move or delete files at any time.
            with open(
                self._folder / f"{hour}.{self._name}.jsonl", "ab", 0, opener=_private
            ) as file:
                line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
                if (written := file.write(line)) < len(line):  # half a line would spoil the next
                    file.truncate(file.tell() - written)
                    raise OSError("the disk is full")
        except OSError as error:
            if not self._is_failing:
                logger.error("Cannot write to the archive, so samples are dropped: %s", error)
            self._is_failing = True
            return False
        if self._is_failing:
            self._is_failing = False
            logger.info("Writing to the archive again.")
        return True


def _size(entry: _Entry) -> int:
    return len(entry[2]) + len(entry[3]) + _ENTRY_BYTES


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
