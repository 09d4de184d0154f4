"""Lays out `--help`: a command's own flags first, then the shared ones by topic."""

from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand

_OWN = "Options"


def write_section(formatter: Any, title: str, rows: list[tuple[str, str]]) -> None:
    with formatter.section(title):
        formatter.write_dl(rows)


class Command(TyperCommand):
    def collect_usage_pieces(self, _: Any) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        named = (str(each.metavar) if each.required else f"[{each.metavar}]" for each in arguments)
        return [*named, "[OPTIONS]"]

    def format_options(self, _: Any, formatter: Any) -> None:
        parameters: list[Any] = self.params
        names = list(map(_name, parameters))
        sections = defaultdict(list)
        for name, each in zip(names, parameters, strict=True):
            title = "Arguments" if isinstance(each, TyperArgument) else each.rich_help_panel or _OWN
            sections[title].append((name.ljust(max(map(len, names))), _text(each)))
        for title in sorted(sections, key=lambda title: (title != "Arguments", title != _OWN)):
            write_section(formatter, title, sections[title])


def _name(parameter: Any) -> str:
    if isinstance(parameter, TyperArgument):
        return str(parameter.metavar)
    return f"{parameter.opts[0]} {parameter.metavar or ''}".rstrip()


def _text(parameter: Any) -> str:
    text = f"{parameter.help}"
    if parameter.required and not isinstance(parameter, TyperArgument):
        text += " Required."
    elif parameter.default is not None and parameter.default is not False:
        text += f" Default: {parameter.default}."
    return f"{text} [{parameter.envvar}]" if parameter.envvar else text
