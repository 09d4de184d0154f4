"""The invariants. They see every write that the store accepts, and every version that is served."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.learner.formulas import WIDTH, N, Rates, Z, table_rows, weight
from stream_ctr.scoring.served import Served
from stream_ctr.store.frames import Frame, decode_frame
from stream_ctr.store.history import HEAD, ORDERS, Head, decode_head, log_field, sequence_of
from stream_ctr.store.lease import HOLDER, PULSE
from stream_ctr.store.state import State, read_weights
from tests.events import assert_all_accounted_for
from tests.simulator.expected import arrivals
from tests.simulator.scheduler import Process
from tests.simulator.traffic import Traffic

logger = logging.getLogger(__name__)

Fields = Mapping[str, bytes]

# Clicks are left out: which of its counters a click ends in depends on when it was read.
_REPRODUCIBLE = (
    *("digest", "impressions", "learned", "positives", "duplicates", "reused_ids", "skipped"),
    *("rejected_impressions", "log_loss", "auc", "calibration"),
)


class ViolationError(AssertionError):
    """A promise was broken."""


def require(holds: object, broken: str) -> None:
    if not holds:
        raise ViolationError(broken)


class Commit(NamedTuple):
    state: State
    table: NDArray[np.float64]


class Checker:
    def __init__(self, traffic: Traffic, labels: list[int]) -> None:
        self.commits: dict[str, Commit] = {}  # all that were ever accepted, rolled back or not
        self.head: Head | None = None
        self.committer: Process | None = None  # that made the head, while it has held the lease
        self.lineages: dict[Process, str] = {}  # the one that each process has seen
        self.set_aside: set[tuple[str, int, int]] = set()  # topic, partition and offset
        self._arrivals = {name: arrivals(topic) for name, topic in traffic.items()}
        self._labels = labels
        self._owners: dict[bytes, Process] = {}
        self._used: set[bytes] = set()  # the tokens under which something was committed
        self._fenced: set[bytes] = set()

    def note_loss(self, fields: Fields) -> None:
        """A store that has lost writes cannot know whom they fenced out."""
        self.head, self.committer = decode_head(fields.get(HEAD)), None
        self._fenced.clear()

    def note_head_read(self, reader: Process, stored: bytes | None) -> None:
        if stored and not getattr(reader, "is_in_session", True):
            self.lineages.setdefault(reader, self.head.lineage)

    def check_write(self, writer: Process, before: Fields, after: Fields) -> None:
        changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
        if HOLDER in changed:
            self._check_new_holder(writer, before.get(HOLDER), after.get(HOLDER))
        if changed - {HOLDER, PULSE, ORDERS}:  # a stale order only has some blocks made again
            holder = self._owners.get(before.get(HOLDER))
            require(holder is writer, f"{writer.name} wrote while fenced out")
        if HEAD in changed:
            self._check_new_head(writer, after)
        elif changed != {PULSE}:
            require(not self.head or set(_needed(self.head)) <= set(after), "a part was deleted")

    def _check_new_holder(self, writer: Process, old: bytes | None, new: bytes | None) -> None:
        logger.info("%s the lease.", "Takes" if new else "Gives up")
        self.committer = None
        if new:
            require(new not in self._fenced, f"{writer.name} came back after being fenced out")
            self._owners[new] = writer
        else:
            require(self._owners[old] is writer, f"{writer.name} released while fenced out")
        if old in self._used:  # one that is still standing by may try again with its token
            self._fenced.add(old)

    def _check_new_head(self, writer: Process, fields: Fields) -> None:
        old, new = self.head, decode_head(fields[HEAD])
        is_snapshot = new.version == new.snapshot.version
        logger.info("%s %s is accepted.", "Snapshot" if is_snapshot else "Commit", new.version)
        if is_snapshot:
            require(set(_needed(new)) <= set(fields), "a snapshot has a hole")
            frames = [decode_frame(fields[name]) for name in new.snapshot.fields(served_only=True)]
            commit = _replay(frames, None)
        else:
            frame = decode_frame(fields[log_field(sequence_of(new.version))])
            require(old and frame.follows == old.version, "the history forked")
            require(set(_needed(new)) <= set(fields), "the history forked from its snapshot")
            commit = _replay([frame], self.commits[old.version])
        if old and old.version != new.version:
            moves_on = sequence_of(new.version) > sequence_of(old.version)
            require(moves_on and new.lineage == old.lineage, "the history forked backwards")
        if known := self.commits.get(new.version):
            is_same = known.state == commit.state and np.array_equal(known.table, commit.table)
            require(is_same, "one version has two contents")
        else:
            self._check_accounts(commit.state)
        require(self.lineages.get(writer, new.lineage) == new.lineage, "a trainer started afresh")
        if sequence_of(new.version) > 1:  # the first may have been taken without its knowing
            self.lineages[writer] = new.lineage
        self.commits[new.version], self.head, self.committer = commit, new, writer
        self._used.add(fields[HOLDER])

    def _check_accounts(self, state: State) -> None:
        counters = state.counters.model_dump()
        assert_all_accounted_for(counters)
        for topic, published in self._arrivals.items():
            offsets = state.topics[f"{topic}:{topic}"].offsets
            read = [(n, record) for _, n, record in published if record.offset < offsets.get(n, 0)]
            bad = {(topic, n, record.offset) for n, record in read if record.identity is None}
            require(counters[topic] == len(read), f"{topic} are miscounted")
            require(counters[f"rejected_{topic}"] == len(bad), f"bad {topic} are miscounted")
            require(bad <= self.set_aside, f"bad {topic} were not set aside")
        labels = self._labels[: counters["learned"]]
        is_right = (len(labels), sum(labels)) == (counters["learned"], counters["positives"])
        require(is_right, "a commit has wrong labels")

    def check_served(self, served: Served, lineage: str) -> None:
        require(served.version in self.commits, "a version was served but never committed")
        state, table = self.commits[served.version]
        weights = weight(table[:, Z], np.sqrt(table[:, N]), Rates.of(state.settings.learner))
        is_same = np.array_equal(served.weights[0], weights.astype(np.float32))
        require(is_same and served.state == state, "weights were served but never committed")
        require(state.lineage == lineage, "a scorer changed lineage")
        require(state.has_both_labels, "a model was served before it had seen both labels")


def check_same_model(figures: dict[str, Any], unbroken: dict[str, Any]) -> None:
    for name in _REPRODUCIBLE:
        require(
            figures[name] == unbroken[name],
            f"{name} is {figures[name]}, and {unbroken[name]} in the unbroken run",
        )


def _needed(head: Head) -> list[str]:
    log = range(sequence_of(head.snapshot.version) + 1, sequence_of(head.version) + 1)
    return [*head.snapshot.fields(), *map(log_field, log)]


def _replay(frames: list[Frame], parent: Commit | None) -> Commit:
    state = State.parse(frames[0].sections["state"])
    rows = table_rows(state.settings.features.bits)
    table = parent.table.copy() if parent else np.zeros((rows, WIDTH))
    for frame in frames:
        slots, values = read_weights(frame, WIDTH)
        table[slots] = values
    return Commit(state, table)
