from typing import Annotated, Any, Literal

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import option
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.output import columns
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError


@takes(*shared.COLUMNS, "weight", "window", *shared.TOPICS)
def check(
    flags: Flags,
    logs: shared.OptionalLogs = None,
    rows: Annotated[int, shared.ROWS] = 50_000,
    write_config: shared.WriteConfig = None,
    numbers: Annotated[
        Literal["quantiles", "linear"] | None,
        option("quantiles|linear", "In it, give numbers edges, or a mean, scale and clip."),
    ] = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Show how events would be read, without learning.

    It reads the start of the logs, or with no LOG, of the Kafka topics.
    """
    settings = flags.settings_for(logs)
    if not logs and not settings.kafka.servers:
        raise ConfigError("Give log files to check, or --kafka HOST:PORT.")
    if flags.clicks or flags.label:
        flags.check_labels(logs)
    if numbers and not write_config:
        raise ConfigError("--numbers goes with --write-config FILE.toml.")
    output = write_config and flags.output(write_config, overwrite, logs)
    from stream_ctr.analysis.check.starter import starter_config
    from stream_ctr.analysis.check.study import check_files, check_topics

    checked = (
        check_files(settings, logs, flags.clicks or (), rows)
        if logs
        else check_topics(settings, rows)
    )
    lines = [*_table(checked.report["fields"]), "", *_findings(checked.report)]
    if output:
        output.write_text(starter_config(settings, checked, numbers))
        lines += ["", f"Wrote {output}. Read it over, then pass it as --config."]
    flags.print(checked.report | {"file": output and str(output)}, lines)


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
            f"sample's time name one of its impressions, and {report['late']:,} are late."
        )
    if delays := report.get("click_delay_seconds"):
        listed = ", ".join(
            f"{p} {describe_duration(delay * SECOND)}" for p, delay in delays.items()
        )
        lines.append(f"Click delay: {listed}. A window of {report['suggested_window']} covers 99%.")
    for role, reasons in report["reject_reasons"].items():
        lines += [f"Rejected: {count:,} {role}: {reason}" for reason, count in reasons.items()]
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    return lines + [f"Suspect: {suspect['message']}" for suspect in report["suspects"]]
