from typing import Annotated

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import switch
from stream_ctr.cli.figures import figure_lines
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.takes import takes


@takes(*shared.MODEL)
def status(
    flags: Flags,
    watch: Annotated[bool, switch("watch", "Show it live, with rates, until Ctrl-C.")] = False,
) -> None:
    """Show what a model has learned, and whether its training is healthy."""
    from stream_ctr.training.status import status

    with flags.open_store() as store:
        if watch:
            from stream_ctr.cli.watch import show_live
            from stream_ctr.training.watch import watch as looks

            show_live(looks(store, flags.settings.model), as_json=flags.as_json)
        else:
            report = status(store, flags.settings.model)
            flags.print(report, figure_lines(report))
