"""Shows how a sample of events would be read, without learning."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_ctr.analysis.paths import other_paths
from stream_ctr.backfill.logs import Log, Piece, Taken
from stream_ctr.backfill.preflight import refuse_dates_as_digits
from stream_ctr.backfill.profile import FieldProfile, Suspect, find_suspects, profile_fields
from stream_ctr.config import SECOND, Config, describe_duration
from stream_ctr.errors import InputError
from stream_ctr.examples import EXAMPLE, UNLABELLED
from stream_ctr.features.encoder import Encoded, Encoder
from stream_ctr.features.problems import BLANK
from stream_ctr.features.records import RawRecords
from stream_ctr.join import delays
from stream_ctr.join.id_log import IdLog
from stream_ctr.join.joiner import Joiner
from stream_ctr.training.alerts import REUSED_IDS

_MOST_CLICKS = 5_000_000
_RAW_RECORDS = 1000


class Checked(NamedTuple):
    report: dict[str, Any]
    fields: list[FieldProfile]


class _Sample:
    """The start of some logs, encoded."""

    def __init__(self, config: Config, logs: Sequence[Log], limit: int, *, inspect: bool) -> None:
        self.batches: list[Encoded] = []
        self.records: list[bytes] = []
        self.reasons: Counter[str] = Counter()
        self.warnings = [warning for log in logs[:1] for warning in log.warnings]
        self.is_whole, self._read = True, 0
        # Crosses would only take time and memory here.
        features = config.features.model_copy(update={"crosses": ()})
        for log in logs:
            encoder = Encoder(features, log.shape)
            for piece in self._pieces(log, limit):
                raw = RawRecords(piece.raw.data, piece.raw.starts[: limit - self._read + 1])
                self.is_whole &= len(raw.starts) == len(piece.raw.starts)
                self._read += len(raw.starts) - 1
                wanted = min(_RAW_RECORDS - len(self.records), len(raw.starts) - 1)
                self.records += map(raw.record, range(wanted))
                for encoded in encoder.encode_all(raw, inspect=inspect):
                    self.batches.append(encoded)
                    for index in np.flatnonzero(encoded.problems > BLANK).tolist():
                        record = raw.record(encoded.first + index)
                        reason = log.explain(
                            record, encoder.explain(encoded.problems[index], record)
                        )
                        self.reasons[reason.partition(": line ")[0]] += 1
        parts = (encoded.examples.rows for encoded in self.batches)
        self.rows = np.concatenate([np.empty(0, EXAMPLE), *parts], dtype=EXAMPLE)
        try:
            refuse_dates_as_digits(logs[0].name if logs else "", self.rows, config.events)
        except InputError as error:
            self.warnings.append(str(error))

    def _pieces(self, log: Log, limit: int) -> Iterator[Piece]:
        for piece in log.pieces(Taken(set(), {}), from_start=True):
            if self._read >= limit:
                self.is_whole = False
                return
            yield piece


def check(config: Config, logs: Sequence[Log], click_logs: Sequence[Log], limit: int) -> Checked:
    shown = _Sample(config, logs, limit, inspect=True)
    clicks = _Sample(config, click_logs, _MOST_CLICKS, inspect=False)
    rows, histogram = shown.rows, np.zeros(delays.BINS, np.int64)
    joiner = Joiner(config.join, IdLog(), IdLog(), histogram)
    joiner.add_clicks(clicks.rows, np.zeros(len(clicks.rows), np.int64))
    timeless = np.zeros(len(rows), np.int64)
    tally = joiner.join(rows, timeless, timeless)
    labels = rows["label"][rows["label"] != UNLABELLED]

    fields = profile_fields(shown.batches, rows["label"]) if len(labels) else []
    suspects = find_suspects(fields) if len(labels) else []
    if tally.reused_ids > len(rows) / 20:
        message = f"{tally.reused_ids / len(rows):.0%} of impressions {REUSED_IDS}"
        suspects.append(Suspect("reused ids", None, message))
    report: dict[str, Any] = {
        "impressions": len(rows) + shown.reasons.total(),
        "duplicates": tally.duplicates,
        "click_rate": float(labels.mean()) if len(labels) else None,
        "fields": [*map(_describe, fields), *other_paths(shown.records, logs[0].shape)],
        "rejected_impressions": dict(shown.reasons.most_common(10)),
        "rejected_clicks": dict(clicks.reasons.most_common(10)),
        "warnings": shown.warnings + clicks.warnings,
    }
    if click_logs:
        # Clicks from beyond the sample cannot be expected to match it.
        times = clicks.rows["ts"]
        last = np.inf if shown.is_whole else rows["ts"].max(initial=0)
        named = np.isin(clicks.rows["id"], rows["id"])
        expected = int(np.count_nonzero(named | (times <= last)))
        p50, p90, p99 = (delays.percentile(histogram, share) for share in (0.5, 0.9, 0.99))
        report |= {
            "clicks": len(times) + clicks.reasons.total(),
            "click_match_rate": int(named.sum()) / expected if expected else None,
            "late_clicks": tally.late,
            "click_delay_seconds": p50
            and p90
            and p99
            and {"p50": p50 / SECOND, "p90": p90 / SECOND, "p99": p99 / SECOND},
            "suggested_window": p99 and describe_duration(max(p99 * 1.1, 10 * SECOND)),
            "click_fields": other_paths(clicks.records, click_logs[0].shape),
        }
        if len(rows) and not tally.matched:
            message = "No click matches a sampled impression. Check events.id and events.click_id."
            suspects.append(Suspect("no clicks", None, message))
    return Checked(report | {"suspects": [suspect._asdict() for suspect in suspects]}, fields)


def _describe(field: FieldProfile) -> dict[str, Any]:
    role = field.name.partition(".")[0]
    figures = {"presence": field.presence, "cardinality": field.distinct, "auc": field.auc}
    return {"name": field.name, "role": role, "kind": field.kind, **figures}
