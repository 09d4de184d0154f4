"""Writes the settings that a study chose as a config."""

from collections.abc import Sequence
from typing import Any

import tomli_w

from stream_ctr.config import Config

_CARRIED = {"events", "table", "join", "features", "learner"}


def model_document(config: Config) -> dict[str, Any]:
    """What decides a model and how its logs are read. Addresses are left out: they hold secrets."""
    return config.model_dump(mode="json", include=_CARRIED, exclude_defaults=True)


def config_text(document: dict[str, Any], notes: Sequence[str]) -> str:
    """Names from the logs go in notes as their `repr`, which cannot end a line."""
    body = tomli_w.dumps({name: section for name, section in document.items() if section})
    return "".join(f"# {note}\n" for note in notes) + "\n" + body
