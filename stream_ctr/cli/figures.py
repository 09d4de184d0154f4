"""A model's figures for people, as `replay`, `train` and `status` print them."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

_COUNTED = {
    "sampled_out": "sampled out",
    "rejected_impressions": "rejected",
    "rejected_clicks": "rejected",
}


def figure_lines(report: Mapping[str, Any]) -> Iterator[str]:
    for name, value in figure_rows(report):
        yield f"{name:<13}{value}"


def figure_rows(report: Mapping[str, Any]) -> list[tuple[str, str]]:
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
