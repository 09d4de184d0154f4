"""Draws the README's chart from what `scripts/bench --json` printed for replay, rank and live."""

import json
import sys
from collections import ChainMap
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from benchmarks.product import NAME

BLUE, GREY = "#2563c9", "#7b8594"
# Each bar's benchmark, the cells that pick its row, and the column of its ratio.
BARS: dict[str, tuple[str, dict[str, Any], str]] = {
    "Rank 1,000 candidates": ("rank", {"program": NAME, "candidates": 1000}, "vs_predict"),
    "Rank 100 candidates": ("rank", {"program": NAME, "candidates": 100}, "vs_predict"),
    "Train from Kafka": ("live", {"program": NAME, "client": "kafka-python"}, "vs_vowpal"),
    "Replay JSON Lines": ("replay", {"workload": "criteo"}, "speed_ratio"),
    "Replay gzipped JSON Lines": ("replay", {"workload": "gzip"}, "speed_ratio"),
    "Replay CSV": ("replay", {"workload": "csv"}, "speed_ratio"),
}


def ratio(tables: dict[str, Any], name: str, cells: dict[str, Any], column: str) -> float:
    """Of the last such row, which has the largest input."""
    return [row for row in tables[name]["rows"] if cells.items() <= row.items()][-1][column]


def draw(tables: dict[str, Any], path: Path) -> None:
    ratios = [ratio(tables, *bar) for bar in BARS.values()]
    style = {"font.size": 10, "svg.fonttype": "none", "svg.hashsalt": NAME}
    with matplotlib.style.context(style):
        figure = Figure(figsize=(7, 2.5), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh(list(BARS), ratios, height=0.65, color=BLUE)
        axes.bar_label(bars, [f"{each:.{1 if each < 10 else 0}f}x" for each in ratios], padding=8)
        axes.axvline(1, color=GREY, linestyle="--", linewidth=1)
        axes.set_xticks([1], ["Vowpal Wabbit: 1x"])
        axes.set_title("Speed beside Vowpal Wabbit, on the same two cores", loc="left")
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("usage: python -m benchmarks.chart RESULTS.json... CHART.svg")
    *results, chart = map(Path, sys.argv[1:])
    draw(dict(ChainMap(*(json.loads(each.read_text())["benchmarks"] for each in results))), chart)
