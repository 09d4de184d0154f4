"""One replay: all the clicks first, then the impressions in the order of their logs."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.backfill.coverage import Coverage
from stream_ctr.backfill.label_checks import LabelCheck
from stream_ctr.backfill.log_reader import LogReader, find_rejects
from stream_ctr.backfill.logs import Log, Piece, Taken, timeless
from stream_ctr.backfill.preflight import Preflight
from stream_ctr.backfill.profile import ENOUGH_ROWS, NO_FIELDS, find_suspects, profile_fields
from stream_ctr.config import SECOND, Config, describe_duration
from stream_ctr.errors import InputError, StoppedError
from stream_ctr.examples import NO_ID, NO_TIME, UNLABELLED, Records
from stream_ctr.features.encoder import Encoded
from stream_ctr.features.problems import BLANK
from stream_ctr.join.delays import percentile
from stream_ctr.join.id_log import IdLog
from stream_ctr.join.joiner import Joiner
from stream_ctr.sources.files.lines import DamagedFileError, Marks
from stream_ctr.store.state import Span
from stream_ctr.training.alerts import refuse_shared_ids, why_no_clicks
from stream_ctr.training.committer import Committer
from stream_ctr.training.model import Model
from stream_ctr.training.rejects import Rejects
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.tree_inputs import misplaced_inputs

OnProgress = Callable[[float, int], None]  # the share of the logs read, and the examples learned
OnBatch = Callable[[Piece, Encoded], None]  # takes a batch that has its labels

COMMIT_INTERVAL = 10 * SECOND
_PROFILED_BYTES = 1 << 21
# A log with this many records and no good one is being misread: at its end, or without waiting.
_ALL_REJECTED, _HOPELESS = 20, 20_000


class Listener(NamedTuple):
    on_batch: OnBatch
    on_progress: OnProgress | None
    on_log: Callable[[Log], None] = lambda _: None  # gets each impression log before its batches
    inspects: bool = False  # whether its batches need sightings


class Run:
    """Without a committer, it only reads: the model just counts what the listener is given."""

    def __init__(
        self,
        model: Model,
        committer: Committer | None,
        config: Config,
        leave_out: Sequence[Span],
        rejects: Rejects,
        runtime: Runtime,
        listener: Listener,
    ) -> None:
        preflight = Preflight(config.events, needs_times=bool(leave_out or not config.events.label))
        self._preflight, self.warn, self.warnings = preflight, preflight.warn, preflight.warnings
        self.damaged: list[str] = []
        self._misread: list[str] = []
        self._model, self._committer = model, committer
        self._config, self._leave_out = config, leave_out
        self._rejects, self._runtime = rejects, runtime
        self._listener = listener
        state, seen = model.state, model.ids["seen"]
        self._counters, self._join = state.counters, state.settings.join
        self._before = state.counters.model_copy()
        self._taken = Taken(Marks(model.files), state.replayed_offsets)
        self._reader = LogReader(state.settings)
        # The logs are complete, so their clicks need not outlive this run.
        self._joiner = Joiner(self._join, seen, IdLog(), model.delays)
        self._coverage = Coverage(state.backfill, seen, self._join.remembered_ids)
        self._labels = LabelCheck(self._counters, joined=not config.events.label)
        self._size_done = self._size_in_all = self._clicks_rejected = 0
        self._is_profiled = False

    def learn(self, logs: Sequence[Log], click_logs: Sequence[Log]) -> None:
        before = self._before
        if self._model.state.topics:
            self.warn("This model also learns from Kafka. Only ids keep logs from repeating that.")
        self._size_in_all = sum(log.size for log in (*logs, *click_logs))
        for log in (*logs[:1], *click_logs[:1]):
            self.warn(*log.warnings)
        try:
            for log in click_logs:
                self._read_clicks(log)
        except DamagedFileError as error:
            raise InputError(f"{error} Nothing was learned, as labels need every click.") from None
        self._report_misread(is_fatal=not len(self._joiner.clicks))
        for log in logs:
            try:
                self._learn_log(log)
            except DamagedFileError as error:
                self.damaged.append(f"{error} Replay a whole copy to add the rest.")
        if self._committer and self._runtime.stopping and not self._may_commit():
            raise StoppedError("Stopped before there was more to save. Run it again to resume.")
        counters = self._counters
        rejected = counters.rejected_impressions - before.rejected_impressions
        self._report_misread(is_fatal=len(self._misread) == len(logs))
        if not counters.learned and counters.impressions == rejected:
            raise InputError(" ".join([self._why_no_impressions(rejected), *self.damaged]))
        self._check_labels(finished=True)
        if self._committer:
            self._committer.commit()
        if not self._runtime.stopping:
            self.warn(self._labels.clickless_stretch())
            self.warn(self._coverage.uncovered(self._join.window, self._model.delays))
        if not self._is_profiled and not self._model.state.fields:
            self.warn(NO_FIELDS)
        if self._committer and not 0 < counters.positives < counters.learned:
            self.warn("The model is not served until it has learned both labels.")

    def _why_no_impressions(self, rejected: int) -> str:
        events, why = self._config.events, "the logs, or that range of Kafka, hold none"
        if rejected:
            why = f"the last was {self._rejects.latest}"
        elif events.type:
            why += (
                f" with {events.type} = {events.impression_type[0]!r}; see events.impression_type"
            )
        return f"There is no impression to learn: {why}."

    def close(self) -> None:
        self._reader.close()

    def _read_clicks(self, log: Log) -> None:
        """Labels need every click, but only those that no earlier replay read are counted."""
        counters = self._counters
        for _, encoded, is_new, rejected in self._read(log, from_start=True):
            rows = encoded.examples.rows
            self._coverage.clicks_end.add(rows["ts"])
            new, known = rows[is_new[rows["record"]]], rows[~is_new[rows["record"]]]
            counters.clicks += len(new) + rejected
            counters.unmatched += len(new)
            counters.rejected_clicks += rejected
            self._clicks_rejected += rejected
            self._joiner.add_clicks(known, timeless(known), known=True)
            self._model.count(self._joiner.add_clicks(new, timeless(new)), "unmatched")

    def _learn_log(self, log: Log) -> None:
        model, counters = self._model, self._counters
        self._listener.on_log(log)
        for piece, encoded, _, rejected in self._read(log, from_start=False):
            rows = encoded.examples.rows
            if log.is_edited:
                self._refuse_unless_remembered(log, rows)
            if not self._is_profiled and len(rows) >= ENOUGH_ROWS:
                self._point_out_suspects(log, piece)
            counters.impressions += len(rows) + rejected
            counters.rejected_impressions += rejected
            self._coverage.add_impressions(rows)
            model.count(self._joiner.join(rows, timeless(rows), timeless(rows)), "unmatched")
            if self._leave_out and len(rows) and (rows["ts"] == NO_TIME).all():
                raise InputError(f"--leave-out needs times, and none is read from {log.name}.")
            model.leave_out(rows, self._leave_out)
            model.note_fields(encoded.census, len(rows))
            self._listener.on_batch(piece, encoded)
            self._labels.add(rows)

    def _refuse_unless_remembered(self, log: Log, rows: Records) -> None:
        if (rows["id"] == NO_ID).any() or self._model.ids["seen"].span[0]:
            raise InputError(
                f"{log.name} starts like a file that this model has learned, but differs or is read "
                "with other [table] settings, and its ids cannot tell which rows are new. Replay a "
                "file of just the new or mended rows, or replay everything into a new --model."
            )

    def _point_out_suspects(self, log: Log, piece: Piece) -> None:
        self._is_profiled = True
        head = piece.raw.head(max(int(piece.raw.starts.searchsorted(_PROFILED_BYTES)), ENOUGH_ROWS))
        sample = next(self._reader.encoder(log.shape).encode_all(head, inspect=True))
        rows = sample.examples.rows
        labels = self._joiner.preview(rows, timeless(rows), timeless(rows))
        if np.count_nonzero(labels != UNLABELLED) >= ENOUGH_ROWS:
            # Only `check` tells of constants: a log's first rows often share a day or an hour.
            suspects = find_suspects(profile_fields([sample], labels))
            untold = ("constant",) if self._committer else ("constant", "no item fields")
            self.warn(*(suspect.message for suspect in suspects if suspect.kind not in untold))

    def _read(
        self, log: Log, *, from_start: bool
    ) -> Iterator[tuple[Piece, Encoded, NDArray[np.bool_], int]]:
        """Each batch, which of its records are new, and how many of those were rejected.

        What is taken moves, and commits happen, only between pieces.
        """
        if self._runtime.stopping:
            return
        good, bad, inspect = 0, 0, self._listener.inspects and not from_start
        pieces = log.pieces(self._taken, from_start=from_start)
        for piece, batches in self._reader.read(pieces, log.shape, inspect=inspect):
            if not good:
                self._preflight.check_times(log, piece.raw, batches[0].examples.rows)
            for encoded in batches:
                rejected = self._set_aside(log, piece, encoded)
                good, bad = good + len(encoded.examples.rows), bad + rejected
                is_new = piece.is_new[encoded.first :][: len(encoded.problems)]
                yield piece, encoded, is_new, rejected
            # A log that is being misread is not taken, so that a better config can read it again.
            if piece.is_new.any() and (good or bad < _ALL_REJECTED):
                piece.finish(batches[0].problems[0] <= 0)
                self._model.has_changed = True
            if self._listener.on_progress:
                done = self._size_done + log.size * min(piece.progress, 1)
                self._listener.on_progress(done / max(self._size_in_all, 1), self._labels.examples)
            if good:
                self._commit_if_due()
            if self._runtime.stopping or (bad >= _HOPELESS and not good):
                break
        self._size_done += log.size
        if bad >= _ALL_REJECTED and not good:
            misread = (
                f"Every record of {log.name} is rejected, as at {self._rejects.latest}. "
                "`stream-ctr check` shows how a log is read."
            )
            if bad >= _HOPELESS:
                raise InputError(misread)
            self._misread.append(misread)

    def _report_misread(self, *, is_fatal: bool) -> None:
        """One bad log among good ones does not stop them."""
        misread, self._misread = self._misread, []
        if misread and is_fatal:
            raise InputError(misread[0])
        self.warn(*misread)

    def _set_aside(self, log: Log, piece: Piece, encoded: Encoded) -> int:
        if encoded.problems.max() <= BLANK:
            return 0
        rejects = list(find_rejects(log, piece, encoded, self._reader.encoder(log.shape)))
        for reject in rejects:
            self._rejects.add(reject)
        return len(rejects)

    def _may_commit(self) -> bool:
        """Before the end of the logs."""
        return self._labels.is_settled if self._config.guard.enabled else self._labels.examples > 0

    def _commit_if_due(self) -> None:
        if self._committer and self._committer.is_due(busy=True, interval=COMMIT_INTERVAL):
            self._check_labels(finished=False)
            if self._may_commit():
                self._committer.commit()

    def _clicks_between(self, start: int, end: int) -> int:
        times = self._joiner.clicks.read(*self._joiner.clicks.span)["ts"]
        return int(np.count_nonzero((start <= times) & (times <= end)))

    def _check_labels(self, *, finished: bool) -> None:
        if not self._config.guard.enabled:
            return
        reused = self._counters.reused_ids - self._before.reused_ids
        shown = self._counters.impressions - self._before.impressions
        refuse_shared_ids(reused, shown, labelled=bool(self._config.events.label))
        labels, problem = self._labels, self._labels.problem(self._clicks_between)
        if self._committer:
            problem = problem or misplaced_inputs(self._model.state)
        clicks = len(self._joiner.clicks) + self._clicks_rejected
        # Clicks that all match are no sign of a fault in a new model, which is not served anyway.
        is_all_new = self._counters.positives == self._counters.predicted and clicks
        if finished and labels.has_one_label(clicks) and not is_all_new:
            problem = (
                f"All {labels.examples:,} rows have the same label, {min(labels.positives, 1)}."
            )
            if not (labels.positives or self._config.events.label):
                why = why_no_clicks(clicks, self._clicks_rejected, self._rejects)
                if delay := percentile(self._model.delays, 0.5) if self._counters.late else None:
                    why += f" The usual delay is {describe_duration(delay)}."
                problem = f"No click matches any of the {labels.examples:,} impressions. {why}"
        if problem:
            raise InputError(
                f"{problem} They were kept out of the model. To learn them as they are, use --no-guard."
            )
