from pathlib import Path
from typing import Annotated

import typer

from stream_ctr.cli import options
from stream_ctr.cli.output import print_result
from stream_ctr.cli.stores import opened


def report(
    file: Annotated[
        Path, typer.Argument(metavar="FILE.html", help="It may replace only an earlier report.")
    ] = Path("report.html"),
    tuning: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="What `tune --json` printed.")
    ] = None,
    selection: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="What `select --json` printed.")
    ] = None,
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Write one HTML file with a model's figures and charts, to share."""
    from stream_ctr.analysis.report.page import check_destination, render, write_page
    from stream_ctr.analysis.report.studies import Selection, Tuning, read_study
    from stream_ctr.training.versions.shelf import load_whole

    check_destination(file)
    tuned = read_study(tuning, Tuning, "tune") if tuning else None
    selected = read_study(selection, Selection, "select") if selection else None
    with opened(config, store, model) as (found, name):
        stored = load_whole(found, name)
    write_page(file, render(stored, tuned, selected))
    name, version = stored.state.model, stored.version
    # A path that is not UTF-8 has no spelling in JSON.
    shown = str(file).encode(errors="replace").decode()
    print_result(
        {"file": shown, "model": name, "version": version},
        f"Wrote {shown}, on the model {name!r} at version {version}.",
        as_json=as_json,
    )
