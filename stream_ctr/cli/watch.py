"""`status --watch`: a model's figures as they change, with rates."""

import signal
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from stream_ctr.cli.figures import figure_lines, figure_rows
from stream_ctr.cli.output import print_result
from stream_ctr.text import printable

_INTERVAL_SECONDS = 1.0
_STYLES = {"Alert": "yellow", "Not served": "yellow", "HELD": "bold red", "STORE": "bold red"}

Figures = Mapping[str, Any]


def show_live(looks: Iterable[Figures], *, as_json: bool) -> None:
    """Until Ctrl-C or SIGTERM, or until whoever reads our output has had enough."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console()
    with suppress(KeyboardInterrupt):
        if as_json or not console.is_terminal or console.is_dumb_terminal:
            for figures in _paced(looks):
                print_result(figures, [*figure_lines(figures), ""], as_json=as_json)
                sys.stdout.flush()
        else:
            with Live(console=console, auto_refresh=False) as live:
                for figures in _paced(looks):
                    live.update(_table(figures), refresh=True)


def _paced(looks: Iterable[Figures]) -> Iterator[Figures]:
    for figures in looks:
        yield figures
        time.sleep(_INTERVAL_SECONDS)


def _table(figures: Figures) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in figure_rows(figures):
        table.add_row(name, Text(printable(value)), style=_STYLES.get(name))
    return table
