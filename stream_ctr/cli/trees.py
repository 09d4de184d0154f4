import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import number, option
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.output import columns
from stream_ctr.cli.studies import studying
from stream_ctr.cli.takes import takes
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


@takes(*shared.LABELLED_LOGS, "store")
def trees(
    flags: Flags,
    logs: shared.Logs,
    model: Annotated[str, option("NAME", "A name for the new model.")],
    count: Annotated[int, number("How many trees.", 1, 1000, "--trees")] = 50,
    leaves: Annotated[int, number("The most leaves of one tree.", 2, 255)] = 31,
    per_item: Annotated[
        str | None, option("FIELD", "Add trees for each of its commonest values: item.id.")
    ] = None,
    heavy: Annotated[int | None, number(f"How many of those. Default: {_HEAVY}.", 1, 255)] = None,
    rows: shared.Rows = None,
) -> None:
    """Make a new model with boosted trees' leaves among its features."""
    if heavy and not per_item:
        raise ConfigError("--heavy needs --per-item FIELD, such as --per-item item.id.")
    with studying(flags, logs) as (studied, show):
        from stream_ctr.analysis.trees.boosting import import_lightgbm
        from stream_ctr.analysis.trees.planting import insist_on_new_name, plant
        from stream_ctr.analysis.trees.study import Wanted, grow
        from stream_ctr.config import fold_case

        import_lightgbm()
        wanted = Wanted(count, leaves, per_item and fold_case(per_item), heavy or _HEAVY, rows)
        with flags.open_store(may_be_new=True) as store:
            insist_on_new_name(store, model)
            grown = grow(studied, wanted, show)
            plant(store, model, flags.settings, grown)

    replay, promote, delete = _next_commands(flags, logs, model)
    lines = [*_describe(grown.report), "", *_judge(grown.report), ""]
    lines.append(f"Made the model {model!r}, which has learned nothing yet.")
    if grown.report["verdict"] == "helps":
        lines.append("Backfill it, run `stream-ctr train` on it if you train live, and serve it:")
    else:
        lines += ["A model without trees is the better choice here. To remove this one:"]
        lines += [f"  {delete}", "Or, to use it all the same:"]
    result = {"model": model, **grown.report, "next": [replay, promote]}
    flags.print(result, [*lines, f"  {replay}", f"  {promote}"])


def _next_commands(flags: Flags, logs: list[str], model: str) -> list[str]:
    from stream_ctr.store import is_url

    store = None if flags.store == os.environ.get("STREAM_CTR_STORE") else flags.store
    # A URL may hold a password.
    where = _flags(store="URL" if is_url(store or "") else store, config=flags.config)
    reading = _flags(**{name: getattr(flags, name) for name in shared.COLUMNS})
    reading += ["--no-guard"] if flags.no_guard else []
    steps = ["replay", *logs, *reading, "--model", model], ["promote", model], ["delete", model]
    return [shlex.join(["stream-ctr", *step, *where]) for step in steps]


def _flags(**given: Any) -> list[str]:
    lists = {name: each if isinstance(each, list) else [each] for name, each in given.items()}
    pairs = ((f"--{name}", str(each)) for name in lists for each in lists[name] if each)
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
