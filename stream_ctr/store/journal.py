"""Writes a model's history. Each write names the lease holder and the head that it builds on."""

from collections.abc import Iterable, Iterator, Mapping

from stream_ctr.store.base import Store
from stream_ctr.store.frames import Sections, encode_frame
from stream_ctr.store.history import (
    HEAD,
    Head,
    Snapshot,
    decode_head,
    log_field,
    record_of,
    sequence_of,
    snapshot_field,
)
from stream_ctr.store.lease import HOLDER

_STAGED = "staged"
_HISTORY = ("snapshot/", "log/")


class RefusedError(Exception):
    """The store is not as we left it, or the reply to a write that it took was lost."""


class Journal:
    def __init__(self, store: Store, model: str, token: bytes | None) -> None:
        """Without a lease's token, it can write only while nobody holds the lease."""
        self._store, self._record, self._token = store, record_of(model), token
        self._stored_head: bytes | None = None
        self.head: Head | None = None

    def refresh(self) -> None:
        """Build on whatever the store holds now."""
        self.head = None
        self._stored_head = self._store.read_one(self._record, HEAD)
        self.head = decode_head(self._stored_head)

    def is_current(self) -> bool:
        return self._store.read(self._record, [HOLDER, HEAD]) == [self._token, self._stored_head]

    def has_lost_parts(self) -> bool:
        return bool(self.head and set(_fields_of(self.head)) - self._store.fields(self._record))

    def append(self, version: str, sections: Sections) -> None:
        assert self.head is not None
        frame = encode_frame(version, self.head.version, sections)
        head = self.head.model_copy(
            update={"version": version, "log_size": self.head.log_size + len(frame)}
        )
        self._move_head(head, {}, {log_field(sequence_of(version)): frame}, [])

    def snapshot(
        self,
        snapshot_id: str,
        lineage: str,
        version: str,
        served: Iterable[Sections],
        others: Iterable[Sections],
    ) -> None:
        """Write the parts aside, then switch to them in one write."""
        # 1. Make room: drop all but the current snapshot and its log.
        old = self.head
        kept = set(_fields_of(old)) if old else set()
        stored = self._store.fields(self._record)
        unused = [field for field in stored - kept if field.startswith(_HISTORY)]
        staged = snapshot_id.encode()
        self._write({}, {_STAGED: staged}, unused)

        # 2. Each part expects the one before, so a failover cannot leave a hole among them.
        parts = size = 0
        counts = []
        for group in (served, others):
            for sections in group:
                frame = encode_frame(version, str(parts), sections)
                field = snapshot_field(snapshot_id, parts)
                self._write({_STAGED: staged}, {field: frame, _STAGED: field.encode()}, [])
                staged, parts, size = field.encode(), parts + 1, size + len(frame)
            counts.append(parts)

        # 3. Switch. The old snapshot and its log stay until the next one starts.
        new = Snapshot(
            id=snapshot_id, version=version, parts=parts, served_parts=counts[0], size=size
        )
        head = Head(lineage=lineage, version=version, log_size=0, snapshot=new)
        self._move_head(head, {_STAGED: staged}, {}, [_STAGED])

    def _move_head(
        self, head: Head, expect: Mapping[str, bytes], put: Mapping[str, bytes], delete: list[str]
    ) -> None:
        stored = head.encode()
        self._write(expect, {**put, HEAD: stored}, delete)
        self.head, self._stored_head = head, stored

    def _write(
        self, expect: Mapping[str, bytes], put: Mapping[str, bytes], delete: list[str]
    ) -> None:
        checks = {HOLDER: self._token, HEAD: self._stored_head, **expect}
        if not self._store.write(self._record, expect=checks, put=put, delete=delete):
            raise RefusedError


def _fields_of(head: Head) -> Iterator[str]:
    yield from head.snapshot.fields()
    for sequence in range(sequence_of(head.snapshot.version), sequence_of(head.version)):
        yield log_field(sequence + 1)
