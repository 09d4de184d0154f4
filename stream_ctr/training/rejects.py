"""Sets bad events aside, with their source, position and reason."""

import base64
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import orjson

from stream_ctr.config import DEFAULT_MODEL, Config
from stream_ctr.errors import StreamCtrError
from stream_ctr.store import is_url

logger = logging.getLogger(__name__)

KEPT_BYTES = 64 << 10  # the source still has all of a longer record
_BUFFER_BYTES = 1 << 20
_LOGGED = 5


class Reject(NamedTuple):
    source: str  # a file or topic
    position: dict[str, int]  # a line, or a partition and offset
    reason: str
    record: bytes

    def __str__(self) -> str:
        place = " ".join(f"{name} {number}" for name, number in self.position.items())
        return f"{self.source} {place}: {self.reason}"

    def encode(self) -> bytes:
        kept = self.record[:KEPT_BYTES]
        try:
            content = {"record": kept.decode()}
        except UnicodeDecodeError:
            content = {"record_base64": base64.b64encode(kept).decode()}
        cut = {"truncated": True} if len(kept) < len(self.record) else {}
        source = self.source.encode(errors="replace").decode()
        return orjson.dumps(
            {"source": source, **self.position, "reason": self.reason, **content, **cut}
        )


class Rejects:
    def __init__(self, destination: str, write: Callable[[list[bytes]], None]) -> None:
        self.destination = destination
        self.latest: Reject | None = None
        self._write = write
        self._lines: list[bytes] = []
        self._size = self._count = 0
        self._failing = False

    def add(self, reject: Reject) -> None:
        self.latest, self._count = reject, self._count + 1
        if self._count <= _LOGGED:
            logger.warning("Rejected %s", reject)
        if self._count == _LOGGED:
            logger.warning("Any more rejected events go only to %s.", self.destination)
        self._lines.append(reject.encode())
        self._size += len(self._lines[-1])
        if self._size > _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        lines, self._lines, self._size = self._lines, [], 0
        if not lines:
            return
        try:
            self._write(lines)
            self._failing = False
        except (OSError, StreamCtrError) as error:
            # Bad events must not stop good ones. The log keeps where to find them.
            if not self._failing:
                logger.error("Cannot write rejected events to %s: %s", self.destination, error)
            self._failing = True
            for entry in map(orjson.loads, lines):
                logger.warning("Rejected %s", {k: v for k, v in entry.items() if "record" not in k})

    def close(self) -> None:
        self.flush()


def rejects_path(config: Config, store: str) -> Path:
    if config.rejects:
        return config.rejects
    if is_url(store):
        return Path(f"stream-ctr.{config.model or DEFAULT_MODEL}.rejects.jsonl")
    return Path(f"{os.path.splitext(Path(store).expanduser())[0]}.rejects.jsonl")  # noqa: PTH122


def rejects_file(path: Path) -> Rejects:
    def write(lines: list[bytes]) -> None:
        with path.open("ab") as file:
            file.write(b"\n".join([*lines, b""]))

    return Rejects(str(path), write)
