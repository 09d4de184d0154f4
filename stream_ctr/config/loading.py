"""Reads settings from a file and from flags, and words what is wrong with them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stream_ctr.config.settings import Config
from stream_ctr.errors import ConfigError


def load_config(path: Path | None, overrides: Mapping[str, object]) -> Config:
    """Read a TOML file, and lay over it those dotted `overrides` that are not None."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}.") from None
    _validate(document, f"In {path}")
    for name, value in overrides.items():
        if value is not None:
            section, _, key = name.rpartition(".")
            (document.setdefault(section, {}) if section else document)[key] = value
    return _validate(document, "In the flags or STREAM_CTR_* variables")


def _validate(document: dict[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(document)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = ".".join(str(part) for part in problem["loc"] if part != "[key]")
            # Only plain values are repeated back: a table or a store's URL may hold a password.
            shown = name != "store" and isinstance(problem["input"], str | int | float)
            value = f" (given {problem['input']!r})" if shown else ""
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            problems.append(f"{name or 'the top level'}{value} {message}")
        raise ConfigError(f"{origin}: {'; '.join(problems)}") from None
