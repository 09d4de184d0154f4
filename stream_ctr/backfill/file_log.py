"""Files as logs to replay."""

import logging
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from stream_ctr.backfill.logs import Piece, Taken
from stream_ctr.config import Config, EventSettings, suggest
from stream_ctr.config.inputs import ALL_OTHERS
from stream_ctr.errors import ConfigError
from stream_ctr.features.shapes import Shape, click_shape, find_column, impression_shape
from stream_ctr.sources.files.finding import find_logs
from stream_ctr.sources.files.formats import LogFile, open_log
from stream_ctr.sources.files.lines import Mark, Marks, find_mark, read_chunks

logger = logging.getLogger(__name__)


class FileLog:
    def __init__(self, file: LogFile, role: str, shape: Shape) -> None:
        self.name, self.size = str(file.path), file.path.stat().st_size
        self.shape, self.is_edited = shape, False
        self._file, self._role = file, role
        self._passing: Mark | None = None  # our latest mark, which the next replaces
        self._last_line: bytes | None = None  # if it has no newline

    @property
    def warnings(self) -> list[str]:
        return self._file.warnings

    def pieces(self, taken: Taken, *, from_start: bool) -> Iterator[Piece]:
        known, is_whole, self.is_edited = find_mark(self._file, self._role, taken.files)
        self._known = known
        if known.size and not from_start:
            how_much = "All" if is_whole else f"The first {known.lines:,} lines"
            logger.info("%s of %s: learned already.", how_much, self.name)
            if is_whole:
                return
        unit = "row" if self._file.is_table else "line"
        for chunk in read_chunks(self._file, Mark(*known[:2]) if from_start else known):
            before = chunk.before
            if chunk.unterminated:
                self._last_line = chunk.raw.record(0)
                if (before.size, chunk.after.size) == (known.size, known.size + known.cut):
                    continue
            yield Piece(
                chunk.raw,
                before.size + chunk.raw.starts[:-1] >= known.size,
                partial(_position, unit, before.lines + 1),
                partial(self._finish, taken.files, chunk.before, chunk.after, chunk.unterminated),
                chunk.stored_bytes / max(self.size, 1),
            )

    def _finish(
        self, marks: Marks, before: Mark, after: Mark, unterminated: bool, accepted: bool
    ) -> None:
        if after.size <= self._known.size:
            return
        if unterminated and not accepted:
            # Its writer may yet finish the line, so the mark stays before it.
            after = before._replace(cut=after.size - before.size)
        if self._passing and not (unterminated and accepted):  # a last cell may still grow
            marks.discard(self._passing)
        marks.add(after)
        self._passing = after

    def explain(self, record: bytes, reason: str) -> str:
        reason = self._file.explain(record) or reason
        if record == self._last_line:
            return f"{reason}; it ends the file with no newline, and may have been cut short"
        return reason


def _position(unit: str, first: int, index: int) -> dict[str, int]:
    return {unit: first + index}


def open_files(
    config: Config, logs: Sequence[str], clicks: Sequence[str], outputs: Collection[Path] = ()
) -> tuple[list[FileLog], list[FileLog]]:
    """The impression logs and the click logs that these arguments name."""
    events = config.events
    # Where a field tells the two apart, the same files may hold both.
    click_paths = find_logs(clicks or (logs if events.type and not events.label else ()), outputs)
    paths = find_logs(logs, outputs)
    if not events.type:
        others = {path.resolve() for path in click_paths}
        if not (paths := [path for path in paths if path.resolve() not in others]):
            raise ConfigError(
                "The impression logs are all click logs too. If they hold both, name the field that "
                'tells them apart: under [events] in the config, type = "event_type", for example.'
            )
    required = [events.label] if events.label else [*events.id, events.ts]
    files = [open_log(path, config.table, required, clicks=False) for path in paths]
    _check_named_columns(config, files)
    impression_logs = []
    for file in files:
        # Flat JSON is read as a table only on request, as Kafka's events are.
        is_table = file.is_table or events.label or isinstance(events.item, tuple)
        columns = file.columns if is_table else None
        impression_logs.append(FileLog(file, "impressions", impression_shape(events, columns)))

    click_logs, shared = [], {path.resolve() for path in paths}
    required = [*events.click_id, events.click_ts or events.ts]
    for path in click_paths:
        is_shared = path.resolve() in shared
        file = open_log(path, config.table, required, clicks=not is_shared)
        shape = click_shape(events, file.columns, is_second_reader=is_shared)
        click_logs.append(FileLog(file, "clicks", shape))
    return impression_logs, click_logs


def _check_named_columns(config: Config, files: list[LogFile]) -> None:
    columns = {name: holds for file in files for name, holds in (file.columns or {}).items()}
    if any(file.columns is None and file.opening for file in files) or not columns:
        return
    # Even of JSON events: to learn a sampled log without its weights would spoil the model.
    if (weight := config.events.weight) and not _has_column(weight, columns):
        raise ConfigError(
            f"No log has a column {weight!r} of weights. {suggest(weight, [*columns])}"
        )
    for name in (*_listed(config.events), *config.table.lists):
        if _has_column(name, columns) or ("." not in name and any(columns.values())):
            continue
        advice = suggest(name, list(columns))
        if all(file.is_table for file in files):
            raise ConfigError(f"No log has a column {name!r}. {advice}")
        if not config.events.items:  # a field of JSON events may yet turn up
            files[0].warnings.append(f"The first events have no field {name!r}. {advice}")


def _has_column(name: str, columns: dict[str, bool]) -> bool:
    return find_column(name, columns) in columns or bool(columns.get(name.partition(".")[0]))


def _listed(events: EventSettings) -> Iterator[str]:
    yield from events.ignore
    for side in (events.context, events.item):
        if isinstance(side, dict):
            yield from side.values()
        elif side and side != ALL_OTHERS:
            yield from [side] if isinstance(side, str) else side
