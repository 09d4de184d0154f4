"""The kinds of flag and argument, so that each kind is checked and worded alike everywhere."""

from typing import Any

import typer

from stream_ctr.errors import ConfigError


def variable_of(flag: str) -> str:
    return f"STREAM_CTR_{flag.upper().replace('-', '_')}"


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def option(metavar: str, text: str, *names: str, section: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=section, **more)


def switch(name: str, text: str, section: str | None = None) -> Any:
    return option("", text, f"--{name}", section=section)


def setting(name: str, metavar: str, text: str, section: str | None = None, **more: Any) -> Any:
    """A flag that a deployment may give as a variable."""
    return option(metavar, text, f"--{name}", section=section, envvar=variable_of(name), **more)


def number(text: str, least: float, most: float = 10**15, *names: str, metavar: str = "N") -> Any:
    return option(metavar, text, *names, callback=within(least, most))


def within(least: float, most: float) -> Any:
    """Typer's own ranges let NaN through."""

    def check(flag: typer.CallbackParam, value: float | None) -> float | None:
        if value is not None and not least <= value <= most:
            raise ConfigError(
                f"{flag.opts[0]} should be from {least:,} to {most:,}, not {value:,}."
            )
        return value

    return check


def duration(flag: str, text: str, otherwise: str = "") -> int:
    from stream_ctr.config import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise ConfigError(f"{flag} (given {text!r}) {error}{otherwise}.") from None


def listed(given: list[str] | None) -> list[str]:
    """The names in a flag that may be repeated, or hold commas."""
    return [name.strip() for part in given or () for name in part.split(",") if name.strip()]
