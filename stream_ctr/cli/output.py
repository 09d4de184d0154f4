"""Results go to standard output; progress, logs and errors to standard error."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from stream_ctr.errors import ConfigError
from stream_ctr.text import printable

_LOG_FORMAT = "STREAM_CTR_LOG_FORMAT"
# Errors repeat what was typed, which may be a store's URL in the wrong place. Examples are spared.
_LOGIN = re.compile(r"((?:redis[\w+]*|unix):/+)(?!/|user:password@)\S*@|([?&]\w*password=)[^&\s]*")


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        _write(record, f"{datetime.fromtimestamp(record.created):%H:%M:%S} {level}")


def _write(record: logging.LogRecord, text_prefix: str) -> None:
    message = printable(record.getMessage())
    trace = record.exc_info and logging.Formatter().formatException(record.exc_info)
    if logs_json():
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        import json

        # ASCII, whatever the locale, and safe with the lone surrogates of undecodable paths.
        line = json.dumps(entry | ({"traceback": trace} if trace else {}))
    else:
        line = text_prefix + message + (f"\n{trace}" if trace else "")
    # Looked up each time, as a progress bar replaces it while it is on show.
    sys.stderr.write(f"{line}\n")


def logs_json() -> bool:
    return os.environ.get(_LOG_FORMAT) == "json"


def set_log_format(name: str | None) -> str | None:
    """Kept in the environment, so that worker processes inherit it."""
    if name not in (None, "text", "json"):
        raise ConfigError(f"--log-format (or {_LOG_FORMAT}) should be text or json, not {name!r}.")
    if name:
        os.environ[_LOG_FORMAT] = name
    if logs_json():
        logging.captureWarnings(True)
        sys.excepthook = lambda *error: logging.critical("Unexpected error.", exc_info=error)
    return name


def print_last_words(message: str, *, is_failure: bool = True) -> None:
    """Why the command ends."""
    level = logging.ERROR if is_failure else logging.INFO
    record = logging.LogRecord("stream_ctr", level, "", 0, _LOGIN.sub(r"\1\2", message), None, None)
    _write(record, "error: " if is_failure else "")


def start_logging() -> None:
    logging.basicConfig(handlers=[_ToStandardError()], force=True)
    logging.getLogger("stream_ctr").setLevel(logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # we report its failures ourselves, once


def print_json(document: Mapping[str, Any]) -> None:
    import orjson

    print(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY).decode())


def print_result(result: Mapping[str, Any], lines: Iterable[str] | str, *, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print(*map(printable, [lines] if isinstance(lines, str) else lines), sep="\n")


def columns(rows: Sequence[Sequence[str]], sides: str = "<") -> list[str]:
    """`sides` has a < or a > for each of the first columns. The rest are aligned right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = list(zip(sides.ljust(len(widths), ">"), widths, strict=True))
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, (side, width) in zip(row, layout, strict=True)
        ).rstrip()
        for row in rows
    ]
