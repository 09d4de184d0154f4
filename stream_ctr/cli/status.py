from typing import Annotated

import typer

from stream_ctr.cli import options
from stream_ctr.cli.output import print_report


def status(
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show it live, with rates, until Ctrl-C.")
    ] = False,
    as_json: options.Json = False,
    log_format: options.LogFormat = None,
) -> None:
    """Show what a model has learned, and whether its training is healthy."""
    from stream_ctr.config import DEFAULT_STORE, load_config
    from stream_ctr.store import open_store
    from stream_ctr.training.status import status

    settings = load_config(config, {"store": store, "model": model})
    with open_store(settings.store or DEFAULT_STORE) as opened:
        if watch:
            from stream_ctr.cli.watch import show_live
            from stream_ctr.training.watch import watch as looks

            show_live(looks(opened, settings.model), as_json=as_json)
        else:
            print_report(status(opened, settings.model), as_json=as_json)
