from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from stream_ctr.cli import options
from stream_ctr.cli.output import print_report
from stream_ctr.cli.progress import progress_bar
from stream_ctr.errors import ConfigError, InputError, StoppedError


def replay(
    logs: options.Logs = None,
    clicks: options.Clicks = None,
    label: options.Label = None,
    weight: options.Weight = None,
    item: options.Item = None,
    ignore: options.Ignore = None,
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each example's probability before it is learned."),
    ] = None,
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    window: options.Window = None,
    kafka: options.Kafka = None,
    impressions_topic: options.ImpressionsTopic = None,
    clicks_topic: options.ClicksTopic = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="With no LOG: replay Kafka from here."),
    ] = None,
    end: Annotated[
        str | None,
        typer.Option("--to", metavar="TIME", help="With no LOG: replay Kafka up to here."),
    ] = None,
    leave_out: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TIME/TIME", help="Skip impressions with a ts in this span. Repeatable."
        ),
    ] = None,
    rejects: options.RejectsFile = None,
    no_guard: options.NoGuard = False,
    as_json: options.Json = False,
) -> None:
    """Learn from JSON Lines, CSV, TSV or Parquet logs, or a range of Kafka. Nothing is learned twice."""
    from stream_ctr.cli.signals import stoppable_runtime

    runtime = stoppable_runtime()
    from stream_ctr.config import load_config, parse_span, parse_time

    overrides = {
        "store": store,
        "model": model,
        "rejects": rejects,
        "events.weight": weight,
        "join.window": window,
        "guard.enabled": False if no_guard else None,
        **options.column_settings(label, item, ignore),
        **options.kafka_settings(kafka, impressions_topic, clicks_topic),
    }
    settings = load_config(config, overrides)
    if bool(logs) == bool(start or end):
        raise ConfigError("Give either log files, or a range of Kafka with --from, --to or both.")
    options.check_labels_given(settings, logs, clicks)
    kafka_range = (
        None if logs else (parse_time(start) if start else 0, parse_time(end) if end else None)
    )
    spans = [parse_span(text) for text in leave_out or ()]
    from stream_ctr.backfill.replay import replay

    with ExitStack() as stack:
        show = stack.enter_context(progress_bar())
        report = replay(
            settings,
            logs or (),
            clicks or (),
            kafka_range=kafka_range,
            leave_out=spans,
            outputs=[predictions] if predictions else [],
            on_learned=stack.enter_context(_predictions_file(predictions)) if predictions else None,
            on_progress=lambda share, learned: show(share, f"{learned:,} learned"),
            runtime=runtime,
        )
    print_report(report, as_json=as_json)
    if runtime.stopping:
        raise StoppedError("Stopped. Run the same command to resume.")
    if report["damaged_files"]:
        raise InputError(" ".join(report["damaged_files"]))


@contextmanager
def _predictions_file(path: Path) -> Iterator[Callable[[Any, Any], None]]:
    if path.is_file():
        with path.open("rb") as old:
            if old.read(4096).translate(None, b"0123456789.e-\r\n"):
                raise ConfigError(
                    f"--predictions would overwrite {path}, which holds something else."
                )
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
