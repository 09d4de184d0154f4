"""What the commands that study logs share: they take them as `replay` does."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_ctr.cli import options
from stream_ctr.cli.progress import Show

if TYPE_CHECKING:
    from stream_ctr.analysis.reading import Logs

Files = Annotated[
    list[str], typer.Argument(metavar="LOG...", help="Files, folders or globs.", show_default=False)
]
Outcome = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="In a model with several outcomes. Default: the first."),
]
Rows = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Use only the first N examples.")
]


def study_logs(
    logs: list[str],
    clicks: list[str] | None,
    label: str | None,
    item: list[str] | None,
    ignore: list[str] | None,
    config: Path | None,
    window: str | None,
    no_guard: bool,
    show: Show,
    **others: Any,
) -> "Logs":
    """`others` are more settings from flags, such as `store` and `model`."""
    from stream_ctr.config import load_config

    flags = {"join.window": window, "guard.enabled": False if no_guard else None, **others}
    settings = load_config(config, flags | options.column_settings(label, item, ignore))
    options.check_labels_given(settings, logs, clicks)
    from stream_ctr.analysis.reading import Logs

    return Logs(settings, logs, clicks or (), lambda share, read: show(share, f"{read:,} read"))
