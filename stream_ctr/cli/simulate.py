import logging
import math
import os
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_ctr.cli import options
from stream_ctr.cli.output import print_json
from stream_ctr.errors import ConfigError

if TYPE_CHECKING:
    from stream_ctr.config import KafkaSettings
    from stream_ctr.simulation import Traffic
    from stream_ctr.simulation.outlets import Outlet
    from stream_ctr.simulation.pacing import Chunk
    from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)

_EVENTS_FOR_FILES = 100_000
_PROGRESS_SECONDS = 10


def _number(text: str, least: float, most: float = 10**15) -> Any:
    def check(value: float | None) -> float | None:
        if value is not None and not least <= value <= most:
            raise typer.BadParameter(f"{value} is not from {least:,} to {most:,}.")
        return value

    return typer.Option(metavar="N", callback=check, help=text)


def simulate(
    context: typer.Context,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write impressions.jsonl and clicks.jsonl here."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace those files if they exist.")
    ] = False,
    kafka: options.Kafka = None,
    impressions_topic: options.ImpressionsTopic = None,
    clicks_topic: options.ClicksTopic = None,
    partitions: Annotated[int, _number("Partitions of a topic that is created.", 1, 1000)] = 1,
    events: Annotated[
        int | None,
        _number("Impressions, not counting duplicates. Default: 100000, or no end on Kafka.", 1),
    ] = None,
    rate: Annotated[
        float, _number("Impressions a second. In files it only spaces the timestamps.", 0.01, 10**7)
    ] = 1000,
    seed: Annotated[int, _number("Decides the visits, the clicks and the ids.", 0)] = 0,
    shop_seed: Annotated[int, _number("Decides the users and the catalogue.", 0)] = 0,
    users: Annotated[int, _number("How many users the shop has.", 1)] = 3000,
    items: Annotated[int, _number("How many items are on sale at a time.", 6, 10**9)] = 240,
    new_item_every: Annotated[
        int, _number("Replace the oldest item every N impressions, or never if 0.", 0)
    ] = 5000,
    taste_change_at: Annotated[
        int | None, _number("Change every user's tastes after N impressions.", 0)
    ] = None,
    click_delay: Annotated[
        str, typer.Option(metavar="TIME", help="The median. One click in 60 takes 30 times it.")
    ] = "20s",
    duplicates: Annotated[float, _number("The share of events that are sent twice.", 0, 1)] = 0.01,
    as_json: options.Json = False,
) -> None:
    """Make a shop's traffic: log files at once, or Kafka records in real time."""
    if out is None and not kafka:
        raise ConfigError("Say where the traffic goes: --out FOLDER, or --kafka HOST:PORT.")
    if out is not None and options.was_typed(context, "kafka"):
        raise ConfigError("Give --out or --kafka, not both.")
    from stream_ctr.cli.signals import stoppable_runtime

    runtime = stoppable_runtime()
    from stream_ctr.config import load_config
    from stream_ctr.simulation import Shop, Traffic
    from stream_ctr.simulation.pacing import now_ms

    traffic = Traffic(
        Shop(shop_seed, users, items, new_item_every, taste_change_at),
        seed,
        median_delay_ms=_delay_ms(click_delay),
        duplicate_share=duplicates,
        # Topics outlive a run, and a trainer would drop a second run's ids as duplicates.
        id_prefix="" if out else f"{now_ms():x}-",
    )
    if out:
        report = _write(traffic, out, events or _EVENTS_FOR_FILES, rate, overwrite, runtime)
    else:
        flags = {
            "kafka.servers": kafka,
            "kafka.impressions_topic": impressions_topic,
            "kafka.clicks_topic": clicks_topic,
        }
        settings = load_config(None, flags).kafka
        report = _publish(traffic, settings, partitions, events or math.inf, rate, runtime)
    if as_json:
        print_json(report)
    else:
        _print_summary(report)


