"""What the commands that study logs share: they take them as `replay` does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stream_ctr.cli.flags import Flags
from stream_ctr.cli.progress import Show, progress_bar

if TYPE_CHECKING:
    from stream_ctr.analysis.reading import Logs


@contextmanager
def studying(
    flags: Flags, logs: list[str], *, labelled: bool = True
) -> Iterator[tuple["Logs", Show]]:
    """The logs, and a progress bar that shows their reading."""
    if labelled:
        flags.check_labels(logs)
    with progress_bar() as show:
        from stream_ctr.analysis.reading import Logs

        def on_progress(share: float, read: int) -> None:
            show(share, f"{read:,} read")

        yield Logs(flags.settings, logs, flags.clicks or (), on_progress), show
