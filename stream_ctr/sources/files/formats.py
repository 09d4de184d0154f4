"""Tells a log's format, and opens it as JSON lines."""

import codecs
import gzip
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

import orjson
from xopen import xopen

from stream_ctr.config import TableSettings
from stream_ctr.errors import InputError
from stream_ctr.features.problems import MAX_RECORD_BYTES
from stream_ctr.features.shapes import SIDES, Columns
from stream_ctr.sources.files.lines import Lines, Opened, opening_of

_SAMPLE_BYTES = 1 << 16
_SMALL_BYTES = 1 << 18
_JSON = {".json", ".jsonl", ".ndjson"}
_DELIMITED = {".csv", ".tsv", ".tab", ".psv"}


class LogFile(Lines, Protocol):
    @property
    def warnings(self) -> list[str]: ...

    @property
    def columns(self) -> Columns | None:
        """None for events in the native, nested shape."""

    def explain(self, record: bytes) -> str | None:
        """Why a record was rejected, if the fault lay in the file's own format."""


@contextmanager
def open_bytes(path: Path) -> Iterator[Opened]:
    with path.open("rb") as stored:
        # xopen's gzip reader is three times as fast, but loses the whole of a read that meets a
        # cut, and that could be all of a small file.
        is_small_gzip = stored.peek().startswith(b"\x1f\x8b") and path.stat().st_size < _SMALL_BYTES
        with gzip.open(stored) if is_small_gzip else xopen(stored, "rb", threads=0) as stream:
            yield stream, stored.tell


def read_sample(path: Path) -> list[bytes]:
    lines: list[bytes] = []
    size = 0
    try:
        # Damage is reported when it is reached.
        with open_bytes(path) as (stream, _), suppress(Exception):
            while size < _SAMPLE_BYTES and (line := stream.readline(MAX_RECORD_BYTES)):
                lines.append(line)
                size += len(line)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    return lines


def open_log(path: Path, table: TableSettings, required: Sequence[str], *, clicks: bool) -> LogFile:
    """`required` are the columns that a table must have, by which its header row is known."""
    sample = read_sample(path)
    first, suffixes = b"".join(sample[:1]), {suffix.lower() for suffix in path.suffixes[-2:]}
    if first.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a zip archive or a spreadsheet. Unpack it, or save it as CSV.")
    if first.startswith(b"PAR1"):
        from stream_ctr.sources.files.parquet import ParquetFile

        return ParquetFile(path, table, required)
    has_objects = any(line.removeprefix(codecs.BOM_UTF8).lstrip()[:1] == b"{" for line in sample)
    is_blank = not b"".join(sample).removeprefix(codecs.BOM_UTF8).strip()
    if is_blank or suffixes & _JSON or (has_objects and not suffixes & _DELIMITED):
        return JsonLinesFile(path, sample)
    from stream_ctr.sources.files.delimited import DelimitedFile

    names = table.click_columns if clicks else table.columns
    return DelimitedFile(path, sample, table, required, names)


class JsonLinesFile:
    is_table = False

    def __init__(self, path: Path, sample: list[bytes]) -> None:
        self.path, self.opening = path, opening_of(sample)
        self.warnings: list[str] = []
        start = b"".join(sample[:3]).removeprefix(codecs.BOM_UTF8)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{path} is in UTF-16. Save it as UTF-8.")
        columns: dict[str, bool] = {}
        for line in sample:
            with suppress(ValueError, AttributeError):
                for name, value in orjson.loads(line.removeprefix(codecs.BOM_UTF8)).items():
                    columns[name] = columns.get(name, False) or isinstance(value, dict)
        if not columns and (start.lstrip()[:1] == b"[" or start.split(b"\n")[0].strip() == b"{"):
            raise InputError(
                f"{path} holds a JSON array or indented JSON. Write one event on each line, "
                "for example with `jq -c '.[]'` or `jq -c .`."
            )
        self.columns = None if any(columns.get(side) for side in SIDES) else columns or None

    def open(self) -> AbstractContextManager[Opened]:
        return open_bytes(self.path)

    def explain(self, record: bytes) -> str | None:
        return None
