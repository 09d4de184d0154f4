"""The flags that commands share, each declared once, and the settings that they make.

A command names the ones that it `takes`, and gets them as one `Flags`. A flag beats its variable,
which beats the config file.
"""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from stream_ctr.cli.declare import argument, listed, number, option, setting, switch, variable_of
from stream_ctr.cli.files import OutputFile
from stream_ctr.cli.output import print_result, set_log_format
from stream_ctr.errors import ConfigError, ModelNotFoundError

if TYPE_CHECKING:
    from stream_ctr.config import Config
    from stream_ctr.store.base import Store

logger = logging.getLogger(__name__)

COLUMNS = ("clicks", "label", "item", "ignore")
LABELLED_LOGS = (*COLUMNS, "window", "no_guard")
TOPICS = ("kafka", "impressions_topic", "clicks_topic")
MODEL = ("store", "model")

_EVENTS, _KAFKA, _STORE, _GENERAL = "Events", "Kafka", "Store", "General"

_LOGS = argument("LOG...", "Impression logs: files, folders or globs.")
Logs = Annotated[list[str], _LOGS]
OptionalLogs = Annotated[list[str] | None, _LOGS]
ROWS = number("Use only the first N rows of the logs.", 1)
Rows = Annotated[int | None, ROWS]
Seed = Annotated[int, number("The same seed gives the same result.", 0)]
Partitions = Annotated[int, number("Partitions of each topic that is created.", 1, 10_000)]
Outcome = Annotated[
    str | None, option("NAME", "Which of a model's several outcomes. Default: the first.")
]
LeaveOut = Annotated[
    list[str] | None,
    option("TIME/TIME", "Do not learn impressions with a ts in this span. Repeatable."),
]
WriteConfig = Annotated[Path | None, option("FILE.toml", "Write the result as a config.")]
Overwrite = Annotated[bool, switch("overwrite", "Replace an output file that exists.")]
PARTITIONS = 6


def _key(name: str, read: Callable[[Any], object] = lambda value: value) -> Any:
    """For a flag that stands for this key of the config."""
    return field(default=None, metadata={"key": name, "read": read})


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _names(given: list[str] | None) -> list[str] | None:
    return listed(given) or None


def _turned_off(given: bool | None) -> bool | None:
    return False if given else None


