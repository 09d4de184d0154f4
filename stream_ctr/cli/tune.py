from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_ctr.cli import options, studies
from stream_ctr.cli.columns import columns
from stream_ctr.cli.output import print_json, printable
from stream_ctr.cli.progress import progress_bar
from stream_ctr.errors import ConfigError

if TYPE_CHECKING:
    from stream_ctr.config import Config

_NAMES = ("alpha", "beta", "l1", "l2")
_MOST_SHOWN = 20


def tune(
    logs: studies.Files,
    clicks: options.Clicks = None,
    label: options.Label = None,
    item: options.Item = None,
    ignore: options.Ignore = None,
    config: options.ConfigFile = None,
    window: options.Window = None,
    penalty: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND,KIND", help="Of none, lasso, ridge and elastic-net. Default: all."
        ),
    ] = None,
    trials: Annotated[
        int,
        typer.Option(metavar="N", min=2, max=10_000, help="How many, with the present settings."),
    ] = 20,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Decides which are tried.")] = 0,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Stop no poor trial early.")
    ] = False,
    rows: studies.Rows = None,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Write the winning config.")
    ] = None,
    no_guard: options.NoGuard = False,
    as_json: options.Json = False,
) -> None:
    """Search for the best alpha, beta, L1 and L2, and check them on a later slice of the logs."""
    penalties = _penalties(penalty)
    options.check_new_config(write_config)
    with progress_bar() as show:
        studied = studies.study_logs(
            logs, clicks, label, item, ignore, config, window, no_guard, show
        )
        from stream_ctr.analysis import tuning
        from stream_ctr.analysis.dataset import load_dataset

        dataset, read = load_dataset(studied, studied.config, most_rows=rows)
        result = read | tuning.tune(
            dataset,
            studied.config,
            penalties,
            trials,
            seed,
            exhaustive=exhaustive,
            on_progress=lambda share: show(share, "Trying settings"),
        )
    if write_config:
        _write(write_config, studied.config, result)
    if as_json:
        print_json(result)
        return
    print(*_table(result), "", *_verdict(result), "", sep="\n")
    if write_config:
        print(printable(f"Wrote {write_config}. Pass it as --config to train a new --model."))
    else:
        print("[learner]", *(f"{name} = {result['best'][name]}" for name in _NAMES), sep="\n")


def _penalties(given: list[str] | None) -> list[str]:
    from stream_ctr.analysis.search_space import PENALTIES
    from stream_ctr.config import suggest

    names = [name.strip() for part in given or () for name in part.split(",")]
    for name in names:
        if name not in PENALTIES:
            raise ConfigError(f"There is no --penalty {name!r}. {suggest(name, [*PENALTIES])}")
    return [name for name in PENALTIES if name in names or not names]


def _write(path: Path, config: "Config", result: dict[str, Any]) -> None:
    from stream_ctr.analysis.config_file import model_document, write_config

    # All four, so that the file means the same if a default changes.
    document = model_document(config)
    document.setdefault("learner", {}).update({name: result["best"][name] for name in _NAMES})
    notes = [f"From `stream-ctr tune`, with {len(result['trials'])} trials.", *_verdict(result)]
    write_config(path, document, notes)


def _table(result: dict[str, Any]) -> list[str]:
    best, present = result["best"], result["present"]
    finished = [trial for trial in result["trials"] if trial["examples"] == best["examples"]]
    rows: list[tuple[str, ...]] = [("", "penalty", *_NAMES, "log loss", "weights")]
    for place, trial in enumerate(sorted(finished, key=lambda trial: trial["log_loss"])):
        marks = [mark for mark, one in (("best", best), ("present", present)) if trial == one]
        if marks or place < _MOST_SHOWN:
            values = (f"{trial[name]:g}" for name in _NAMES)
            figures = f"{trial['log_loss']:.5f}", f"{trial['nonzero_weights']:,}"
            rows.append((", ".join(marks), trial["penalty"], *values, *figures))
    slices, stopped = result["slices"], len(result["trials"]) - len(finished)
    return [
        f"Each trial learned {slices['warm_up']:,} examples, and is judged as it learns the next "
        f"{slices['choose']:,}.",
        "",
        *columns(rows, "<<"),
        *(
            [f"{stopped} more did worse on the start of the logs, and were stopped."]
            * bool(stopped)
        ),
    ]


def _verdict(result: dict[str, Any]) -> list[str]:
    test, examples = result["test"], result["slices"]["test"]
    before, after = test["present"]["log_loss"], test["best"]["log_loss"]
    where = f"On the last {examples:,} examples, which played no part in the choice"
    if result["best"] == result["present"]:
        return [f"{where}: log loss {before:.5f}.", "No trial beat the present settings."]
    low, high = (end / before for end in test["gain_interval"])
    verdict = "That is within chance: the present settings may be as good."
    if test["beyond_chance"]:
        verdict = "That is beyond chance."
    elif high < 0:
        verdict = "The present settings do better there, beyond chance."
    return [
        f"{where}:",
        f"log loss {after:.5f} against {before:.5f} at present, a gain of {test['gain'] / before:.2%} "
        f"(95% interval {low:.2%} to {high:.2%}).",
        verdict,
    ]
