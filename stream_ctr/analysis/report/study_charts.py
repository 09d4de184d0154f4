"""The curves of `tune` and `select`."""

from collections.abc import Callable

from matplotlib.axes import Axes

from stream_ctr.analysis.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    Chart,
    as_counts,
    chart,
    log_x,
)
from stream_ctr.analysis.report.studies import Selection, Trial, Tuning

_PENALTIES = {
    "No penalty": (GREY, "s"),
    "Lasso": (ORANGE, "^"),
    "Ridge": (GREEN, "D"),
    "Elastic net": (PURPLE, "o"),
}


def tuning_charts(tuning: Tuning) -> list[Chart]:
    def by_rate(axes: Axes) -> None:
        _plot_trials(axes, tuning, lambda trial: trial.alpha)
        axes.set_xlabel("alpha (log scale)")
        log_x(axes)

    def by_size(axes: Axes) -> None:
        _plot_trials(axes, tuning, lambda trial: trial.nonzero_weights)
        axes.set_xlabel("Nonzero weights")
        as_counts(axes.xaxis)

    rate = (
        "Each mark is a setting that was tried, and the ring is the one chosen. Lower is better; a "
        "flat valley means that the exact rate matters little."
    )
    size = "Marks towards the bottom left give the same loss from a smaller model."
    return [chart("Loss by learning rate", rate, by_rate), chart("Loss by size", size, by_size)]


def _plot_trials(axes: Axes, tuning: Tuning, along: Callable[[Trial], float]) -> None:
    for kind, (name, (color, marker)) in enumerate(_PENALTIES.items()):
        if trials := [t for t in tuning.finalists if (t.l1 > 0) + 2 * (t.l2 > 0) == kind]:
            losses = [trial.log_loss for trial in trials]
            axes.plot(list(map(along, trials)), losses, marker, color=color, ms=5, label=name)
    _ring(axes, along(tuning.best), tuning.best.log_loss)
    axes.margins(0.08)
    axes.set_ylabel("Held-out log loss")


def selection_chart(selection: Selection) -> Chart:
    if not selection.path:
        return Chart("The L1 path", "This selection has no path to show.")

    def draw(axes: Axes) -> None:
        steps = sorted(selection.path, key=lambda step: -step.l1)
        fields, losses = [step.fields for step in steps], [step.log_loss for step in steps]
        axes.plot(
            fields, losses, "o-", color=BLUE, ms=4, label="From a strong penalty to a weak one"
        )
        if selection.knee is not None:
            knee = selection.path[selection.knee]
            _ring(axes, knee.fields, knee.log_loss, "Knee")
        axes.margins(0.06)
        axes.set(xlabel="Fields kept", ylabel="Held-out log loss")
        as_counts(axes.xaxis)

    reading = "A weaker L1 penalty lets more fields in. Past the knee, they add little or nothing."
    return chart("The L1 path", reading, draw)


def _ring(axes: Axes, x: float, y: float, label: str | None = None) -> None:
    axes.plot([x], [y], "o", ms=12, mfc="none", mec=INK, mew=1.4, label=label)
