import logging
import math
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import duration, number, option
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError, StoppedError

if TYPE_CHECKING:
    from stream_ctr.simulation import Traffic
    from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)

_EVENTS_FOR_FILES = 100_000


@takes(*shared.TOPICS)
def simulate(
    flags: Flags,
    out: Annotated[
        Path | None, option("FOLDER", "Write impressions.jsonl and clicks.jsonl here.")
    ] = None,
    overwrite: shared.Overwrite = False,
    partitions: shared.Partitions = shared.PARTITIONS,
    events: Annotated[
        int | None,
        number("Impressions, not counting duplicates. Default: 100000, or no end on Kafka.", 1),
    ] = None,
    rate: Annotated[
        float, number("Impressions a second. In files it only spaces the timestamps.", 0.01, 10**7)
    ] = 1000,
    seed: Annotated[int, number("Decides the visits, the clicks and the ids.", 0)] = 0,
    shop_seed: Annotated[int, number("Decides the users and the catalogue.", 0)] = 0,
    users: Annotated[int, number("How many users the shop has.", 1)] = 3000,
    items: Annotated[int, number("How many items are on sale at a time.", 6, 10**9)] = 240,
    new_item_every: Annotated[
        int, number("Replace the oldest item every N impressions, or never if 0.", 0)
    ] = 5000,
    taste_change_at: Annotated[
        int | None, number("Change every user's tastes after N impressions.", 0)
    ] = None,
    click_delay: Annotated[
        str, option("DURATION", "The median. One click in 60 takes 30 times it.")
    ] = "20s",
    duplicates: Annotated[
        float, number("The share of events that are sent twice.", 0, 1, metavar="SHARE")
    ] = 0.01,
) -> None:
    """Make a shop's traffic, as log files or on Kafka in real time."""
    if not (flags.settings.kafka.servers or out):
        raise ConfigError("Say where the traffic goes: --out FOLDER, or --kafka HOST:PORT.")
    if out and "kafka" in flags.typed:
        raise ConfigError("Give --out or --kafka, not both.")
    flags.warn_unused(shared.TOPICS if out else (), "with --out")
    from stream_ctr.cli.signals import stoppable_runtime

    runtime = stoppable_runtime()
    from stream_ctr.simulation import Shop, Traffic
    from stream_ctr.simulation.pacing import now_ms

    traffic = Traffic(
        Shop(shop_seed, users, items, new_item_every, taste_change_at),
        seed,
        median_delay_ms=max(1, duration("--click-delay", click_delay) // 1000),
        duplicate_share=duplicates,
        # Topics outlive a run, and a trainer would drop a second run's ids as duplicates.
        id_prefix="" if out else f"{now_ms():x}-",
    )
    wanted = events or (_EVENTS_FOR_FILES if out else math.inf)
    if out:
        report = _write(traffic, out, int(wanted), rate, overwrite, runtime)
    else:
        report = _publish(traffic, flags, partitions, wanted, rate, runtime)
    flags.print(report, _summary(report))
    if traffic.moment < wanted < math.inf:
        raise StoppedError(f"Stopped after {traffic.moment:,} of {wanted:,} impressions.")


def _write(
    traffic: "Traffic", folder: Path, events: int, rate: float, overwrite: bool, runtime: "Runtime"
) -> dict[str, Any]:
    from stream_ctr.simulation.outlets import log_paths, to_logs
    from stream_ctr.simulation.pacing import in_simulated_time
    from stream_ctr.simulation.sending import send

    with to_logs(folder, overwrite=overwrite) as outlet:
        counts = send(traffic, in_simulated_time(traffic, events, rate), outlet, runtime)
    del counts["clicks_sent_early"]  # a file has no "now"
    impressions, clicks = map(str, log_paths(folder))
    command = shlex.join(["stream-ctr", "replay", impressions, "--clicks", clicks])
    return {**counts, "impressions_to": impressions, "clicks_to": clicks, "next": [command]}


def _publish(
    traffic: "Traffic",
    flags: Flags,
    partitions: int,
    events: float,
    rate: float,
    runtime: "Runtime",
) -> dict[str, Any]:
    from stream_ctr.simulation.outlets import to_kafka
    from stream_ctr.simulation.pacing import in_real_time
    from stream_ctr.simulation.sending import send

    settings, command = flags.settings.kafka, _train_command(flags, traffic.median_delay_ms)
    with to_kafka(settings, partitions=partitions) as outlet:
        logger.info("Publishing %s impressions a second. Ctrl-C stops.", f"{rate:,.10g}")
        logger.info("To learn from them meanwhile: %s", command)
        counts = send(traffic, in_real_time(traffic, events, rate), outlet, runtime)
    return {
        **counts,
        "impressions_to": settings.impressions_topic,
        "clicks_to": settings.clicks_topic,
        "next": [f"{command} --until-caught-up"],
    }


def _train_command(flags: Flags, median_delay_ms: float) -> str:
    from stream_ctr.config import DEFAULT_STORE, JoinSettings, format_duration

    settings = flags.settings.kafka
    words = ["stream-ctr", "train", "--kafka", str(settings.servers)]
    words += ["--config", str(flags.config)] if flags.config else []
    for name in ("impressions_topic", "clicks_topic"):
        if name in settings.model_fields_set:
            words += [f"--{name.replace('_', '-')}", getattr(settings, name)]
    if not (flags.settings.store or os.environ.get("STREAM_CTR_STORE")):
        words += ["--store", DEFAULT_STORE]
    window = 30 * round(median_delay_ms) * 1000  # takes in all but one click in 60
    if window != JoinSettings().window:
        words += ["--window", format_duration(window)]
    return shlex.join(words)


def _summary(report: dict[str, Any]) -> Iterator[str]:
    impressions = f"{report['impressions']:,} and {report['duplicates']:,} duplicates"
    clicks = f"{report['clicks']:,}"
    if early := report.get("clicks_sent_early"):
        clicks += f" ({early:,} sent at the end, ahead of their time)"
    yield f"Impressions  {impressions}, in {report['impressions_to']}"
    yield f"Clicks       {clicks}, in {report['clicks_to']}"
    yield f"Next         {report['next'][0]}"
