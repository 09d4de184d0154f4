import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import option
from stream_ctr.cli.figures import figure_lines
from stream_ctr.cli.files import OutputFile
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.progress import progress_bar
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError, InputError, StoppedError

_PREDICTIONS = re.compile(rb"(((0\.\d+|1\.0|\d(\.\d+)?e-\d+)\n)+[\d.e-]*)?")


@takes(*shared.LABELLED_LOGS, "weight", "rejects", *shared.TOPICS, *shared.MODEL)
def replay(
    flags: Flags,
    logs: shared.OptionalLogs = None,
    start: Annotated[
        str | None, option("TIME", "With no LOG: replay Kafka from here.", "--from")
    ] = None,
    end: Annotated[
        str | None, option("TIME", "With no LOG: replay Kafka up to here.", "--to")
    ] = None,
    leave_out: shared.LeaveOut = None,
    predictions: Annotated[
        Path | None, option("FILE", "Write each example's probability before it is learned.")
    ] = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Learn from log files, or from a range of Kafka.

    Logs are JSON Lines, CSV, TSV or Parquet, compressed or not. Nothing is learned twice.
    """
    from stream_ctr.cli.signals import stoppable_runtime

    runtime = stoppable_runtime()
    from stream_ctr.config import parse_span, parse_time

    settings = flags.settings_for(logs)
    if bool(logs) == bool(start or end):
        raise ConfigError("Give either log files, or a range of Kafka with --from, --to or both.")
    flags.check_labels(logs)
    kafka_range = (
        None if logs else (parse_time(start) if start else 0, parse_time(end) if end else None)
    )
    spans = [parse_span(text) for text in leave_out or ()]
    for written in filter(None, (predictions, settings.rejects)):
        flags.check_apart(written, logs)
    if predictions and (predictions.is_file() or predictions.is_dir() or not predictions.exists()):
        OutputFile(predictions, overwrite, _holds_predictions)  # a pipe or a device needs no check
    from stream_ctr.backfill.replay import replay

    with ExitStack() as stack:
        show = stack.enter_context(progress_bar())
        report = replay(
            settings,
            logs or (),
            flags.clicks or (),
            kafka_range=kafka_range,
            leave_out=spans,
            outputs=[predictions] if predictions else [],
            on_learned=stack.enter_context(_predictions_file(predictions)) if predictions else None,
            on_progress=lambda share, learned: show(share, f"{learned:,} learned"),
            runtime=runtime,
        )
    flags.print(report, figure_lines(report))
    if runtime.stopping:
        raise StoppedError("Stopped. Run the same command to resume.")
    if report["damaged_files"]:
        raise InputError(" ".join(report["damaged_files"]))


def _holds_predictions(start: bytes) -> bool:
    """A file of labels, ids or dates is all digits too. The last line may be cut short."""
    return _PREDICTIONS.fullmatch(start) is not None


@contextmanager
def _predictions_file(path: Path) -> Iterator[Callable[[Any, Any], None]]:
    import orjson

    # Emptied only at the first prediction: a replay with nothing new leaves the last run's.
    with path.open("ab") as file:
        is_stale = path.is_file()

        def write(probabilities: Any, _: Any) -> None:
            nonlocal is_stale
            if len(probabilities):
                if is_stale:
                    file.truncate(0)
                is_stale = False
                listed = orjson.dumps(probabilities, option=orjson.OPT_SERIALIZE_NUMPY)
                file.write(listed[1:-1].replace(b",", b"\n") + b"\n")

        yield write
