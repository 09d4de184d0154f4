"""Results go to standard output; progress, logs and errors to standard error."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import orjson

from stream_ctr.errors import ConfigError

_LOG_FORMAT = "STREAM_CTR_LOG_FORMAT"
_COUNTED = {
    "sampled_out": "sampled out",
    "rejected_impressions": "rejected",
    "rejected_clicks": "rejected",
}


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        _write(record, f"{datetime.fromtimestamp(record.created):%H:%M:%S} {level}")


def _write(record: logging.LogRecord, text_prefix: str) -> None:
    message = printable(record.getMessage())
    trace = record.exc_info and logging.Formatter().formatException(record.exc_info)
    if _logs_json():
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        # ASCII, whatever the locale, and safe with the lone surrogates of undecodable paths.
        line = json.dumps(entry | ({"traceback": trace} if trace else {}))
    else:
        line = text_prefix + message + (f"\n{trace}" if trace else "")
    # Looked up each time, as a progress bar replaces it while it is on show.
    sys.stderr.write(f"{line}\n")


def _logs_json() -> bool:
    return os.environ.get(_LOG_FORMAT) == "json"


def set_log_format(name: str | None) -> str | None:
    """Kept in the environment, so that worker processes inherit it."""
    if name not in (None, "text", "json"):
        raise ConfigError(f"--log-format (or {_LOG_FORMAT}) should be text or json, not {name!r}.")
    if name:
        os.environ[_LOG_FORMAT] = name
    if _logs_json():
        logging.captureWarnings(True)
        sys.excepthook = lambda *error: logging.critical("Unexpected error.", exc_info=error)
    return name


def print_last_words(error: Exception, *, is_failure: bool = True) -> None:
    """Why the command ends."""
    level = logging.ERROR if is_failure else logging.INFO
    record = logging.LogRecord("stream_ctr", level, "", 0, error, None, None)
    _write(record, "error: " if is_failure else "")


def printable(text: str) -> str:
    """Events can put anything in a name, even terminal escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def start_logging() -> None:
    logging.basicConfig(handlers=[_ToStandardError()], force=True)
    logging.getLogger("stream_ctr").setLevel(logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # we report its failures ourselves, once


def print_json(document: Mapping[str, Any]) -> None:
    print(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY).decode())


def print_result(result: Mapping[str, Any], sentence: str, *, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print(printable(sentence))


def print_report(report: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    for name, value in report_rows(report):
        print(f"{name:<13}{printable(value)}")


def report_rows(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    from stream_ctr.config import SECOND, describe_duration

    def counts(*names: str) -> str:
        shown = [name for index, name in enumerate(names) if report[name] or not index]
        return ", ".join(f"{report[name]:,} {_COUNTED.get(name, name)}" for name in shown)

    def figures(among: Mapping[str, Any], *names: str) -> str:
        known = [name for name in names if among[name] is not None]
        listed = ", ".join(f"{name.replace('_', ' ')} {among[name]:.4f}" for name in known)
        return listed.replace("auc", "AUC")

    def away(time: str) -> str:
        seconds = (datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds()
        return describe_duration(abs(seconds) * SECOND)

    impressions = counts("learned", "sampled_out", "duplicates", "rejected_impressions", "skipped")
    clicks = counts("matched", "repeated", "late", "unmatched", "rejected_clicks", "pending")
    delays = report["click_delay_seconds"].items()
    rate = report["click_rate"] or 0
    recent, lag, rates = report["recent"], report["lag"], report.get("per_second") or {}
    lately = figures(recent, "log_loss", "normalized_entropy", "auc", "calibration")
    table = f"{report['occupancy']:.2%} of the table in use"
    if "digest" in report:
        table = f"{report['nonzero_weights']:,} nonzero, {table}, digest {report['digest']}"
    rows = [
        (
            "Model",
            f"{report['model']}, version {report['version']}, {away(report['committed_at'])} old",
        ),
        ("Trainer", (report["trainer"] or "none running") if "trainer" in report else ""),
        ("Impressions", f"{report['impressions']:,} read: {impressions}"),
        ("Clicks", f"{report['clicks']:,} read: {clicks}" if report["clicks"] else ""),
        ("Click rate", f"{rate:.2%} ({report['positives']:,} positives)"),
        ("Click delay", ", ".join(f"{p} {describe_duration(s * SECOND)}" for p, s in delays if s)),
        ("Per second", ", ".join(f"{count:,.0f} {name}" for name, count in rates.items())),
        ("Lag", _describe_lag(lag) if lag else ""),
        ("Loss", figures(report, "log_loss", "normalized_entropy")),
        ("Ranking", figures(report, "auc", "calibration", "served_calibration")),
        ("Recent", lately and f"{lately} (last {recent['examples']:,})"),
        ("", figures(recent, "served_calibration")),
        ("Scores", ", ".join(f"{p} {score:.3g}" for p, score in recent["scores"].items())),
        *(
            ("Outcome", f"{name}: {report['outcomes_reached'][name]:,}, calibration {ratio:.4f}")
            for name, ratio in report["outcome_calibration"].items()
            if ratio is not None
        ),
        ("Weights", table),
        *(("Alert", alert) for alert in report["alerts"]),
    ]
    if not 0 < report["positives"] < report["learned"]:
        rows.append(("Not served", "until it has learned both clicked and unclicked impressions"))
    rows += [("Left out", span) for span in report.get("left_out", ())]
    if pin := report.get("pinned_version"):
        rows.append(("PINNED", f"Scorers serve version {pin}, until `stream-ctr rollback --undo`."))
    if held := report["held"]:
        rows.append(("HELD", f"for {away(held['since'])}. {held['reason']}"))
        if held["expires"]:
            is_past = datetime.fromisoformat(held["expires"]) < datetime.now(UTC)
            when = "at any moment" if is_past else f"in {away(held['expires'])}"
            rows.append(("", f"Kafka's retention starts to delete the held impressions {when}."))
        rows.append(("", "If this is the new normal, run `stream-ctr resume`."))
    if problem := report.get("store_problem"):
        rows.append(("STORE", f"{problem} These figures are the last that it gave."))
    return [(name, value) for name, value in rows if value]


def _describe_lag(lag: Mapping[str, Any]) -> str:
    waiting = " and ".join(f"{count:,} {topic}" for topic, count in lag["records"].items())
    return f"{lag['seconds']:,.1f}s, with {waiting} waiting, at the last commit"
