"""The commands that choose what scorers serve."""

from typing import Annotated

import typer

from stream_ctr.cli import options
from stream_ctr.cli.models import Name
from stream_ctr.cli.output import print_result
from stream_ctr.cli.stores import opened
from stream_ctr.errors import ConfigError


def promote(
    name: Name,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it lacks the served item fields or outcomes.")
    ] = False,
    store: options.Store = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Make a model the served one. Open scorers switch to it."""
    from stream_ctr.training.versions import promotion

    with opened(config, store) as (found, _):
        done = promotion.promote(found, name, force=force)
    text = f"Serving {done['model']}, {'pinned at' if done['pinned'] else 'from'} version {done['version']}."
    if not (done["trainer"] or done["pinned"]):
        text += f" Nothing is training it: stream-ctr train --model {done['model']}"
    if differing := done["added_fields"] + done["dropped_fields"]:
        text += (
            f" Its fields differ from the last model's in {', '.join(differing[:10])}: strict "
            "scorers refuse calls that do not follow."
        )
    print_result(done, text, as_json=as_json)


def rollback(
    version: Annotated[
        str | None,
        typer.Argument(
            metavar="[VERSION]",
            help="Or its leading number. Default: the last one kept before the one in service.",
            show_default=False,
        ),
    ] = None,
    rewind: Annotated[
        bool, typer.Option("--rewind", help="Also take training back, to learn again from there.")
    ] = False,
    leave_out: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TIME/TIME",
            help="With --rewind: skip impressions with a ts in this span. Repeatable.",
        ),
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="End the pin, and serve the latest commits again.")
    ] = False,
    kafka: Annotated[
        str | None,
        options.setting("kafka", "HOST:PORT", "With --rewind: check that the records are there."),
    ] = None,
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Pin a model's scorers to an earlier version, and if asked, rewind its training too."""
    from stream_ctr.config import load_config, parse_span
    from stream_ctr.training.versions.rollback import roll_back, unpin

    if undo and (version or rewind or leave_out):
        raise ConfigError("--undo takes no version, --rewind or --leave-out.")
    if leave_out and not rewind:
        raise ConfigError("--leave-out needs --rewind: it applies to what is learned again.")
    spans = [parse_span(text) for text in leave_out or ()]
    with opened(config, store, model) as (found, name):
        if undo:
            done = unpin(found, name)
            text = f"Scorers of {done['model']} follow its latest commits again."
        else:
            cluster = load_config(config, {"kafka.servers": kafka}).kafka
            done = roll_back(found, name, version, rewind=rewind, leave_out=spans, kafka=cluster)
            text = (
                f"Scorers of {done['model']} are pinned to version {done['version']}, until "
                f"`stream-ctr rollback --undo --model {done['model']}`. "
                + ("Training goes on from that version." if rewind else "Training is not affected.")
            )
            if done["kept_before_rewind"]:
                text += f" What it had learned is kept as {done['kept_before_rewind']}."
    print_result(done, text, as_json=as_json)
