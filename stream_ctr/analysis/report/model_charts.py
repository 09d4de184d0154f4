"""The charts of a stored model. One that has nothing to draw says why instead."""

from datetime import UTC

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import NullLocator

from stream_ctr.analysis.report import series
from stream_ctr.analysis.report.drawing import (
    BLUE,
    GREY,
    ORANGE,
    PALE_BLUE,
    REFERENCE,
    Chart,
    as_counts,
    as_percents,
    chart,
    log_x,
)
from stream_ctr.config import DAY, HOUR, MINUTE, SECOND, describe_duration, format_duration
from stream_ctr.learner.formulas import N, Rates, served_weights
from stream_ctr.training.stored import StoredModel

_NEEDS_BOTH = "This needs both clicked and unclicked impressions."
_DELAY_TICKS = (
    1000,
    10_000,
    100_000,
    SECOND,
    10 * SECOND,
    MINUTE,
    10 * MINUTE,
    HOUR,
    DAY,
    30 * DAY,
)


def quality_charts(model: StoredModel) -> list[Chart]:
    if not (points := model.curve.points()):
        return [Chart("Learning curve", "Nothing has been learned yet.")]
    runs, histogram = series.stretches(points), model.metrics.histogram
    has_both = model.state.has_both_labels
    return [
        _learning(runs, has_both),
        _click_rate(runs),
        _calibration(histogram) if has_both else Chart("Calibration", _NEEDS_BOTH),
        _roc(histogram) if has_both else Chart("ROC curve", _NEEDS_BOTH),
        _scores(histogram),
    ]


def _learning(runs: series.Stretches, has_both_labels: bool) -> Chart:
    unit = series.baseline_loss(runs) if has_both_labels else runs.examples

    def draw(axes: Axes) -> None:
        learned = runs.examples.cumsum()
        axes.plot(learned, runs.loss / unit, ".-", color=PALE_BLUE, lw=1, label="Each stretch")
        axes.plot(learned, runs.loss.cumsum() / unit.cumsum(), color=BLUE, label="All so far")
        if has_both_labels:
            axes.axhline(1, label="Average click rate", **REFERENCE)
        axes.set_xlim(left=0)
        axes.set_xlabel("Impressions")
        axes.set_ylabel("Normalized entropy" if has_both_labels else "Log loss")
        as_counts(axes.xaxis)

    reading = "Lower is better. While the stretches keep falling, more data is still helping."
    if has_both_labels:
        reading += " Below 1, the model beats always predicting the average click rate."
    return chart("Learning curve", reading, draw)


def _click_rate(runs: series.Stretches) -> Chart:
    def draw(axes: Axes) -> None:
        along = runs.examples.cumsum() if runs.ends_at is None else runs.ends_at.astype("M8[us]")
        axes.plot(along, runs.positives / runs.examples, ".-", color=ORANGE, lw=1, label="Observed")
        axes.plot(along, runs.predicted / runs.examples, ".-", color=BLUE, ms=2, label="Predicted")
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.set_xlabel("Impressions" if runs.ends_at is None else "Time (UTC)")
        axes.set_ylabel("Click rate")
        as_percents(axes.yaxis)
        if runs.ends_at is None:
            as_counts(axes.xaxis)
        else:
            locator = AutoDateLocator(tz=UTC, minticks=3, maxticks=7)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=UTC))

    reading = (
        "The two lines should move together. A lasting gap means that traffic changed faster "
        "than the model followed."
    )
    return chart("Click rate, predicted and observed", reading, draw)


def _calibration(histogram: series.Counts) -> Chart:
    def draw(axes: Axes) -> None:
        predicted, observed, low, high = series.reliability(histogram)
        top = min(1.08 * max(predicted.max(), high.max()), 1.02)
        spread = observed - low, high - observed
        axes.errorbar(predicted, observed, spread, fmt="o", color=BLUE, ms=4, lw=1.2)
        axes.plot([0, top], [0, top], label="Perfectly calibrated", **REFERENCE)
        axes.set(xlim=(0, top), ylim=(0, top))
        axes.set(xlabel="Predicted click rate", ylabel="Observed click rate")
        as_percents(axes.xaxis)
        as_percents(axes.yaxis)

    reading = (
        "Each dot is a group of impressions with similar scores, with its 95% interval. On the "
        "diagonal, scores can be taken as probabilities; below it, they are too high."
    )
    return chart("Calibration", reading, draw)


