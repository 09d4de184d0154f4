"""The `stream-ctr` command. It loads only the subcommand that runs, which imports what is slow then."""

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from stream_ctr.cli.help import Command, write_section
from stream_ctr.cli.output import print_last_words, start_logging
from stream_ctr.errors import ConfigError, StoppedError, StreamCtrError

# By task, each command and the module of this package that holds it.
_TASKS = {
    "Try it": {"demo": "demo", "simulate": "simulate"},
    "Learn": {
        "check": "check",
        "replay": "replay",
        "topics": "topics",
        "train": "train",
        "join": "train",
    },
    "Operate": {"status": "status", "resume": "resume", "serve": "serve"},
    "Understand a model": {name: name for name in ("explain", "weights", "evaluate", "report")},
    "Improve a model": {name: name for name in ("tune", "select", "trees", "threshold")},
    "Manage models": {
        "models": "models",
        "snapshot": "models",
        "promote": "promote",
        "rollback": "promote",
        "export": "models",
        "import": "models",
        "delete": "models",
    },
}
_MODULES = {name: module for task in _TASKS.values() for name, module in task.items()}


def _function(name: str) -> Any:
    module = import_module(f"{__package__}.{_MODULES[name]}")
    return getattr(module, "import_" if name == "import" else name)


class _Commands(Mapping[str, Any]):
    """Each is imported and built only when it is asked for."""

    def __getitem__(self, name: str) -> Any:
        alone = typer.Typer(add_completion=False, rich_markup_mode=None)
        alone.command(name, cls=Command)(_function(name))
        return typer.main.get_command(alone)

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


class _Group(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _Commands()
        super().__init__(**settings)

    def format_commands(self, _: Any, formatter: Any) -> None:
        width = max(map(len, _MODULES))
        for task, names in _TASKS.items():
            rows = [(name.ljust(width), _function(name).__doc__.split("\n")[0]) for name in names]
            write_section(formatter, task, rows)


app = typer.Typer(
    cls=_Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stream-ctr {version('stream-ctr')}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Learn click-through rates from Kafka or from logs, for ranking.

    `stream-ctr COMMAND --help` lists the flags of each command, with their variables in brackets.
    """
    start_logging()


def run(arguments: list[str]) -> int:
    """Returns the exit code, having said why if it is not 0."""
    try:
        command = typer.main.get_command(app)
        with command.make_context("stream-ctr", arguments or ["--help"]) as context:
            command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as error:
        usage = getattr(error, "ctx", None)
        advice = f"See `{usage.command_path if usage else 'stream-ctr'} --help`."
        message = error.format_message()
        print_last_words(f"{message}{'' if message.endswith(('.', '?')) else '.'} {advice}")
        return 2
    except (KeyboardInterrupt, StoppedError) as error:
        print_last_words(str(error) or "Stopped.", is_failure=False)
        return 130
    except BrokenPipeError:  # whoever reads our output has had enough
        return 141
    except OSError as error:
        place = f" {error.filename}" if error.filename else " a file or the output"
        print_last_words(f"Cannot use{place}: {error.strerror}." if error.strerror else str(error))
        return 1
    except StreamCtrError as error:
        print_last_words(str(error))
        return 2 if isinstance(error, ConfigError) else 1
    return 0


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we use no BLAS, and its idle threads spin
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it would search every package for them
    gc.set_threshold(1_000_000)  # importing Numba makes many objects and little garbage
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: PTH123, SIM115 - if it was closed
    code = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # or the interpreter would try again, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # spares the interpreter a last collection of all those objects
    sys.exit(code)
