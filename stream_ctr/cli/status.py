from typing import Annotated

import typer

from stream_ctr.cli import options
from stream_ctr.cli.output import print_report
from stream_ctr.cli.stores import opened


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
    from stream_ctr.training.status import status

    with opened(config, store, model) as (found, name):
        if watch:
            from stream_ctr.cli.watch import show_live
            from stream_ctr.training.watch import watch as looks

            show_live(looks(found, name), as_json=as_json)
        else:
            print_report(status(found, name), as_json=as_json)