def _delay_ms(text: str) -> float:
    from stream_ctr.config import parse_duration

    try:
        return max(1, parse_duration(text) // 1000)
    except ValueError as error:
        raise ConfigError(f"--click-delay (given {text!r}) {error}.") from None


def _write(
    traffic: "Traffic", folder: Path, events: int, rate: float, overwrite: bool, runtime: "Runtime"
) -> dict[str, Any]:
    from stream_ctr.simulation.outlets import log_paths, to_logs
    from stream_ctr.simulation.pacing import in_simulated_time

    with to_logs(folder, overwrite=overwrite) as outlet:
        counts = _send(traffic, in_simulated_time(traffic, events, rate), outlet, runtime)
    del counts["clicks_sent_early"]  # a file has no "now"
    impressions, clicks = map(str, log_paths(folder))
    command = shlex.join(["stream-ctr", "replay", impressions, "--clicks", clicks])
    return {**counts, "impressions_to": impressions, "clicks_to": clicks, "next": command}


def _publish(
    traffic: "Traffic",
    settings: "KafkaSettings",
    partitions: int,
    events: float,
    rate: float,
    runtime: "Runtime",
) -> dict[str, Any]:
    from stream_ctr.simulation.outlets import to_kafka
    from stream_ctr.simulation.pacing import in_real_time

    command = _train_command(settings, traffic.median_delay_ms)
    with to_kafka(settings, partitions=partitions) as outlet:
        logger.info("Publishing %s impressions a second. Ctrl-C stops.", f"{rate:,.10g}")
        logger.info("To learn from them meanwhile: %s", command)
        counts = _send(traffic, in_real_time(traffic, events, rate), outlet, runtime)
    return {
        **counts,
        "impressions_to": settings.impressions_topic,
        "clicks_to": settings.clicks_topic,
        "next": f"{command} --until-caught-up",
    }


def _train_command(settings: "KafkaSettings", median_delay_ms: float) -> str:
    from stream_ctr.config import DEFAULT_STORE, JoinSettings, format_duration

    words = ["stream-ctr", "train", "--kafka", str(settings.servers)]
    for name in ("impressions_topic", "clicks_topic"):
        if name in settings.model_fields_set:
            words += [f"--{name.replace('_', '-')}", getattr(settings, name)]
    if not os.environ.get("STREAM_CTR_STORE"):
        words += ["--store", DEFAULT_STORE]
    window = 30 * round(median_delay_ms) * 1000  # takes in all but one click in 60
    if window != JoinSettings().window:
        words += ["--window", format_duration(window)]
    return shlex.join(words)


def _send(
    traffic: "Traffic", chunks: "Iterator[Chunk]", outlet: "Outlet", runtime: "Runtime"
) -> dict[str, int]:
    from stream_ctr.simulation.pacing import Chunk

    impressions = clicks = 0
    told_at = time.monotonic()
    for chunk in chunks:
        outlet(chunk)
        impressions, clicks = impressions + len(chunk.impressions), clicks + len(chunk.clicks)
        if runtime.stopping:
            break
        if time.monotonic() - told_at >= _PROGRESS_SECONDS:
            told_at = time.monotonic()
            logger.info(f"{traffic.moment:,} impressions and {clicks:,} clicks so far.")
    # Waiting for these could take hours, and without them the last impressions look unwanted.
    remaining = traffic.clicks_due()
    outlet(Chunk([], remaining))
    return {
        "impressions": traffic.moment,
        "duplicates": impressions - traffic.moment,
        "clicks": clicks + len(remaining),
        "clicks_sent_early": len(remaining),
    }


def _print_summary(report: dict[str, Any]) -> None:
    impressions = f"{report['impressions']:,} and {report['duplicates']:,} duplicates"
    clicks = f"{report['clicks']:,}"
    if early := report.get("clicks_sent_early"):
        clicks += f" ({early:,} sent at the end, ahead of their time)"
    print(f"Impressions  {impressions}, in {report['impressions_to']}")
    print(f"Clicks       {clicks}, in {report['clicks_to']}")
    print(f"Next         {report['next']}")
