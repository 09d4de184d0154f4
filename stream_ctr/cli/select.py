from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_ctr.cli import options, studies
from stream_ctr.cli.columns import columns
from stream_ctr.cli.output import print_json, printable
from stream_ctr.cli.progress import progress_bar
from stream_ctr.errors import InputError

if TYPE_CHECKING:
    from stream_ctr.config import Config

_MEASURES = {
    "evidence": ",.1f",
    "l1": ".1f",
    "stability": ".0%",
    "permutation": ".5f",
    "gain": ".1%",
}


def select(
    logs: studies.Files,
    clicks: options.Clicks = None,
    label: options.Label = None,
    item: options.Item = None,
    ignore: options.Ignore = None,
    config: options.ConfigFile = None,
    window: options.Window = None,
    no_guard: options.NoGuard = False,
    rows: studies.Rows = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Then shorten the list by backward elimination.")
    ] = False,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Write a config with the choice.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Choose the fields and crosses that are worth learning, and show the evidence."""
    options.check_new_config(write_config)
    with progress_bar() as show:
        given = studies.study_logs(
            logs, clicks, label, item, ignore, config, window, no_guard, show
        )
        from stream_ctr.analysis.selection.study import select_fields

        report = select_fields(given, show, most_rows=rows, prune=prune)
    if as_json:
        print_json(report)
    else:
        for line in (*_evidence(report), "", *_path(report), "", *_outcome(report)):
            print(printable(line))
    if write_config:
        _write(write_config, given.config, report)
        if not as_json:
            print(
                f"\nWrote {printable(str(write_config))}. Pass it as --config, to train a new model."
            )


def _write(path: Path, config: "Config", report: dict[str, Any]) -> None:
    from stream_ctr.analysis.config_file import model_document, write_config
    from stream_ctr.analysis.selection.settings import keeping_only

    if not report["selected"]:
        raise InputError(
            f"No field was selected, so {path} is not written: its model would ignore them all."
        )
    seen = [entry["field"] for entry in report["evidence"]]
    features = keeping_only(config.features, report["selected"], report["crosses"], seen)
    notes = [
        "The fields and crosses that `stream-ctr select` chose. Use it with --config.",
        "Any other field is ignored, even one that turns up later.",
    ]
    write_config(path, model_document(config.model_copy(update={"features": features})), notes)


def _evidence(report: dict[str, Any]) -> Iterator[str]:
    shown = [name for name in _MEASURES if name != "gain" or not report["hint"]]
    entries = sorted(report["evidence"] + report["cross_evidence"], key=lambda e: not e["selected"])
    rows = [("field", *shown, "verdict")]
    for entry in entries:
        figures = ("" if entry[m] is None else format(entry[m], _MEASURES[m]) for m in shown)
        rows.append((printable(entry["field"])[:60], *figures, entry["verdict"]))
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
