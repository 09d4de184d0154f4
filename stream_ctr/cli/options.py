"""Flags that several commands share. A flag beats its variable, which beats the config file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_ctr.cli.output import set_log_format
from stream_ctr.errors import ConfigError

if TYPE_CHECKING:
    from stream_ctr.config import Config


def setting(name: str, metavar: str, text: str, **more: Any) -> Any:
    variable = f"STREAM_CTR_{name.upper().replace('-', '_')}"
    return typer.Option(
        f"--{name}", metavar=metavar, envvar=variable, help=text, show_default=False, **more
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
LogFormat = Annotated[
    str | None,
    setting(
        "log-format",
        "text|json",
        "How to write logs and errors. Default: text.",
        callback=set_log_format,
        is_eager=True,
    ),
]

Logs = Annotated[
    list[str] | None,
    typer.Argument(metavar="LOG...", help="Files, folders or globs.", show_default=False),
]
Clicks = Annotated[
    list[str] | None, typer.Option(metavar="LOG", help="Click logs. Repeat it, or quote a glob.")
]
Label = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The label, in rows that are already joined.")
]
Weight = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="With --label: how many examples each row stands for."),
]
Item = Annotated[
    list[str] | None, typer.Option(metavar="COL,COL", help="The columns that describe the item.")
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COL,COL", help="Columns to leave out.")]


def column_settings(
    label: str | None, item: list[str] | None, ignore: list[str] | None
) -> dict[str, Any]:
    def names(given: list[str] | None) -> list[str] | None:
        return [
            name.strip() for part in given or () for name in part.split(",") if name.strip()
        ] or None

    return {"events.label": label, "events.item": names(item), "events.ignore": names(ignore)}


def kafka_settings(
    servers: str | None, impressions: str | None, clicks: str | None
) -> dict[str, Any]:
    return {
        "kafka.servers": servers,
        "kafka.impressions_topic": impressions,
        "kafka.clicks_topic": clicks,
    }


def check_labels_given(config: "Config", logs: list[str] | None, clicks: list[str] | None) -> None:
    events = config.events
    if events.label and (clicks or not logs):
        raise ConfigError("--label is for files of rows that are already joined, with no --clicks.")
    if logs and not (clicks or events.label or events.type):
        raise ConfigError("Say where the labels are: --clicks LOG, or --label COLUMN.")
    if clicks and not logs:
        raise ConfigError("--clicks needs the impression logs too.")


def check_new_config(path: Path | None) -> None:
    """Before the work that it is to hold."""
    if path and path.exists():
        raise ConfigError(f"{path} exists. Choose another name for --write-config.")
    if path and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ConfigError(
            f"--write-config cannot make a file in {path.parent}: there is no folder there to write in."
        )


def was_typed(context: typer.Context, flag: str) -> bool:
    """Whether a value is from the command line, as opposed to a STREAM_CTR_* variable."""
    source = context.get_parameter_source(flag)
    return source is not None and source.name == "COMMANDLINE"
