from typing import Annotated

import typer

from stream_ctr.cli import options
from stream_ctr.cli.output import print_result
from stream_ctr.cli.stores import opened


def resume(
    skip: Annotated[
        bool, typer.Option("--skip", help="Skip the held impressions, and keep the old click rate.")
    ] = False,
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """End a hold by the click guard: learn the held impressions, and take the new rate as normal."""
    from stream_ctr.training.status import end_hold

    with opened(config, store, model) as (found, name):
        held = end_hold(found, name, "skip" if skip else "accept")
    action = "skip" if skip else "learn"
    text = f"The trainer will {action} the held impressions, now or when it next runs."
    print_result({"reason": held.reason, "action": action}, text, as_json=as_json)
