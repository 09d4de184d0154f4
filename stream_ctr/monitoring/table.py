"""Every metric that `train` and `serve` give of a model and of themselves, and where each comes from."""

from typing import Literal, NamedTuple

# Upper bounds, inclusive. A histogram has one more count, for all that is above the last.
SCORE_BOUNDS = (1e-4, 3e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
LATENCY_BOUNDS = (1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1.0)

Kind = Literal["counter", "gauge", "histogram"]


class Definition(NamedTuple):
    name: str  # as scraped; a histogram's samples add _bucket, _sum and _count
    kind: Kind
    key: str  # in the figures, dotted. Without that figure there is no sample.
    help: str
    by: str | None = None  # a label whose values are the keys of the figure
    is_flag: bool = False  # 1 if the figure is anything but null or false
    bounds: tuple[float, ...] = ()
    of_model: bool = True  # as opposed to the process, whose counts go on through a promotion

    @property
    def labels(self) -> tuple[str, ...]:
        return ("model",) * self.of_model + ((self.by,) if self.by else ())


def _counter(name: str, key: str, text: str, by: str | None = None) -> Definition:
    return Definition(f"stream_ctr_{name}_total", "counter", key, text, by)


def _gauge(name: str, key: str, text: str, by: str | None = None) -> Definition:
    return Definition(f"stream_ctr_{name}", "gauge", key, text, by)


def _flag(name: str, key: str, text: str) -> Definition:
    return _gauge(name, key, text)._replace(is_flag=True)


def _histogram(name: str, key: str, text: str, bounds: tuple[float, ...]) -> Definition:
    return Definition(f"stream_ctr_{name}", "histogram", key, text, bounds=bounds)


_EVENT_COUNTERS = (
    ("impressions", "impressions", "Impressions read."),
    ("learned", "learned", "Impressions learned."),
    ("positives", "positives", "Learned impressions that were clicked."),
    ("sampled_out", "sampled_out", "Impressions left out by sampling."),
    ("duplicates", "duplicates", "Impressions dropped for a repeated id."),
    ("reused_ids", "reused_ids", "Duplicates whose features differed from the first copy's."),
    ("rejected_impressions", "rejected_impressions", "Impressions set aside as bad."),
    ("skipped", "skipped", "Held impressions that were skipped."),
    ("clicks", "clicks", "Clicks read."),
    ("matched_clicks", "matched", "Clicks that made an impression positive."),
    ("repeated_clicks", "repeated", "Clicks on an impression that was positive without them."),
    ("late_clicks", "late", "Clicks that missed the window or the deadline."),
    ("unmatched_clicks", "unmatched", "Clicks whose impression never came."),
    ("rejected_clicks", "rejected_clicks", "Clicks set aside as bad."),
    ("lost_offsets", "lost_offsets", "Records that Kafka deleted before they were read."),
)
_QUALITY = {
    "log_loss": "Log loss",
    "normalized_entropy": "Log loss over that of always predicting the click rate",
    "auc": "Area under the ROC curve",
    "calibration": "Predicted over real clicks",
    "served_calibration": "The sum of served.score over real clicks",
}

MODEL_METRICS = (
    *(_counter(*row) for row in _EVENT_COUNTERS),
    _gauge("pending_clicks", "pending", "Clicks that wait for their impression."),
    _gauge("model_age_seconds", "age", "Time since the model's last commit."),
    _gauge("lag_records", "lag.records", "Records in Kafka that are not taken yet.", "topic"),
    _gauge("lag_seconds", "lag.seconds", "How long the next impression has been due."),
    _gauge("click_delay_seconds", "click_delay_seconds", "Delay of clicks.", "percentile"),
    _flag("held", "held", "1 while the click guard holds learning."),
    _gauge(
        "held_retention_seconds",
        "held_retention_seconds",
        "Time until Kafka's retention reaches the held impressions. Only during a hold.",
    ),
    _gauge("alert", "alert_kinds", "1 while the trainer raises this alert.", "kind"),
    _counter("drift_alarms", "drift_alarms", "Drift alarms raised, on loss or on scores.", "kind"),
    *(_gauge(name, name, f"{text}, over the model's life.") for name, text in _QUALITY.items()),
    *(_gauge(f"recent_{n}", f"recent.{n}", f"{text}, lately.") for n, text in _QUALITY.items()),
    _gauge("recent_examples", "recent.examples", "How many examples the recent figures cover."),
    _gauge("recent_click_rate", "recent.click_rate", "The share of those that were clicked."),
    _gauge("recent_mean_score", "recent.mean_score", "Their mean prediction."),
    _gauge("recent_score", "recent.scores", "Their predictions' distribution.", "percentile"),
    _counter("outcomes", "outcomes_reached", "Examples by their furthest outcome.", "outcome"),
    _gauge("outcome_calibration", "outcome_calibration", "Predicted over real.", "outcome"),
    _gauge("table_occupancy_ratio", "occupancy", "The share of the table's slots in use."),
)
TRAINER_METRICS = (
    _flag("trainer_active", "active", "1 if this trainer holds the model, 0 if it stands by."),
    _flag("trainer_ready", "ready", "1 if /readyz passes."),
    _flag("kafka_problem", "kafka_problem", "1 while Kafka does not answer this trainer."),
)
WORKER_METRICS = (
    _counter(
        "worker_records", "worker.records", "Impression records that this worker has encoded."
    ),
    _counter("worker_blocks", "worker.blocks", "Blocks that it has published."),
    _counter("worker_bytes", "worker.bytes", "Their size."),
    _counter("worker_orders", "worker.orders", "Times that the trainer had it send blocks again."),
    _gauge("worker_partitions", "worker.partitions", "Impression partitions that are its share."),
    _gauge("worker_lag_records", "worker.lag", "Records in those that it has yet to encode."),
)
PROCESS_METRICS = (
    _flag("store_problem", "store_problem", "1 while this process cannot use the store."),
)
SCORER_METRICS = (
    _flag("pinned", "pinned", "1 while a rollback has pinned an earlier version."),
    *(
        definition._replace(of_model=False)
        for definition in (
            _counter("scorer_calls", "usage.calls", "Calls that were scored."),
            _counter("scorer_items", "usage.items", "Items scored."),
            _counter(
                "scorer_unknown_field_calls",
                "calls_with_unknown_fields",
                "Calls with a field that training never saw.",
            ),
            _counter(
                "scorer_missing_field_calls",
                "calls_with_missing_fields",
                "Calls without a field that is always logged.",
            ),
            _histogram(
                "scorer_latency_seconds",
                "usage.latency_seconds",
                "Time to encode and score a call's items.",
                LATENCY_BOUNDS,
            ),
            _histogram("scorer_score", "usage.scores", "A sample of the scores.", SCORE_BOUNDS),
        )
    ),
)
METRICS = (*MODEL_METRICS, *TRAINER_METRICS, *WORKER_METRICS, *PROCESS_METRICS, *SCORER_METRICS)

# The keys of `drift_alarms`, and of `alert_kinds`.
DRIFT_ALERTS = ("loss_drift", "score_drift")
ALERT_KINDS = (
    "rejected_impressions",
    "rejected_clicks",
    "duplicates",
    "reused_ids",
    "late",
    "stray_clicks",
    "unseen_fields",
    *DRIFT_ALERTS,
)
