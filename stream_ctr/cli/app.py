"""The `stream-ctr` command. Each subcommand imports what is slow to load only when it runs."""

import gc
import os
import sys
from typing import Annotated

import typer

from stream_ctr.cli.check import check
from stream_ctr.cli.demo import demo
from stream_ctr.cli.evaluate import evaluate
from stream_ctr.cli.explain import explain
from stream_ctr.cli.models import delete, export, import_, models, snapshot
from stream_ctr.cli.output import print_last_words, start_logging
from stream_ctr.cli.promote import promote, rollback
from stream_ctr.cli.replay import replay
from stream_ctr.cli.report import report
from stream_ctr.cli.resume import resume
from stream_ctr.cli.select import select
from stream_ctr.cli.serve import serve
from stream_ctr.cli.simulate import simulate
from stream_ctr.cli.status import status
from stream_ctr.cli.threshold import threshold
from stream_ctr.cli.topics import topics
from stream_ctr.cli.train import JOIN_HELP, train
from stream_ctr.cli.trees import trees
from stream_ctr.cli.tune import tune
from stream_ctr.cli.weights import weights
from stream_ctr.errors import ConfigError, StoppedError, StreamCtrError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(demo, check, replay, train, serve, status, resume),
    *(explain, weights, evaluate, tune, select, threshold, report, trees),
    *(models, snapshot, promote, rollback, export, import_, delete),
    *(simulate, topics),
):
    app.command(command.__name__.rstrip("_"), short_help=command.__doc__)(command)
    if command is train:
        app.command("join", help=JOIN_HELP, short_help=JOIN_HELP)(train)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stream-ctr {version('stream-ctr')}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show it and exit."),
    ] = False,
) -> None:
    """Learn click-through rates from Kafka or from logs, for ranking."""
    start_logging()


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we use no BLAS, and its idle threads spin
    gc.set_threshold(400_000)  # importing Numba makes many objects and little garbage
    try:
        app()
    except StoppedError as error:
        print_last_words(error, is_failure=False)
        sys.exit(130)
    except (StreamCtrError, OSError) as error:
        print_last_words(error)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    finally:
        gc.freeze()  # spares the interpreter a last collection of all those objects
