from typing import TYPE_CHECKING, Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import listed, number, option, switch
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.output import columns
from stream_ctr.cli.studies import studying
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError

if TYPE_CHECKING:
    from stream_ctr.config import Config

_NAMES = ("alpha", "beta", "l1", "l2")
_MOST_SHOWN = 20


@takes(*shared.LABELLED_LOGS)
def tune(
    flags: Flags,
    logs: shared.Logs,
    penalty: Annotated[
        list[str] | None,
        option("KIND,KIND", "Of none, lasso, ridge and elastic-net. Default: all."),
    ] = None,
    trials: Annotated[int, number("How many, with the present settings.", 2, 10_000)] = 20,
    exhaustive: Annotated[bool, switch("exhaustive", "Stop no poor trial early.")] = False,
    seed: shared.Seed = 0,
    rows: shared.Rows = None,
    write_config: shared.WriteConfig = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Search for the best alpha, beta, L1 and L2.

    The winner is then checked on a later slice of the logs.
    """
    penalties = _penalties(penalty)
    output = write_config and flags.output(write_config, overwrite, logs)
    with studying(flags, logs) as (studied, show):
        from stream_ctr.analysis.tuning.study import tune

        result = tune(studied, penalties, trials, seed, show, exhaustive=exhaustive, most_rows=rows)
    lines = [*_table(result), "", *_verdict(result), ""]
    if output:
        output.write_text(_tuned_config(flags.settings, result))
        lines.append(f"Wrote {output}. Pass it as --config, to train a new --model.")
    else:
        lines += ["[learner]", *(f"{name} = {result['best'][name]}" for name in _NAMES)]
    flags.print(result | {"file": output and str(output)}, lines)


def _penalties(given: list[str] | None) -> list[str]:
    from stream_ctr.analysis.tuning.search_space import PENALTIES
    from stream_ctr.config import suggest

    names = listed(given)
    for name in names:
        if name not in PENALTIES:
            raise ConfigError(f"There is no --penalty {name!r}. {suggest(name, [*PENALTIES])}")
    return [name for name in PENALTIES if name in names or not names]


def _tuned_config(config: "Config", result: dict[str, Any]) -> str:
    from stream_ctr.analysis.config_file import config_text, model_document

    # All four, so that the file means the same if a default changes.
    document = model_document(config)
    document.setdefault("learner", {}).update({name: result["best"][name] for name in _NAMES})
    notes = [f"From `stream-ctr tune`, with {len(result['trials'])} trials.", *_verdict(result)]
    return config_text(document, notes)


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