def _roc(histogram: series.Counts) -> Chart:
    def draw(axes: Axes) -> None:
        unclicked, clicked = series.roc(histogram)
        axes.plot(unclicked, clicked, color=BLUE, label="This model")
        axes.fill_between(unclicked, clicked, unclicked, color=BLUE, alpha=0.08, lw=0)
        axes.plot([0, 1], [0, 1], label="Random order", **REFERENCE)
        axes.set(xlim=(0, 1), ylim=(0, 1.01))
        axes.set(xlabel="Unclicked impressions above a cut-off", ylabel="Clicked ones above it")
        as_percents(axes.xaxis)
        as_percents(axes.yaxis)

    reading = (
        "The further the curve bows to the top left, the better the ranking; the area under it is "
        f"the AUC. The best-scored 10% of impressions got {series.clicks_in_top(histogram, 0.1):.0%} "
        "of the clicks."
    )
    return chart("ROC curve", reading, draw)


def _scores(histogram: series.Counts) -> Chart:
    def draw(axes: Axes) -> None:
        edges, bars = series.score_bars(histogram)
        for counts, name, color in zip(
            bars.T, ("Not clicked", "Clicked"), (BLUE, ORANGE), strict=True
        ):
            if counts.any():
                axes.stairs(counts / counts.sum(), edges, color=color, fill=True, alpha=0.15)
                axes.stairs(counts / counts.sum(), edges, color=color, lw=1.4, label=name)
        axes.set(xlabel="Predicted click rate (log scale)", ylabel="Share of each group")
        log_x(axes)
        as_percents(axes.xaxis)
        as_percents(axes.yaxis)

    reading = "The less the two shapes overlap, the better the model tells clicks from the rest."
    return chart("Score distribution", reading, draw)


def delay_chart(model: StoredModel) -> Chart:
    counters, window = model.state.counters, model.state.settings.join.window
    if not model.delays.any():
        why = (
            "No click has matched an impression." if counters.clicks else "No clicks log was read."
        )
        return Chart("Click delays", f"There are no delays to show. {why}")

    def draw(axes: Axes) -> None:
        delays, shares = series.delay_curve(model.delays)
        start = min(delays[np.searchsorted(shares, 0.002)], window) / 3
        end = 3 * max(delays[-1], window)
        along = np.r_[min(start, delays[0]), delays, end]
        axes.step(along, np.r_[0, shares, 1], where="post", color=BLUE, label="Clicks so far")
        axes.axvline(window, color=ORANGE, lw=1.4, label=f"Window, {format_duration(window)}")
        axes.axvspan(window, end, color=GREY, alpha=0.1, lw=0)
        axes.set_xscale("log")
        axes.set_xticks(_DELAY_TICKS, list(map(describe_duration, _DELAY_TICKS)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlim=(start, end), ylim=(0, 1.02))
        axes.set(xlabel="Time since the impression (log scale)", ylabel="Share of clicks")
        as_percents(axes.yaxis)

    late = counters.late / max(counters.matched + counters.late, 1)
    reading = (
        f"Clicks past the window are not learned: {late:.1%} fell outside it. If the curve still climbs "
        "there, a longer window catches more, but the model learns later."
    )
    return chart("Click delays", reading, draw)


def weight_chart(model: StoredModel) -> Chart:
    hashed = model.table[:-1]
    weights = served_weights(hashed[hashed[:, N] > 0], Rates.of(model.state.settings.learner))
    weights = weights[weights != 0]
    if not len(weights):
        return Chart("Weights", "No feature has a weight yet: only the bias predicts.")

    def draw(axes: Axes) -> None:
        reach = float(np.abs(weights).max())
        counts, edges = np.histogram(weights.astype(float), 60, (-reach, reach))
        axes.stairs(counts[:30], edges[:31], fill=True, color=PALE_BLUE, label="Lower a score")
        axes.stairs(counts[30:], edges[30:], fill=True, color=BLUE, label="Raise it")
        axes.set(yscale="log", ylim=(0.6, max(2 * counts.max(), 12)))
        axes.set(xlabel="Weight", ylabel="Nonzero weights (log scale)")
        axes.yaxis.set_minor_locator(NullLocator())
        as_counts(axes.yaxis)

    reading = "Most weights should be small. The tails are the few features that move a score most."
    return chart("Weights", reading, draw)
