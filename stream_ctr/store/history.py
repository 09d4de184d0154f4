"""Reads a model's history: a snapshot, and the log of commits since.

A model is one record of the store, with these fields:

    head                    the latest commit, and where its snapshot is
    snapshot/ID/PART        a frame; the parts that scorers need come first
    log/SEQUENCE            a frame, naming its commit and that commit's parent
    holder, pulse           the lease
    staged                  the last part written of a snapshot that is not in use yet
    request                 an operator's request to the trainer
    orders                  the trainer's requests to its workers
"""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from stream_ctr.errors import CorruptModelError, UnavailableError
from stream_ctr.store.base import Store
from stream_ctr.store.frames import Frame, damage_reported, decode_frame, encode_frame
from stream_ctr.store.state import Document, State, parse_state

HEAD, REQUEST, ORDERS = "head", "request", "orders"
_READ_BYTES = 4 << 20
_LOAD_ATTEMPTS = 10


class Snapshot(Document):
    id: str
    version: str
    parts: int
    served_parts: int
    size: int

    def fields(self, *, served_only: bool = False) -> Iterator[str]:
        parts = self.served_parts if served_only else self.parts
        return (snapshot_field(self.id, part) for part in range(parts))


class Head(Document):
    lineage: str
    version: str
    log_size: int  # since the snapshot
    snapshot: Snapshot

    def encode(self) -> bytes:
        return encode_frame(self.version, "", {"head": self.dump()})


class Replica(Protocol):
    def apply(self, frame: Frame) -> None: ...


R = TypeVar("R", bound=Replica)


class HistoryMovedError(Exception):
    """The frames asked for are not there, or belong to another history."""


def record_of(model: str) -> str:
    return f"model:{model}"


def snapshot_field(snapshot_id: str, part: int) -> str:
    return f"snapshot/{snapshot_id}/{part}"


def log_field(sequence: int) -> str:
    return f"log/{sequence}"


def make_version(sequence: int, random_part: str) -> str:
    """A failover can bring a sequence number round again, so a commit's id is random too."""
    return f"{sequence:08d}-{random_part}"


def sequence_of(version: str) -> int:
    return int(version.partition("-")[0])


def decode_head(stored: bytes | None) -> Head | None:
    if stored is None:
        return None
    with damage_reported():
        head = Head.parse(decode_frame(stored).sections["head"])
        if sequence_of(head.version) < sequence_of(head.snapshot.version):
            raise ValueError("the head is older than its snapshot")
        return head


def read_head(store: Store, model: str) -> Head | None:
    return decode_head(store.read_one(record_of(model), HEAD))


def read_state(store: Store, model: str, head: Head | None = None) -> State | None:
    """The latest commit's state, without weights or trees. None if there is none to read just now."""
    if (head := head or read_head(store, model)) is None:
        return None
    stored = store.read_one(record_of(model), _latest(head))
    with damage_reported():
        return State.parse(decode_frame(stored).sections["state"]) if stored else None


def read_whole_state(store: Store, model: str) -> State | None:
    """As `read_state`, with the trees. None only if there is no such model."""
    for _ in range(_LOAD_ATTEMPTS):
        if (head := read_head(store, model)) is None:
            return None
        first, latest = store.read(record_of(model), [next(head.snapshot.fields()), _latest(head)])
        if first and latest:
            with damage_reported():
                before = parse_state(decode_frame(first).sections)
                return parse_state(decode_frame(latest).sections, before)
    raise UnavailableError(f"Parts of the model {model!r} are missing from {store.address}.")


def _latest(head: Head) -> str:
    """The field with the head's state."""
    is_snapshot = head.version == head.snapshot.version
    return next(head.snapshot.fields()) if is_snapshot else log_field(sequence_of(head.version))


def read_log(store: Store, model: str, after: str, until: str) -> Iterator[Frame]:
    """The commits that lead from one version to another."""
    sequence, last, batch = sequence_of(after), sequence_of(until), 1
    while sequence < last:
        fields = [log_field(sequence + 1 + step) for step in range(min(batch, last - sequence))]
        stored = store.read(record_of(model), fields)
        for frame in map(_present, stored):
            if frame.follows != after:
                raise HistoryMovedError
            after = frame.version
            yield frame
        sequence += len(fields)
        largest = max(len(entry or b"") for entry in stored)
        batch = max(1, min(2 * batch, _READ_BYTES // largest))
    if after != until:
        raise HistoryMovedError


def load(
    store: Store, model: str, start: Callable[[State], R], *, served_only: bool = False
) -> tuple[Head, R] | None:
    """Replay the model into a replica that `start` makes. None if there is no such model."""
    head = read_head(store, model)
    for _ in range(_LOAD_ATTEMPTS):
        if head is None:
            return None
        try:
            with damage_reported():
                frames = _read_all(store, model, head, served_only)
                first = next(frames)
                replica = start(parse_state(first.sections))
                replica.apply(first)
                for frame in frames:
                    replica.apply(frame)
                return head, replica
        except HistoryMovedError:
            tried, head = head, read_head(store, model)
            if head == tried:
                break
    raise CorruptModelError(
        f"Parts of the model {model!r} are missing from {store.address}. A running trainer writes "
        "them again; otherwise restore the store from a copy, or train a new model."
    )


def _read_all(store: Store, model: str, head: Head, served_only: bool) -> Iterator[Frame]:
    snapshot = head.snapshot
    if not 0 < snapshot.served_parts <= snapshot.parts:
        raise ValueError("the snapshot has no parts")
    for part, field in enumerate(snapshot.fields(served_only=served_only)):
        frame = _present(store.read_one(record_of(model), field))
        if (frame.version, frame.follows) != (snapshot.version, str(part)):
            raise HistoryMovedError
        yield frame
    yield from read_log(store, model, snapshot.version, head.version)


def _present(stored: bytes | None) -> Frame:
    if stored is None:
        raise HistoryMovedError
    return decode_frame(stored)
