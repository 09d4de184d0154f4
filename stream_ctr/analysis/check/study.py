"""Shows how a sample of events would be read, without learning."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.check.paths import other_paths
from stream_ctr.analysis.check.sample import Sample
from stream_ctr.backfill.file_log import open_files
from stream_ctr.backfill.label_checks import LabelCheck
from stream_ctr.backfill.logs import Log, timeless
from stream_ctr.backfill.profile import FieldProfile, Suspect, find_suspects, profile_fields
from stream_ctr.config import DAY, SECOND, Config, describe_duration
from stream_ctr.examples import UNLABELLED, Records
from stream_ctr.join import delays
from stream_ctr.join.id_log import IdLog
from stream_ctr.join.joiner import Joiner
from stream_ctr.store.state import Counters
from stream_ctr.training.alerts import REUSED_IDS

_MOST_CLICKS = 5_000_000


class Checked(NamedTuple):
    report: dict[str, Any]
    fields: list[FieldProfile]


def check_files(config: Config, logs: Sequence[str], clicks: Sequence[str], limit: int) -> Checked:
    return _check(config, *open_files(config, logs, clicks), limit)


def check_topics(config: Config, limit: int) -> Checked:
    from stream_ctr.backfill.topic_log import ALL_TIME, open_topics
    from stream_ctr.sources.kafka.cluster import KafkaCluster

    with closing(KafkaCluster(config.kafka)) as cluster:
        return _check(config, *open_topics(config, config.join, cluster, ALL_TIME), limit)


def _check(config: Config, logs: Sequence[Log], click_logs: Sequence[Log], limit: int) -> Checked:
    shown = Sample(config, logs, limit, inspect=True)
    clicks = Sample(config, click_logs, _MOST_CLICKS, inspect=False)
    rows, histogram = shown.rows, np.zeros(delays.BINS, np.int64)
    joiner = Joiner(config.join, IdLog(), IdLog(), histogram)
    joiner.add_clicks(clicks.rows, timeless(clicks.rows))
    tally = joiner.join(rows, timeless(rows), timeless(rows))
    labels = rows["label"][rows["label"] != UNLABELLED]
    has_labels = len(labels) and (click_logs or config.events.label)

    fields = profile_fields(shown.batches, rows["label"]) if len(labels) else []
    suspects = find_suspects(fields) if len(labels) else []
    if tally.reused_ids > len(rows) / 20:
        message = f"{tally.reused_ids / len(rows):.0%} of impressions {REUSED_IDS}"
        suspects.append(Suspect("reused ids", None, message))
    if has_labels:
        suspects += _suspect_labels(rows, joined=bool(click_logs))
    report: dict[str, Any] = {
        "impressions": len(rows) + shown.reasons.total(),
        "duplicates": tally.duplicates,
        "click_rate": float(labels.mean()) if has_labels else None,
        "fields": [*map(_describe, fields), *other_paths(shown.records, logs[0].shape)],
        "rejected": shown.reasons.total() + clicks.reasons.total(),
        "rejected_impressions": shown.reasons.total(),
        "rejected_clicks": clicks.reasons.total(),
        "reject_reasons": {
            "impressions": dict(shown.reasons.most_common(10)),
            "clicks": dict(clicks.reasons.most_common(10)),
        },
        "warnings": shown.warnings + clicks.warnings,
    }
    if click_logs:
        report |= {
            "clicks": len(clicks.rows) + clicks.reasons.total(),
            "click_match_rate": _match_rate(shown, clicks.rows),
            "late": tally.late,
            **_describe_delays(histogram),
            "click_fields": other_paths(clicks.records, click_logs[0].shape),
        }
    return Checked(report | {"suspects": [suspect._asdict() for suspect in suspects]}, fields)


def _suspect_labels(rows: Records, *, joined: bool) -> list[Suspect]:
    labels = LabelCheck(Counters(), joined=joined)
    labels.add(rows)
    if joined and not labels.positives:
        message = (
            "No click matches a sampled impression. Check events.id and events.click_id, and that "
            "the clicks' times are within the window."
        )
        return [Suspect("no clicks", None, message)]
    if labels.positives in (0, labels.examples):
        message = "Every sampled row has the same label. Are the rows sorted by it?"
        return [Suspect("one label", None, message)]
    problem = labels.problem()
    return [Suspect("label order", None, problem)] if problem else []


def _match_rate(shown: Sample, clicks: Records) -> float | None:
    """Clicks from beyond the sample cannot be expected to match it."""
    last = np.inf if shown.is_whole else shown.rows["ts"].max(initial=0)
    named = np.isin(clicks["id"], shown.rows["id"])
    expected = int(np.count_nonzero(named | (clicks["ts"] <= last)))
    return int(named.sum()) / expected if expected else None


def _describe_delays(histogram: NDArray[np.int64]) -> dict[str, Any]:
    if not histogram.any():
        return {"click_delay_seconds": None, "suggested_window": None}
    found = {f"p{p}": delays.percentile(histogram, p / 100) or 0 for p in (50, 90, 99)}
    window = min(max(found["p99"] * 1.1, 10 * SECOND), 365 * DAY)
    return {
        "click_delay_seconds": {name: round(delay / SECOND, 3) for name, delay in found.items()},
        "suggested_window": describe_duration(window),
    }


def _describe(field: FieldProfile) -> dict[str, Any]:
    role = field.name.partition(".")[0]
    figures = {"presence": field.presence, "cardinality": field.distinct, "auc": field.auc}
    return {"name": field.name, "role": role, "kind": field.kind, **figures}
