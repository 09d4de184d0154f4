import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from stream_ctr.cli import options, studies
from stream_ctr.cli.columns import columns
from stream_ctr.cli.output import print_json, printable
from stream_ctr.cli.progress import progress_bar
from stream_ctr.errors import ConfigError

_HEAVY = 10
_MOST_LISTED = 8
_CONTENDERS = {"trees_alone": "trees alone", "lr_alone": "LR alone", "both": "both"}
_FIGURES = {"log_loss": ".5f", "normalized_entropy": ".4f", "auc": ".4f", "calibration": ".3f"}
_VERDICTS = {
    "helps": "The trees help",
    "unclear": "The trees do not clearly help",
    "hurts": "The trees do not help",
}


def trees(
    logs: studies.Files,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="A name for the new model.", show_default=False)
    ],
    clicks: options.Clicks = None,
    label: options.Label = None,
    item: options.Item = None,
    ignore: options.Ignore = None,
    count: Annotated[
        int, typer.Option("--trees", metavar="N", min=1, max=1000, help="How many trees.")
    ] = 50,
    leaves: Annotated[
        int, typer.Option(metavar="N", min=2, max=255, help="The most leaves of one tree.")
    ] = 31,
    per_item: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="Add trees for each of its commonest values: item.id."),
    ] = None,
    heavy: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=255, help=f"How many of those. Default: {_HEAVY}."),
    ] = None,
    store: options.Store = None,
    config: options.ConfigFile = None,
    window: options.Window = None,
    no_guard: options.NoGuard = False,
    rows: studies.Rows = None,
    as_json: options.Json = False,
) -> None:
    """Fit boosted trees, and make a new model that has their leaves among its features."""
    if heavy and not per_item:
        raise ConfigError("--heavy needs --per-item FIELD, such as --per-item item.id.")
    with progress_bar() as show:
        flags = clicks, label, item, ignore, config, window, no_guard
        given = studies.study_logs(logs, *flags, show, store=store, model=model)
        from stream_ctr.analysis.trees.boosting import import_lightgbm
        from stream_ctr.analysis.trees.planting import insist_on_new_name, plant
        from stream_ctr.analysis.trees.study import Wanted, grow
        from stream_ctr.config import DEFAULT_STORE, fold_case
        from stream_ctr.store import is_url, open_store

        import_lightgbm()
        wanted = Wanted(count, leaves, per_item and fold_case(per_item), heavy or _HEAVY, rows)
        with open_store(given.config.store or DEFAULT_STORE) as found:
            insist_on_new_name(found, model)
            grown = grow(given, wanted, show)
            plant(found, model, given.config, grown)

    # A URL may hold a password.
    where = _flags(store="URL" if store and is_url(store) else store, config=config)
    reading = _flags(clicks=clicks, label=label, item=item, ignore=ignore)
    reading += ["--no-guard"] * no_guard
    steps = ["replay", *logs, *reading, "--model", model], ["promote", model]
    commands = [shlex.join(["stream-ctr", *step, *where]) for step in steps]
    if as_json:
        print_json({"model": model, **grown.report, "next": commands})
        return
    lines = [*_describe(grown.report), "", *_judge(grown.report), ""]
    lines.append(f"Made the model {model!r}, which has learned nothing yet.")
    if grown.report["verdict"] == "helps":
        lines.append("Backfill it, run `stream-ctr train` on it if you train live, and serve it:")
    else:
        removal = shlex.join(["stream-ctr", "delete", model, *where])
        lines += ["A model without trees is the better choice here. To remove this one:"]
        lines += [f"  {removal}", "Or, to use it all the same:"]
    for line in (*lines, *(f"  {command}" for command in commands)):
        print(printable(line))


def _flags(**given: Any) -> list[str]:
    listed = {name: each if isinstance(each, list) else [each] for name, each in given.items()}
    pairs = ((f"--{name}", str(each)) for name in listed for each in listed[name] if each)
    return [word for pair in pairs for word in pair]


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)


def _describe(report: dict[str, Any]) -> Iterator[str]:
    yield f"Fitted {report['trees']:,} trees on the first {report['slices']['fit']:,} examples."
    gains = [f"{field} {share:.0%}" for field, share in report["gain"].items() if share]
    yield f"Their gain comes from: {_listed(gains)}"
    by_reason = defaultdict(list)
    for field, why in report["left_out"].items():
        by_reason[why].append(field)
    for why, fields in by_reason.items():
        yield f"Left to LR ({why}): {_listed(fields)}"
    if items := report["per_item"]:
        own = [f"{each['item']} ({each['trees']})" for each in items["own_trees"]]
        yield (
            f"{items['heavy']} values of {items['field']} were shown enough to try trees of their "
            f"own. These gained by them: {_listed(own) or 'none'}"
        )


def _judge(report: dict[str, Any]) -> Iterator[str]:
    test = report["test"]
    yield f"On the last {report['slices']['test']:,} examples, which played no part:"
    rows = [["", "log loss", "normalized entropy", "AUC", "calibration"]]
    for key, name in _CONTENDERS.items():
        rows.append([name, *(format(test[key][each], form) for each, form in _FIGURES.items())])
    yield from columns(rows, "<>>>>")
    plain, difference = test["lr_alone"]["log_loss"], test["difference"]
    low, high = (end / plain for end in difference["intervals"]["log_loss"])
    yield (
        f"{_VERDICTS[report['verdict']]}: adding them changes LR's log loss by "
        f"{difference['log_loss'] / plain:+.2%} (95% interval {low:+.2%} to {high:+.2%})."
    )
