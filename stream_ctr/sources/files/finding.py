"""Finds the log files that arguments name."""

import glob
import logging
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from stream_ctr.errors import ConfigError

logger = logging.getLogger(__name__)

_NOT_LOGS = (".crc", ".db", ".db-journal", ".md", ".rejects.jsonl", ".toml")
_HIDDEN = (".", "_")  # Hadoop and Spark name their markers so


def find_logs(arguments: Iterable[str], exclude: Collection[Path] = ()) -> list[Path]:
    """Files in the order given. Within a folder or glob they go by name, and 9 before 10.

    `exclude` keeps files with another role out of folders and globs.
    """
    excluded = {path.resolve() for path in exclude}
    found: dict[Path, Path] = {}
    for argument in arguments:
        given = Path(argument).expanduser()
        if given.is_file():
            files = [given]
        elif given.exists() and not given.is_dir():
            raise ConfigError(
                f"{argument} is a pipe or device. Save it to a file, compressed or not."
            )
        else:
            matches = [given] if given.is_dir() else _glob(given)
            files = [file for match in matches for file in _walk(match)]
            files = sorted((file for file in files if file.resolve() not in excluded), key=_natural)
        if not files:
            raise ConfigError(f"No log file is at {argument}. Give a file, a folder or a glob.")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _glob(pattern: Path) -> list[Path]:
    matches = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return [
        match
        for match in matches
        if not match.name.startswith(_HIDDEN) or pattern.name.startswith(_HIDDEN)
    ]


def _walk(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in path.iterdir():
            if not child.name.startswith(_HIDDEN):
                yield from _walk(child)
    elif path.name.endswith(_NOT_LOGS):
        logger.info("Passing over %s, which is not a log.", path)
    elif path.is_file():
        yield path


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
