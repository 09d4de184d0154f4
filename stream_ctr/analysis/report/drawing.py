"""What all charts share. No name from the logs is drawn: those stay in the page's own text."""

import base64
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

BLUE, ORANGE, GREEN, PURPLE = "#2563c9", "#d9660f", "#11866f", "#8a4fbf"
PALE_BLUE, GREY, INK = "#a9c3ee", "#7b8594", "#454f5e"
REFERENCE: dict[str, Any] = {"color": GREY, "linestyle": (0, (4, 3)), "linewidth": 1}

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5cbd4",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "grid.color": "#eaedf1",
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "svg.fonttype": "none",
    "svg.hashsalt": "stream-ctr",  # the same model gives the same page
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": INK,
    "xtick.major.pad": 6,
    "xtick.major.size": 0,
    "ytick.color": INK,
    "ytick.major.pad": 6,
    "ytick.major.size": 0,
}


class Chart(NamedTuple):
    title: str
    reading: str  # how to read it, or else why there is no image
    image: str | None = None  # a data URL


def chart(title: str, reading: str, draw: Callable[[Axes], None]) -> Chart:
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(4.8, 3.0), layout="constrained")
        draw(axes := figure.subplots())
        if axes.get_legend_handles_labels()[0]:
            axes.legend(
                loc="lower left",
                bbox_to_anchor=(0, 1),
                ncols=4,
                borderpad=0,
                columnspacing=1.2,
                handlelength=1.4,
                handletextpad=0.5,
            )
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(
        title, reading, f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    )


def as_percents(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))


def as_counts(axis: Axis) -> None:
    def short(value: float, _: object) -> str:
        sizes = ((1e9, "B"), (1e6, "M"), (1e3, "k"))
        size, suffix = next((pair for pair in sizes if abs(value) >= pair[0]), (1, ""))
        return f"{value / size:g}{suffix}"

    if axis.get_scale() == "linear":
        axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter(FuncFormatter(short))


def log_x(axes: Axes) -> None:
    """With plain numbers. Call it after drawing, as the ticks depend on the range."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    steps = (1.0,) if high > 1000 * low else (1.0, 2.0, 5.0)
    axes.xaxis.set_major_locator(LogLocator(subs=steps) if high > 8 * low else MaxNLocator(5))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")
