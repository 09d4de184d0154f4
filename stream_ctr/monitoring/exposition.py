"""Turns figures into Prometheus metrics, by the table."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from stream_ctr.monitoring.table import METRICS, Definition

_FAMILIES = {"counter": CounterMetricFamily, "gauge": GaugeMetricFamily}


def model_metrics(figures: Mapping[str, Any]) -> Iterator[Metric]:
    """The metrics that `Scorer.stats()` or a trainer's figures hold. An unknown figure has none."""
    for definition in METRICS:
        labels = [figures["model"]] if definition.of_model else []
        figure = _look_up(figures, definition.key)
        if definition.is_flag and definition.key in figures:
            figure = bool(figure)
        if figure is None:
            continue
        if definition.kind == "histogram":
            yield _histogram(definition, labels, figure)
            continue
        family: Any = _FAMILIES[definition.kind](
            definition.name, definition.help, labels=definition.labels
        )
        for part, value in figure.items() if definition.by else [(None, figure)]:
            if value is not None:
                family.add_metric([*labels, part] if definition.by else labels, float(value))
        if family.samples:
            yield family


def _look_up(figures: Mapping[str, Any], dotted: str) -> Any:
    found: Any = figures
    for key in dotted.split("."):
        found = None if found is None else found.get(key)
    return found


def _histogram(definition: Definition, labels: list[str], figure: Mapping[str, Any]) -> Metric:
    """The figure has `counts`, one for each bucket alone, and `sum`."""
    family = HistogramMetricFamily(definition.name, definition.help, labels=definition.labels)
    buckets = cumulative_buckets(definition.bounds, figure["counts"])
    family.add_metric(labels, buckets, figure["sum"])
    return family


def cumulative_buckets(bounds: tuple[float, ...], counts: list[int]) -> list[tuple[str, int]]:
    return list(zip([*map(str, bounds), "+Inf"], accumulate(counts), strict=True))
