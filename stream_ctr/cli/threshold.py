import math
from typing import Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import option
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.output import columns
from stream_ctr.cli.studies import studying
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError


@takes(*shared.LABELLED_LOGS, *shared.MODEL)
def threshold(
    flags: Flags,
    logs: shared.Logs,
    cost_fp: Annotated[
        float | None, option("COST", "Of showing an item that is not clicked.")
    ] = None,
    cost_fn: Annotated[
        float | None, option("COST", "Of dropping one that would be clicked.")
    ] = None,
    min_precision: Annotated[
        float | None, option("SHARE", "Of the items kept, to be clicked.")
    ] = None,
    min_recall: Annotated[float | None, option("SHARE", "Of the clicks, to be kept.")] = None,
) -> None:
    """Choose a minimum score for `rank`.

    It goes by the costs of errors, or by a bound on precision or recall.
    """
    for flag, cost in (("--cost-fp", cost_fp), ("--cost-fn", cost_fn)):
        if cost is not None and not 0 < cost < math.inf:
            raise ConfigError(f"{flag} should be a number above 0, not {cost:g}.")
    for flag, share in (("--min-precision", min_precision), ("--min-recall", min_recall)):
        if share is not None and not 0 < share <= 1:
            raise ConfigError(
                f"{flag} should be above 0 and at most 1, such as 0.8, not {share:g}."
            )
    costs = (cost_fp or 1.0, cost_fn or 1.0) if cost_fp or cost_fn else None
    if not (costs or min_precision or min_recall):
        raise ConfigError(
            "Say what the cut-off is for: --cost-fp 1 --cost-fn 20, --min-precision 0.2 or "
            "--min-recall 0.9, for example."
        )
    with studying(flags, logs) as (studied, _):
        from stream_ctr.analysis.evaluation.cutoffs import Goal, find_threshold
        from stream_ctr.analysis.evaluation.subjects import own_subject

        with flags.open_store(may_be_new=not flags.settings.store) as store:
            subjects = own_subject(store, flags.settings, as_served=True)
        result = find_threshold(studied, subjects, Goal(costs, min_precision, min_recall))
    flags.print(result, _lines(result))


def _lines(result: dict[str, Any]) -> list[str]:
    chosen, test, cutoff = result["choose"], result["test"], result["threshold"]
    matrix = [
        ("", "clicked", "not clicked"),
        ("kept", f"{test['true_positives']:,}", f"{test['false_positives']:,}"),
        ("dropped", f"{test['false_negatives']:,}", f"{test['true_negatives']:,}"),
    ]
    lines = [
        *result["notes"],
        f"Cut-off {cutoff}, chosen on {chosen['examples']:,} examples: {_rates(chosen)}.",
        f"On the {test['examples']:,} after them: {_rates(test)}.",
        "",
        *columns(matrix),
        "",
    ]
    if "cost" in test:
        lines.append(
            f"It costs {test['cost']:,.10g} there, against {test['cost_keeping_all']:,.10g} for "
            f"keeping everything and {test['cost_keeping_none']:,.10g} for keeping nothing."
        )
    if not test["meets_bounds"]:
        lines.append("That misses the bound. If it is strict, ask for a little more than you need.")
    if cutoff == 1:
        lines.append("At these costs no item is worth showing.")
    return [*lines, f"Use it as scorer.rank(context, items, min_score={cutoff})."]


def _rates(figures: dict[str, Any]) -> str:
    precision = (
        "nothing kept" if figures["precision"] is None else f"precision {figures['precision']:.4f}"
    )
    return f"{precision}, recall {figures['recall']:.4f}"
