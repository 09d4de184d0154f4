from typing import Annotated

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import switch
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.takes import takes


@takes(*shared.MODEL)
def resume(
    flags: Flags,
    skip: Annotated[
        bool, switch("skip", "Skip the held impressions, and keep the old click rate.")
    ] = False,
) -> None:
    """End a hold by the click guard.

    The held impressions are learned, and the new click rate is taken as normal.
    """
    from stream_ctr.training.status import end_hold

    with flags.open_store() as store:
        held = end_hold(store, flags.settings.model, "skip" if skip else "accept")
    action = "skip" if skip else "learn"
    text = f"The trainer will {action} the held impressions, now or when it next runs."
    flags.print({"reason": held.reason, "action": action}, text)
