from pathlib import Path
from typing import Annotated

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import argument, option
from stream_ctr.cli.files import OutputFile
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.takes import takes


@takes(*shared.MODEL)
def report(
    flags: Flags,
    file: Annotated[
        Path, argument("FILE.html", "The file to write. An earlier report is replaced.")
    ] = Path("report.html"),
    tuning: Annotated[Path | None, option("FILE.json", "What `tune --json` printed.")] = None,
    selection: Annotated[Path | None, option("FILE.json", "What `select --json` printed.")] = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Write one HTML file with a model's figures and charts, to share."""
    from stream_ctr.analysis.report.studies import Selection, Tuning, read_study
    from stream_ctr.store.catalog import choose_model, load_model
    from stream_ctr.training.stored import StoredModel

    flags.check_apart(file)
    output = OutputFile(file, overwrite, _is_report)
    tuned = read_study(tuning, Tuning, "tune") if tuning else None
    selected = read_study(selection, Selection, "select") if selection else None
    with flags.open_store() as store:
        name = choose_model(store, flags.settings.model)
        stored = load_model(store, name, StoredModel, served_only=True)
    from stream_ctr.analysis.report.page import render

    output.write_text(render(stored, tuned, selected))
    name, version = stored.state.model, stored.version
    flags.print(
        {"file": str(output), "model": name, "version": version},
        f"Wrote {output}, on the model {name!r} at version {version}.",
    )


def _is_report(start: bytes) -> bool:
    return b'<meta name="generator" content="stream-ctr report">' in start[:200]
