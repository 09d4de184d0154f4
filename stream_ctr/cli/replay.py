import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from stream_ctr.cli import options
from stream_ctr.cli.output import print_report
from stream_ctr.errors import ConfigError, InputError, StoppedError


def replay(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help="Files, folders or globs.")],
    clicks: Annotated[
        list[str] | None,
        typer.Option(metavar="LOG", help="Click logs. Repeat it, or quote a glob."),
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each example's probability before it is learned."),
    ] = None,
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    window: options.Window = None,
    rejects: options.RejectsFile = None,
    no_guard: options.NoGuard = False,
    as_json: options.Json = False,
) -> None:
    """Learn from logs of impressions and clicks. Nothing is learned twice."""
    if not clicks:
        raise ConfigError("Say where the labels are: --clicks LOG.")
    from stream_ctr.cli.signals import stoppable_runtime

    runtime = stoppable_runtime()
    from stream_ctr.config import load_config
    from stream_ctr.training.replay import replay

    settings = {
        "store": store,
        "model": model,
        "rejects": rejects,
        "join.window": window,
        "guard.enabled": False if no_guard else None,
    }
    with ExitStack() as stack:
        report = replay(
            load_config(config, settings),
            logs,
            clicks,
            on_learned=stack.enter_context(_predictions_file(predictions)) if predictions else None,
            on_progress=stack.enter_context(_progress_bar()) if sys.stderr.isatty() else None,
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
    with path.open("wb") as file:

        def write(probabilities: Any, _: Any) -> None:
            if len(probabilities):
                listed = orjson.dumps(probabilities, option=orjson.OPT_SERIALIZE_NUMPY)
                file.write(listed[1:-1].replace(b",", b"\n") + b"\n")

        yield write


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("Starting", total=None)

        def update(done: int, total: int, learned: int) -> None:
            progress.update(task, completed=done, total=total, description=f"{learned:,} learned")

        yield update