@dataclass(frozen=True)
class Flags:
    """Those that a command does not take keep these defaults."""

    clicks: Annotated[
        list[str] | None, option("LOG", "Click logs. Repeat it, or quote a glob.", section=_EVENTS)
    ] = None
    label: Annotated[
        str | None, option("COLUMN", "The label, in rows that are already joined.", section=_EVENTS)
    ] = _key("events.label")
    weight: Annotated[
        str | None,
        option("COLUMN", "With --label: how many examples each row stands for.", section=_EVENTS),
    ] = _key("events.weight")
    item: Annotated[
        list[str] | None, option("COL,COL", "The columns that describe the item.", section=_EVENTS)
    ] = _key("events.item", _names)
    ignore: Annotated[
        list[str] | None, option("COL,COL", "Columns to leave out.", section=_EVENTS)
    ] = _key("events.ignore", _names)
    window: Annotated[
        str | None,
        setting(
            "window",
            "DURATION",
            "How long after an impression a click counts. Default: 10m.",
            _EVENTS,
        ),
    ] = _key("join.window")
    grace: Annotated[
        str | None,
        setting(
            "grace", "DURATION", "How long events may take to reach Kafka. Default: 30s.", _EVENTS
        ),
    ] = _key("join.grace")
    no_guard: Annotated[
        bool | None, switch("no-guard", "Accept labels that look like a broken feed.", _EVENTS)
    ] = _key("guard.enabled", _turned_off)
    hold_limit: Annotated[
        str | None,
        setting(
            "hold-limit", "DURATION", "With --until-caught-up: fail once held this long.", _EVENTS
        ),
    ] = _key("guard.hold_limit")
    rejects: Annotated[
        str | None,
        setting("rejects", "FILE", "Where bad events go. Default: a .rejects.jsonl file.", _EVENTS),
    ] = _key("rejects")

    kafka: Annotated[
        str | None, setting("kafka", "HOST:PORT", "Kafka's bootstrap servers.", _KAFKA)
    ] = _key("kafka.servers")
    impressions_topic: Annotated[
        str | None, setting("impressions-topic", "NAME", "Default: impressions.", _KAFKA)
    ] = _key("kafka.impressions_topic")
    clicks_topic: Annotated[
        str | None, setting("clicks-topic", "NAME", "Default: clicks.", _KAFKA)
    ] = _key("kafka.clicks_topic")
    examples_topic: Annotated[
        str | None,
        setting("examples-topic", "NAME", "Where `join` workers publish for the trainer.", _KAFKA),
    ] = _key("kafka.examples_topic")
    dead_letter_topic: Annotated[
        str | None,
        setting("dead-letter-topic", "NAME", "For bad events, in place of a file.", _KAFKA),
    ] = _key("kafka.dead_letter_topic")

    store: Annotated[
        str | None,
        setting(
            "store",
            "URL|PATH",
            "A Redis URL or a file. Default: stream-ctr.db, except to train live.",
            _STORE,
        ),
    ] = _key("store")
    model: Annotated[
        str | None,
        setting(
            "model", "NAME", "Which model. Default: the served one, or to learn, `default`.", _STORE
        ),
    ] = _key("model")

    config: Annotated[
        Path | None, setting("config", "FILE.toml", "A file of settings.", _GENERAL)
    ] = None
    as_json: Annotated[bool, switch("json", "Print the result as one JSON object.", _GENERAL)] = (
        False
    )
    log_format: Annotated[
        str | None,
        setting(
            "log-format",
            "text|json",
            "How to write logs and errors. Default: text.",
            _GENERAL,
            callback=set_log_format,
            is_eager=True,
        ),
    ] = None

    typed: frozenset[str] = frozenset()  # on the command line, as opposed to set by a variable

    @functools.cached_property
    def settings(self) -> "Config":
        from stream_ctr.config import load_config

        overrides, spellings = {}, {}
        for name, declared in self.__dataclass_fields__.items():
            if key := declared.metadata.get("key"):
                overrides[key] = declared.metadata["read"](getattr(self, name))
                is_typed = name in self.typed
                spellings[key] = _flag(name) if is_typed else variable_of(name)
        return load_config(self.config, overrides, spellings)

    def settings_for(self, logs: list[str] | None) -> "Config":
        """For a command that reads these logs, or else Kafka. One config can serve both."""
        settings = self.settings
        if logs:
            self.warn_unused(TOPICS, "with log files")
        elif settings.events.label:
            events = settings.events.model_copy(update={"label": None, "weight": None})
            return settings.model_copy(update={"events": events})
        return settings

    def store_address(self, *, may_be_new: bool = False) -> str:
        from stream_ctr.config import DEFAULT_STORE

        address = self.settings.store or DEFAULT_STORE
        if not may_be_new and is_absent(address):
            raise ModelNotFoundError(
                f"{address} has no model: there is no such file. Check the path, or train one with "
                "`stream-ctr replay` or `stream-ctr train`."
            )
        return address

    def open_store(self, *, may_be_new: bool = False) -> "Store":
        from stream_ctr.store import open_store

        return open_store(self.store_address(may_be_new=may_be_new))

    def check_labels(self, logs: list[str] | None) -> None:
        events = self.settings.events
        if (events.label and self.clicks) or (self.label and not logs):
            name = "--label" if self.label else "The config's events.label"
            raise ConfigError(
                f"{name} is for files of rows that are already joined, with no --clicks."
            )
        if logs and not (self.clicks or events.label or events.type):
            raise ConfigError("Say where the labels are: --clicks LOG, or --label COLUMN.")
        if self.clicks and not logs:
            raise ConfigError("--clicks needs the impression logs too.")

    def warn_unused(self, names: Iterable[str], when: str) -> None:
        """Of flags alone: variables are set for all commands at once."""
        for name in filter(self.typed.__contains__, names):
            logger.warning("%s has no effect %s.", _flag(name), when)

    def check_apart(self, path: Path, logs: Iterable[str] | None = None) -> None:
        """That a file to be written is none that the command works from, which no flag allows."""
        from stream_ctr.config import DEFAULT_STORE

        roles = dict.fromkeys((*(logs or ()), *(self.clicks or ())), "one of the logs")
        roles[self.settings.store or DEFAULT_STORE] = "the store itself"
        for other, role in roles.items():
            if os.path.realpath(path) == os.path.realpath(os.path.expanduser(other)):  # noqa: PTH111
                raise ConfigError(f"{path} is {role}. Choose another name.")

    def output(self, path: Path, overwrite: bool, logs: Iterable[str] | None = None) -> OutputFile:
        self.check_apart(path, logs)
        return OutputFile(path, overwrite)

    def print(self, result: Mapping[str, Any], lines: Iterable[str] | str) -> None:
        print_result(result, lines, as_json=self.as_json)


def is_absent(address: str) -> bool:
    """A file that is not there would pass for an empty store."""
    from stream_ctr.store import is_url, open_store

    return not (is_url(address) or Path(open_store(address).address).exists())
