"""Gives a command the shared flags that it names."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

from stream_ctr.cli.flags import Flags

_EVERYWHERE = ("config", "as_json", "log_format")
Command = Callable[..., None]
_BY_NAME = inspect.Parameter.KEYWORD_ONLY


def takes(*names: str, without: str = "") -> Callable[[Command], Command]:
    """Shows Typer these fields of `Flags` in place of the command's first parameter.

    A command that gives one of them a meaning of its own declares it, and has it in both places.
    """
    shared = inspect.signature(Flags).parameters
    wanted = [each for name, each in shared.items() if name in {*names, *_EVERYWHERE} - {without}]

    def decorate(command: Command) -> Command:
        _, *own = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def run(typer_context: typer.Context, **given: Any) -> None:
            flags = {name: value for name, value in given.items() if name in shared}
            typed = frozenset(name for name in flags if _was_typed(typer_context, name))
            command(Flags(**flags, typed=typed), **{each.name: given[each.name] for each in own})

        context = inspect.Parameter("typer_context", _BY_NAME, annotation=typer.Context)
        parameters = [each.replace(kind=_BY_NAME) for each in (context, *own, *wanted)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _was_typed(context: typer.Context, flag: str) -> bool:
    source = context.get_parameter_source(flag)
    return source is not None and source.name == "COMMANDLINE"
