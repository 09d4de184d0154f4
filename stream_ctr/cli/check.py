from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from stream_ctr.cli import options
from stream_ctr.cli.columns import columns
from stream_ctr.cli.output import print_json, printable
from stream_ctr.errors import ConfigError


def check(
    logs: options.Logs = None,
    clicks: options.Clicks = None,
    label: options.Label = None,
    item: options.Item = None,
    ignore: options.Ignore = None,
    kafka: options.Kafka = None,
    impressions_topic: options.ImpressionsTopic = None,
    clicks_topic: options.ClicksTopic = None,
    config: options.ConfigFile = None,
    window: options.Window = None,
    sample: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many records to read, from the start.")
    ] = 50_000,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Write a starter config.")
    ] = None,
    numbers: Annotated[
        Literal["quantiles", "linear"] | None,
        typer.Option(help="In it, give numbers quantile edges, or a mean, scale and clip."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show how a sample of logs, or with no LOG of the topics, would be read. Nothing is learned."""
    from stream_ctr.config import load_config

    overrides = {
        "join.window": window,
        **options.column_settings(label, item, ignore),
        **options.kafka_settings(kafka, impressions_topic, clicks_topic),
    }
    settings = load_config(config, overrides)
    if not logs and not settings.kafka.servers:
        raise ConfigError("Give log files to check, or --kafka HOST:PORT.")
    if clicks or settings.events.label:
        options.check_labels_given(settings, logs, clicks)
    if numbers and not write_config:
        raise ConfigError("--numbers goes with --write-config FILE.toml.")
    options.check_new_config(write_config)
    from stream_ctr.analysis.check import check
    from stream_ctr.analysis.starter import starter_config
    from stream_ctr.backfill.file_log import open_files

    with ExitStack() as stack:
        if logs:
            checked = check(settings, *open_files(settings, logs, clicks or ()), sample)
        else:
            from stream_ctr.backfill.topic_log import ALL_TIME, open_topics
            from stream_ctr.sources.kafka_cluster import KafkaCluster

            cluster = stack.enter_context(closing(KafkaCluster(settings.kafka)))
            checked = check(
                settings, *open_topics(settings, settings.join, cluster, ALL_TIME), sample
            )
    if write_config:
        write_config.write_text(starter_config(settings, checked, numbers), encoding="utf-8")
    if as_json:
        print_json(checked.report)
        return
    for line in (*_table(checked.report["fields"]), "", *_findings(checked.report)):
        print(printable(line))
    if write_config:
        print(f"\nWrote {write_config}. Read it over, then pass it as --config.")


def _table(fields: list[dict[str, Any]]) -> list[str]:
    rows = [("field", "role", "kind", "present", "values", "AUC alone")]
    for field in fields:
        among = f" in {field['sampled']:,}" if "sampled" in field else ""
        auc = f"{field['auc']:.3f}" if field.get("auc") else ""
        figures = f"{field['presence']:.0%}", f"{field['cardinality']:,}{among}", auc
        rows.append((field["name"][:40], field["role"], field["kind"], *figures))
    return columns(rows, "<<<")


def _findings(report: dict[str, Any]) -> list[str]:
    from stream_ctr.config import SECOND, describe_duration

    rate = "" if report["click_rate"] is None else f", {report['click_rate']:.2%} clicked"
    lines = [
        f"{report['impressions']:,} impressions sampled, {report['duplicates']:,} duplicates{rate}."
    ]
    if report.get("click_match_rate") is not None:
        lines.append(
            f"{report['clicks']:,} clicks read; {report['click_match_rate']:.1%} of those in the "
            f"sample's time name one of its impressions, and {report['late_clicks']:,} are late."
        )
    if delays := report.get("click_delay_seconds"):
        listed = ", ".join(
            f"{p} {describe_duration(delay * SECOND)}" for p, delay in delays.items()
        )
        lines.append(f"Click delay: {listed}. A window of {report['suggested_window']} covers 99%.")
    for role in ("impressions", "clicks"):
        reasons = report[f"rejected_{role}"].items()
        lines += [f"Rejected: {count:,} {role}: {reason}" for reason, count in reasons]
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    return lines + [f"Suspect: {suspect['message']}" for suspect in report["suspects"]]
