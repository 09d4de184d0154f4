"""The commands that choose what scorers serve."""

from typing import Annotated

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import argument, switch
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.models import Name
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError


@takes("store")
def promote(
    flags: Flags,
    name: Name,
    force: Annotated[
        bool, switch("force", "Even if it lacks the served item fields or outcomes.")
    ] = False,
) -> None:
    """Make a model the served one. Open scorers switch to it."""
    from stream_ctr.training.versions import promotion

    with flags.open_store() as store:
        done = promotion.promote(store, name, force=force)
    text = f"Serving {done['model']}, {'pinned at' if done['pinned'] else 'from'} version {done['version']}."
    if not (done["trainer"] or done["pinned"]):
        text += f" Nothing is training it: stream-ctr train --model {done['model']}"
    if differing := done["added_fields"] + done["dropped_fields"]:
        text += (
            f" Its fields differ from the last model's in {', '.join(differing[:10])}: strict "
            "scorers refuse calls that do not follow."
        )
    flags.print(done, text)


@takes("kafka", *shared.MODEL)
def rollback(
    flags: Flags,
    version: Annotated[
        str | None,
        argument(
            "VERSION",
            "Or its leading number. Default: the last one kept before the one in service.",
        ),
    ] = None,
    rewind: Annotated[
        bool, switch("rewind", "Also take training back, to learn again from there.")
    ] = False,
    leave_out: shared.LeaveOut = None,
    undo: Annotated[
        bool, switch("undo", "End the pin, and serve the latest commits again.")
    ] = False,
) -> None:
    """Pin a model's scorers to an earlier version.

    With --rewind its training goes back too, and --kafka checks that the records are still there.
    """
    from stream_ctr.config import parse_span
    from stream_ctr.training.versions.rollback import roll_back, unpin

    if undo and (version or rewind or leave_out):
        raise ConfigError("--undo takes no version, --rewind or --leave-out.")
    if leave_out and not rewind:
        raise ConfigError("--leave-out needs --rewind: it applies to what is learned again.")
    spans = [parse_span(text) for text in leave_out or ()]
    name, kafka = flags.settings.model, flags.settings.kafka
    with flags.open_store() as store:
        if undo:
            done = unpin(store, name)
            text = f"Scorers of {done['model']} follow its latest commits again."
        else:
            done = roll_back(store, name, version, rewind=rewind, leave_out=spans, kafka=kafka)
            text = (
                f"Scorers of {done['model']} are pinned to version {done['version']}, until "
                f"`stream-ctr rollback --undo --model {done['model']}`. "
                + ("Training goes on from that version." if rewind else "Training is not affected.")
            )
            if done["kept_before_rewind"]:
                text += f" What it had learned is kept as {done['kept_before_rewind']}."
    flags.print(done, text)
