from typing import Annotated

import typer

from stream_ctr.cli import options
from stream_ctr.cli.output import print_json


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
    from stream_ctr.config import DEFAULT_STORE, load_config
    from stream_ctr.store import open_store
    from stream_ctr.training.status import end_hold

    settings = load_config(config, {"store": store, "model": model})
    with open_store(settings.store or DEFAULT_STORE) as opened:
        held = end_hold(opened, settings.model, "skip" if skip else "accept")
    action = "skip" if skip else "learn"
    if as_json:
        print_json({"reason": held.reason, "action": action})
    else:
        print(f"The trainer will {action} the held impressions, now or when it next runs.")
