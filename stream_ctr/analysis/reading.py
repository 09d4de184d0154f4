"""Reads logs exactly as a replay does, for a study that leaves every store alone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from stream_ctr.backfill.file_log import open_files
from stream_ctr.backfill.logs import Log, Piece
from stream_ctr.backfill.run import Listener, OnBatch, OnProgress, Run
from stream_ctr.config import DEFAULT_STORE, Config, ModelSettings
from stream_ctr.errors import ConfigError, InputError
from stream_ctr.features.encoder import Encoded
from stream_ctr.store.state import State
from stream_ctr.training.alerts import many_late_clicks
from stream_ctr.training.model import Model
from stream_ctr.training.rejects import Rejects, rejects_file, rejects_path
from stream_ctr.training.runtime import Runtime

Show = Callable[[float, str], None]  # the share of a study that is done, and what is going on


class Logs(NamedTuple):
    """The files, and the config that says how to read them."""

    config: Config
    impressions: Sequence[str]
    clicks: Sequence[str]
    on_progress: OnProgress | None = None

    def changed(self, **settings: Any) -> "Logs":
        return self._replace(config=self.config.model_copy(update=settings))

    def again(self) -> "Logs":
        """For a further reading, which must not write the rejects a second time."""
        return self.changed(rejects=None)


@contextmanager
def saying_things_once() -> Iterator[None]:
    """Each reading of the same logs would repeat their warnings."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    handlers = logging.getLogger().handlers[:1]
    for handler in handlers:
        handler.addFilter(is_new)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_new)


def read_labelled(
    logs: Logs,
    settings: ModelSettings,
    on_batch: OnBatch,
    *,
    inspect: bool = False,
    has_enough: Callable[[], bool] = lambda: False,
    on_log: Callable[[Log], None] = lambda _: None,
) -> dict[str, Any]:
    """Hand over each batch once it is joined. Duplicates stay in it, without a label.

    `on_log` gets each impression log before its batches.

    Returns what was read: the counts of `examples`, `positives`, `duplicates` and `rejected`, and
    the `warnings`.
    """
    config, runtime = logs.config, Runtime()
    if config.events.weight:
        raise ConfigError(
            f"This command counts every row once, so it cannot honour events.weight = "
            f"{config.events.weight!r}. Give it a log that is not weighted. Or, for figures of "
            "the rows as they are, take that setting out and --ignore the column."
        )
    model = Model(State(model="", lineage="", settings=settings))
    outputs = [rejects_path(config, config.store or DEFAULT_STORE)]
    files = open_files(config, logs.impressions, logs.clicks, outputs)

    def take(piece: Piece, encoded: Encoded) -> None:
        model.count_labels(encoded.examples.rows)
        on_batch(piece, encoded)
        runtime.stopping = has_enough()

    # The logs are the user's, and a study loses nothing of them: no file is made unless asked for.
    rejects = rejects_file(config.rejects) if config.rejects else Rejects("the count", list.clear)
    listener = Listener(take, logs.on_progress, on_log, inspect)
    run = Run(model, None, config, (), rejects, runtime, listener)
    with closing(rejects), closing(run):
        run.learn(*files)
        run.warn(many_late_clicks(model))
    if run.damaged:
        raise InputError(" ".join(run.damaged))
    counters = model.state.counters
    return {
        "examples": counters.learned,
        "positives": counters.positives,
        "duplicates": counters.duplicates,
        "rejected": counters.rejected_impressions + counters.rejected_clicks,
        "warnings": run.warnings,
    }
