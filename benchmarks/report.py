"""Results, the checks on them, and how they are printed."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

PACKAGES = ("stream-ctr", "numba", "numpy", "vowpalwabbit", "confluent-kafka", "kafka-python")

Cell = str | int | float | None
Row = dict[str, Cell]


class BenchmarkError(Exception):
    """A contender failed or did not do all the work, so its time means nothing."""


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    note: str


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise BenchmarkError(f"{what}: {found:,}, not {wanted:,}")


def progress(message: str) -> None:
    print(f"{message} ...", file=sys.stderr, flush=True)


def describe_machine() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return {
        "hardware": f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{memory / 2**30:.0f} GiB",
        "system": f"{platform.platform()}, load {os.getloadavg()[0]:.2f} at the start",
        "versions": f"Python {platform.python_version()}, {packages}",
    }


def render(table: Table) -> str:
    names = list(dict.fromkeys(name for row in table.rows for name in row))
    columns = []
    for name in names:
        cells = [name.replace("_", " "), *(_format(row.get(name)) for row in table.rows)]
        align = str.ljust if isinstance(table.rows[0].get(name), str) else str.rjust
        columns.append([align(cell, max(map(len, cells))) for cell in cells])
    lines = ["  " + "  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return "\n".join([table.title, *lines, table.note])


def _format(cell: Cell) -> str:
    if isinstance(cell, str) or cell is None:
        return cell or ""
    return f"{cell:,.0f}" if isinstance(cell, int) or cell >= 1000 else f"{cell:.4g}"
