"""Flags that several commands share. A flag beats its variable, which beats the config file."""

from pathlib import Path
from typing import Annotated, Any

import typer


def setting(name: str, metavar: str, text: str) -> Any:
    variable = f"STREAM_CTR_{name.upper().replace('-', '_')}"
    return typer.Option(
        f"--{name}", metavar=metavar, envvar=variable, help=text, show_default=False
    )


Store = Annotated[
    str | None, setting("store", "URL|PATH", "A Redis URL or a file. Default: stream-ctr.db.")
]
Model = Annotated[str | None, setting("model", "NAME", "Which of the store's models.")]
ConfigFile = Annotated[Path | None, setting("config", "FILE.toml", "A file of settings.")]
Window = Annotated[
    str | None,
    setting("window", "TIME", "How long after an impression a click counts. Default: 10m."),
]
Kafka = Annotated[str | None, setting("kafka", "HOST:PORT", "Kafka's bootstrap servers.")]
ImpressionsTopic = Annotated[
    str | None, setting("impressions-topic", "NAME", "Default: impressions.")
]
ClicksTopic = Annotated[str | None, setting("clicks-topic", "NAME", "Default: clicks.")]
RejectsFile = Annotated[
    str | None, setting("rejects", "FILE", "Where bad events go. Default: a .rejects.jsonl file.")
]
NoGuard = Annotated[
    bool, typer.Option("--no-guard", help="Learn even from labels that look like a broken feed.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
