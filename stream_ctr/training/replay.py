"""Trains from log files: all the clicks first, then the impressions in file order."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.config import DEFAULT_STORE, SECOND, Config
from stream_ctr.errors import InputError, StoppedError
from stream_ctr.features.encoder import Encoded
from stream_ctr.features.problems import BLANK
from stream_ctr.features.shapes import CLICK, IMPRESSION, Shape
from stream_ctr.join.id_log import IdLog
from stream_ctr.join.joiner import Joiner
from stream_ctr.sources.files import find_logs
from stream_ctr.sources.lines import DamagedFileError, Mark, find_mark, read_chunks
from stream_ctr.store import open_store
from stream_ctr.training.alerts import refuse_shared_ids, why_no_clicks
from stream_ctr.training.label_checks import LabelCheck
from stream_ctr.training.log_reader import EncodedChunk, LogReader
from stream_ctr.training.model import OnLearned
from stream_ctr.training.rejects import Reject, Rejects, rejects_file, rejects_path
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.session import Session, Trainer

logger = logging.getLogger(__name__)

OnProgress = Callable[[int, int, int], None]  # bytes read, bytes in all, examples learned

COMMIT_INTERVAL = 10 * SECOND
_ALL_REJECTED = 20  # a file with this many records and no good one is the wrong file


def replay(
    config: Config,
    logs: Sequence[str],
    clicks: Sequence[str],
    *,
    on_learned: OnLearned | None = None,
    on_progress: OnProgress | None = None,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Learn the logs, and return the model's figures, with the `damaged_files` among them."""
    runtime, address = runtime or Runtime(), config.store or DEFAULT_STORE
    rejects_at = rejects_path(config, address)
    outputs = [rejects_at, Path(address)]
    click_files = find_logs(clicks, outputs)
    files = find_logs(logs, [*outputs, *click_files])
    rejects = rejects_file(rejects_at)
    with open_store(address) as store, closing(rejects):
        store.fields("")  # a wrong address fails now, where a later outage is waited out
        with Trainer(config, store, rejects, runtime, stand_by=False).session() as session:
            run = _Replay(session, config, rejects, runtime, on_learned, on_progress)
            run.learn(files, click_files)
            return {**session.model.report(), "damaged_files": run.damaged}


