"""Reads settings from a file, from variables and from flags, and words what is wrong with them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stream_ctr.config.kafka import KafkaSettings, variable_of
from stream_ctr.config.section import suggest
from stream_ctr.config.settings import Config
from stream_ctr.errors import ConfigError

# Kafka's other settings have flags, which bring their own variables.
_KAFKA_VARIABLES = {
    variable_of(name): name
    for name in KafkaSettings.model_fields
    if name.startswith(("tls", "sasl", "client"))
}
_KAFKA_SPELLINGS = {f"kafka.{name}": variable for variable, name in _KAFKA_VARIABLES.items()}
# Not every unknown name is a slip: Kubernetes makes STREAM_CTR_KAFKA_PORT and more for a service.
_MEANT_FOR_SECURITY = tuple(map(variable_of, ("tls", "ssl", "sasl", "security", "user", "pass")))


def load_config(
    path: Path | None, overrides: Mapping[str, object], spellings: Mapping[str, str] | None = None
) -> Config:
    """Read a TOML file, and lay over it Kafka's variables and the dotted `overrides` not None.

    `spellings` has the flag or variable that each override came from, for errors to name.
    """
    document = _read(path) if path else {}
    _lay_kafka_variables(document, os.environ)
    for name, value in overrides.items():
        if value is not None:
            section, _, key = name.rpartition(".")
            (document.setdefault(section, {}) if section else document)[key] = value
    return validate(document, "", {**_KAFKA_SPELLINGS, **(spellings or {})})


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(
            f"Cannot read the config {path}: {error.strerror}. Check --config."
        ) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}.") from None
    validate(document, f"In {path}: ", {})
    return document


def _lay_kafka_variables(document: dict[str, Any], environment: Mapping[str, str]) -> None:
    given: dict[str, str] = {}
    for variable, value in environment.items():
        if variable in _KAFKA_VARIABLES:
            given |= {_KAFKA_VARIABLES[variable]: value} if value else {}
        elif variable.startswith(_MEANT_FOR_SECURITY):
            raise ConfigError(f"{variable} is no setting. {suggest(variable, [*_KAFKA_VARIABLES])}")
    # A secret and its file are one setting, so either variable beats both in the config.
    beaten = {name.removesuffix("_file") for name in given}
    kept = document.get("kafka", {}).items()
    document["kafka"] = {k: v for k, v in kept if k.removesuffix("_file") not in beaten} | given


def validate(document: dict[str, Any], origin: str, spellings: Mapping[str, str]) -> Config:
    """An error starts with `origin`, and calls each setting by its spelling if it has one."""
    try:
        return Config.model_validate(document)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = ".".join(str(part) for part in problem["loc"] if part != "[key]")
            # Only plain values are repeated back: a table or a store's URL may hold a password.
            is_secret = name == "store" or "password" in name
            shown = not is_secret and isinstance(problem["input"], str | int | float)
            value = f" (given {problem['input']!r})" if shown else ""
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            problems.append(f"{spellings.get(name, name) or 'the top level'}{value} {message}")
        text = "; ".join(problems)
        raise ConfigError(f"{origin}{text}{'' if text.endswith(('.', '?')) else '.'}") from None
