"""Copies of generated logs in other file formats, kept beside them."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb
from xopen import xopen

from benchmarks.data.logs import Logs
from benchmarks.report import progress

GZIP_LEVEL = 6  # the gzip command's default
LABEL = "clicked"


def gzipped(logs: Logs) -> Logs:
    def compress(source: Path) -> Path:
        def write(path: Path) -> None:
            with source.open("rb") as plain, xopen(path, "wb", GZIP_LEVEL, threads=0) as packed:
                shutil.copyfileobj(plain, packed, 1 << 20)

        return _kept(source.with_name(f"{source.name}.gz"), write)

    impressions, clicks, joined = map(compress, (logs.impressions, logs.clicks, logs.joined))
    return replace(logs, impressions=impressions, clicks=clicks, joined=joined)


def as_tables(logs: Logs, suffix: str) -> Logs:
    """A table of impressions, with a column for each context field, and one of clicks."""
    return replace(
        logs,
        impressions=_table(logs.impressions.with_suffix(suffix), _flat(logs.impressions)),
        clicks=_table(logs.clicks.with_suffix(suffix), f"FROM {_read(logs.clicks)}"),
    )


def as_labelled_table(logs: Logs, suffix: str) -> Logs:
    """Rows already joined, without ids or times."""
    rows = f"""SELECT (id IN (SELECT impression_id FROM {_read(logs.clicks)}))::INT AS {LABEL},
        context.* FROM {_read(logs.impressions)} ORDER BY ts"""
    table = _table(logs.impressions.with_name(f"labelled{suffix}"), rows)
    return replace(logs, impressions=table, label=LABEL)


def as_folder(logs: Logs, events_in_a_file: int, suffix: str) -> Logs:
    """The impressions in many files."""

    def write(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        with logs.impressions.open("rb") as lines:
            for number in range(math.ceil(logs.events / events_in_a_file)):
                part = folder / f"{number}.jsonl"
                part.write_bytes(b"".join(islice(lines, events_in_a_file)))
                if suffix != part.suffix:
                    _copy(_flat(part), part.with_suffix(suffix))
                    part.unlink()

    name = f"{events_in_a_file}-in-each{suffix}"
    return replace(logs, impressions=_kept(logs.impressions.with_name(name), write))


def _flat(impressions: Path) -> str:
    return f"SELECT id, ts, context.* FROM {_read(impressions)}"


def _read(path: Path) -> str:
    return f"read_json({duckdb.ConstantExpression(str(path))})"


def _table(path: Path, query: str) -> Path:
    return _kept(path, partial(_copy, query))


def _copy(query: str, path: Path) -> None:
    with duckdb.connect(config={"temp_directory": f"{path}.tmp"}) as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(f"COPY ({query}) TO {duckdb.ConstantExpression(str(path))}")


def _kept(path: Path, write: Callable[[Path], None]) -> Path:
    if not path.exists():
        progress(f"  Writing {path}")
        write(unfinished := path.with_name(f"unfinished-{path.name}"))
        unfinished.rename(path)
    return path
