"""Copies of generated logs in other file formats, kept beside them."""

import shutil
from collections.abc import Callable
from dataclasses import replace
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
    shown = f"SELECT id, ts, context.* FROM {_read(logs.impressions)}"
    return replace(
        logs,
        impressions=_table(logs.impressions.with_suffix(suffix), shown),
        clicks=_table(logs.clicks.with_suffix(suffix), f"FROM {_read(logs.clicks)}"),
    )


def as_labelled_table(logs: Logs, suffix: str) -> Logs:
    """Rows already joined, without ids or times."""
    rows = f"""SELECT (id IN (SELECT impression_id FROM {_read(logs.clicks)}))::INT AS {LABEL},
        context.* FROM {_read(logs.impressions)} ORDER BY ts"""
    table = _table(logs.impressions.with_name(f"labelled{suffix}"), rows)
    return replace(logs, impressions=table, label=LABEL)


def _read(path: Path) -> str:
    return f"read_json({duckdb.ConstantExpression(str(path))})"


def _table(path: Path, query: str) -> Path:
    def write(partial: Path) -> None:
        with duckdb.connect(config={"temp_directory": f"{partial}.tmp"}) as database:
            database.execute("SET enable_progress_bar = false")
            database.execute(f"COPY ({query}) TO {duckdb.ConstantExpression(str(partial))}")

    return _kept(path, write)


def _kept(path: Path, write: Callable[[Path], None]) -> Path:
    if not path.exists():
        progress(f"  Writing {path}")
        write(partial := path.with_name(f"partial-{path.name}"))
        partial.rename(path)
    return path