class _Replay:
    def __init__(
        self,
        session: Session,
        config: Config,
        rejects: Rejects,
        runtime: Runtime,
        on_learned: OnLearned | None,
        on_progress: OnProgress | None,
    ) -> None:
        self.damaged: list[str] = []
        self._model, self._committer = model, _ = session
        self._is_guarded = config.guard.enabled
        self._rejects, self._runtime = rejects, runtime
        self._on_learned, self._on_progress = on_learned, on_progress
        self._counters = model.state.counters
        # The logs are complete, so their clicks need not outlive this run.
        self._joiner = Joiner(model.state.settings.join, model.ids["seen"], IdLog(), model.delays)
        self._labels = LabelCheck(self._counters, joined=True)
        self._bytes_done = self._bytes_in_all = self._clicks_rejected = 0

    def learn(self, files: list[Path], click_files: list[Path]) -> None:
        self._bytes_in_all = sum(path.stat().st_size for path in (*files, *click_files))
        with self._reader(CLICK) as reader:
            for path in click_files:
                self._read_clicks(path, reader)
        with self._reader(IMPRESSION) as reader:
            for path in files:
                try:
                    self._learn_file(path, reader)
                except DamagedFileError as error:
                    self.damaged.append(str(error))
        if self._runtime.stopping and self._is_guarded and not self._labels.is_settled:
            raise StoppedError(
                "Stopped before the labels could be checked. Run it again to resume."
            )
        self._check_labels(finished=True)
        self._model.has_changed |= self._model.version is None
        self._committer.commit()

    def _reader(self, shape: Shape) -> closing[LogReader]:
        return closing(LogReader(self._model.state.settings.features, shape))

    def _read_clicks(self, path: Path, reader: LogReader) -> None:
        """Labels need every click, but only those that no earlier replay read are counted."""
        counters, known = self._counters, find_mark(path, "clicks", self._model.files)
        for encoded, is_new, rejected in self._read(path, reader, known, Mark(known.opening)):
            rows = encoded.examples.rows
            known_rows = int(np.count_nonzero(~is_new[rows["record"]]))
            counters.clicks += len(rows) - known_rows + rejected
            counters.unmatched += len(rows) - known_rows
            counters.rejected_clicks += rejected
            self._clicks_rejected += rejected
            for part, are_known in ((rows[:known_rows], True), (rows[known_rows:], False)):
                tally = self._joiner.add_clicks(
                    part, np.zeros(len(part), np.int64), known=are_known
                )
                self._model.count(tally, "unmatched")

    def _learn_file(self, path: Path, reader: LogReader) -> None:
        model, known = self._model, find_mark(path, "impressions", self._model.files)
        if known.size:
            logger.info("The first %s lines of %s are learned already.", f"{known.lines:,}", path)
        for encoded, _, rejected in self._read(path, reader, known, known):
            rows = encoded.examples.rows
            self._counters.impressions += len(rows) + rejected
            self._counters.rejected_impressions += rejected
            timeless = np.zeros(len(rows), np.int64)
            model.count(self._joiner.join(rows, timeless, timeless), "unmatched")
            model.note_fields(encoded.census, len(rows))
            model.learn(encoded.examples, self._on_learned)
            self._labels.add(rows)

    def _read(
        self, path: Path, reader: LogReader, known: Mark, start: Mark
    ) -> Iterator[tuple[Encoded, NDArray[np.bool_], int]]:
        """Each batch from `start` on, which of its records are past `known`, and how many of those
        were rejected. The file's mark moves, and commits happen, only between chunks.
        """
        model, mark, done = self._model, known, self._bytes_done
        self._bytes_done += path.stat().st_size
        good = bad = 0
        for chunk, batches in reader.read(read_chunks(path, start)):
            if self._runtime.stopping:
                return
            after = chunk.after
            if chunk.unterminated and batches[0].problems[0]:
                # Its writer may yet finish the line, so the mark stays before it.
                after = chunk.before._replace(cut=after.size - chunk.before.size)
            if after == known and chunk.unterminated and after.cut:
                continue
            for encoded in batches:
                starts = chunk.raw.starts[encoded.first :][: len(encoded.problems)]
                is_new = chunk.before.size + starts >= known.size
                rejected = self._set_aside(path, reader, EncodedChunk(chunk, [encoded]), is_new)
                good, bad = good + len(encoded.examples.rows), bad + rejected
                yield encoded, is_new, rejected
            if after.size >= known.size and after != mark:
                model.files.discard(mark)
                model.files.add(mark := after)
                model.has_changed = True
            self._between_chunks(done + chunk.stored_bytes, may_commit=good > 0)
        if bad >= _ALL_REJECTED and not good:
            raise InputError(f"Every record of {path} was rejected, as at {self._rejects.latest}.")

    def _set_aside(
        self, path: Path, reader: LogReader, part: EncodedChunk, is_new: NDArray[np.bool_]
    ) -> int:
        chunk, (encoded,) = part
        bad = np.flatnonzero((encoded.problems > BLANK) & is_new).tolist()
        for index in bad:
            record = chunk.raw.record(encoded.first + index)
            reason = reader.encoder.explain(encoded.problems[index], record)
            if chunk.unterminated:
                reason += "; the last line has no newline, and may have been cut short"
            line = chunk.before.lines + encoded.first + index + 1
            self._rejects.add(Reject(str(path), {"line": line}, reason, record))
        return len(bad)

    def _between_chunks(self, bytes_done: int, *, may_commit: bool) -> None:
        if self._on_progress:
            self._on_progress(bytes_done, self._bytes_in_all, self._labels.examples)
        if may_commit and self._committer.is_due(busy=True, interval=COMMIT_INTERVAL):
            self._check_labels(finished=False)
            if self._labels.is_settled or (self._labels.examples and not self._is_guarded):
                self._committer.commit()

    def _check_labels(self, *, finished: bool) -> None:
        if not self._is_guarded:
            return
        refuse_shared_ids(self._counters)
        labels, problem = self._labels, self._labels.problem()
        if finished and labels.has_one_label:
            clicks = len(self._joiner.clicks) + self._clicks_rejected
            problem = (
                f"All {labels.examples:,} impressions were clicked. The logs need those that were not, too."
                if labels.positives
                else f"No click matches any of the {labels.examples:,} impressions. "
                + why_no_clicks(clicks, self._clicks_rejected, self._rejects)
            )
        if problem:
            raise InputError(
                f"{problem} They were kept out of the model. To learn them as they are, use --no-guard."
            )
