from collections.abc import Iterator
from typing import Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import switch
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.output import columns
from stream_ctr.cli.studies import studying
from stream_ctr.cli.takes import takes
from stream_ctr.errors import InputError

_MEASURES = {
    "evidence": ",.1f",
    "l1": ".1f",
    "stability": ".0%",
    "permutation": ".5f",
    "gain": ".1%",
}


@takes(*shared.LABELLED_LOGS)
def select(
    flags: Flags,
    logs: shared.Logs,
    prune: Annotated[
        bool, switch("prune", "Then shorten the list by backward elimination.")
    ] = False,
    rows: shared.Rows = None,
    write_config: shared.WriteConfig = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Choose the fields and crosses that are worth learning."""
    output = write_config and flags.output(write_config, overwrite, logs)
    with studying(flags, logs) as (studied, show):
        from stream_ctr.analysis.selection.settings import selected_config
        from stream_ctr.analysis.selection.study import select_fields

        report = select_fields(studied, show, most_rows=rows, prune=prune)
    lines = [*_evidence(report), "", *_path(report), "", *_outcome(report)]
    report["file"] = None
    if output and report["selected"]:
        output.write_text(selected_config(flags.settings, report))
        report["file"] = str(output)
        lines += ["", f"Wrote {output}. Pass it as --config, to train a new --model."]
    flags.print(report, lines)
    if output and not report["selected"]:
        raise InputError(
            f"No field was selected, so {output} is not written: its model would ignore them all."
        )


def _evidence(report: dict[str, Any]) -> Iterator[str]:
    shown = [name for name in _MEASURES if name != "gain" or not report["hint"]]
    entries = sorted(report["evidence"] + report["cross_evidence"], key=lambda e: not e["selected"])
    rows = [("field", *shown, "verdict")]
    for entry in entries:
        figures = ("" if entry[m] is None else format(entry[m], _MEASURES[m]) for m in shown)
        rows.append((entry["field"][:60], *figures, entry["verdict"]))
    yield from columns(rows, "<" + ">" * len(shown) + "<")
    if report["hint"]:
        yield report["hint"]


def _path(report: dict[str, Any]) -> Iterator[str]:
    rows = [("l1", "fields", "crosses", "held-out loss", "")]
    for index, point in enumerate(report["path"]):
        sizes, mark = (
            (str(point["fields"]), str(point["crosses"])),
            "knee" * (index == report["knee"]),
        )
        if mark or sizes != rows[-1][1:3]:
            rows.append((f"{point['l1']:.1f}", *sizes, f"{point['log_loss']:.5f}", mark))
    yield from columns(rows, ">>>><")


def _outcome(report: dict[str, Any]) -> Iterator[str]:
    test, tested = report["test"], report["slices"]["test"]
    yield f"Chosen on the first {report['examples'] - tested:,} examples. On the last {tested:,}:"
    rows: list[tuple[str, ...]] = [("", "fields", "crosses", "weights", "log loss", "AUC")]
    for name in ("selected", "all"):
        counts = (f"{test[name][size]:,}" for size in ("fields", "crosses", "nonzero_weights"))
        figures = f"{test[name]['log_loss']:.5f}", f"{test[name]['auc']:.4f}"
        rows.append((name, *counts, *figures))
    yield from columns(rows, "<>>>>>")
    yield (
        f"Selecting changes the log loss by {test['difference']:+.5f}, "
        f"with a standard error of {test['standard_error']:.5f}."
    )
    if not report["selected"]:
        yield "No field showed enough evidence. More examples may help."
