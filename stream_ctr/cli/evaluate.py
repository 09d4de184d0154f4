from typing import Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import option, switch
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.output import columns
from stream_ctr.cli.studies import studying
from stream_ctr.cli.takes import takes

_TITLES = {
    "log_loss": "log loss",
    "normalized_entropy": "normalized entropy",
    "auc": "AUC",
    "calibration": "calibration",
}


@takes(*shared.LABELLED_LOGS, *shared.MODEL)
def evaluate(
    flags: Flags,
    logs: shared.Logs,
    against: Annotated[str | None, option("MODEL[@VERSION]", "A second model to compare.")] = None,
    by: Annotated[str | None, option("FIELD", "Also for each value of this field.")] = None,
    include_learned: Annotated[
        bool, switch("include-learned", "Keep rows that a model has learned.")
    ] = False,
    seed: shared.Seed = 0,
) -> None:
    """Judge a model, or compare two, on logs that they have not learned."""
    with studying(flags, logs) as (studied, _):
        from stream_ctr.analysis.evaluation.study import evaluate
        from stream_ctr.analysis.evaluation.subjects import own_subject, stored_subject

        settings = flags.settings
        with flags.open_store(may_be_new=not (settings.store or against)) as store:
            subjects = own_subject(store, settings, as_served=not settings.model)
            subjects += [stored_subject(store, against, settings)] if against else []
        result = evaluate(studied, subjects, by, seed, include_learned=include_learned)
    flags.print(result, _lines(result))


def _lines(result: dict[str, Any]) -> list[str]:
    names, difference = [each["model"] for each in result["models"]], result["difference"]
    lines = [
        *result["notes"],
        f"{result['examples']:,} examples, {result['positives']:,} clicked, with 95% intervals:",
        "",
    ]
    sides = [*result["models"], difference] if difference else result["models"]
    rows = [("", *names, *["difference"] * bool(difference))]
    for figure, title in _TITLES.items():
        rows.append((title, *(_cell(side, figure, signed=side is difference) for side in sides)))
    lines += columns(rows)
    if difference:
        low, high = difference["intervals"]["log_loss"] or (0, 0)
        lines += ["", "The difference in log loss is within chance."]
        if low > 0 or high < 0:
            lines[-1] = f"{names[low > 0]!r} has the lower log loss, beyond chance."
    return lines + (["", *_by_value(result, names)] if result["groups"] else [])


def _by_value(result: dict[str, Any], names: list[str]) -> list[str]:
    if result["difference"]:
        titles = [*names, "log loss difference", "AUC difference"]
    else:
        titles = list(_TITLES.values())
    rows = [(result["by"], "examples", "clicked", *titles)]
    for group in result["groups"]:
        if difference := group["difference"]:
            cells = [f"{each['log_loss']:.4f}" for each in group["models"]]
            cells += [_cell(difference, figure, signed=True) for figure in ("log_loss", "auc")]
        else:
            (own,) = group["models"]
            cells = [
                _cell(own, figure, with_interval=figure == "calibration") for figure in _TITLES
            ]
        rate = f"{group['positives'] / group['examples']:.1%}"
        rows.append((group["value"][:48], f"{group['examples']:,}", rate, *cells))
    return columns(rows)


def _cell(
    side: dict[str, Any], figure: str, *, signed: bool = False, with_interval: bool = True
) -> str:
    form, interval = "+.4f" if signed else ".4f", side["intervals"][figure]
    if side[figure] is None:
        return "-"
    ends = f" ({interval[0]:{form}}, {interval[1]:{form}})" if interval and with_interval else ""
    return f"{side[figure]:{form}}{ends}"
