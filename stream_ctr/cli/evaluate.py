from typing import Annotated, Any

import typer

from stream_ctr.cli import options, studies
from stream_ctr.cli.columns import columns
from stream_ctr.cli.output import print_json, printable
from stream_ctr.cli.progress import progress_bar

_TITLES = {
    "log_loss": "log loss",
    "normalized_entropy": "normalized entropy",
    "auc": "AUC",
    "calibration": "calibration",
}


def evaluate(
    logs: studies.Files,
    clicks: options.Clicks = None,
    label: options.Label = None,
    item: options.Item = None,
    ignore: options.Ignore = None,
    store: options.Store = None,
    model: options.Model = None,
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A second model, or MODEL@VERSION.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Also for each value of this field.")
    ] = None,
    include_learned: Annotated[
        bool, typer.Option("--include-learned", help="Keep rows that a model has learned.")
    ] = False,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="For the bootstrap.")] = 0,
    config: options.ConfigFile = None,
    window: options.Window = None,
    no_guard: options.NoGuard = False,
    as_json: options.Json = False,
) -> None:
    """Judge a frozen model, or two side by side, on logs that they have not learned."""
    with progress_bar() as show:
        studied = studies.study_logs(
            logs,
            clicks,
            label,
            item,
            ignore,
            config,
            window,
            no_guard,
            show,
            store=store,
            model=model,
        )
        from stream_ctr.analysis import evaluation
        from stream_ctr.analysis.subjects import own_subject, stored_subject
        from stream_ctr.config import DEFAULT_STORE
        from stream_ctr.store import open_store

        settings = studied.config
        with open_store(settings.store or DEFAULT_STORE) as opened:
            subjects = own_subject(opened, settings, as_served=not settings.model)
            subjects += [stored_subject(opened, against, settings)] if against else []
        result = evaluation.evaluate(studied, subjects, by, seed, include_learned=include_learned)
    if as_json:
        print_json(result)
        return
    print(*map(printable, _lines(result)), sep="\n")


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
