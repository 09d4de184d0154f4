"""Passes traffic to an outlet until it ends, or the operator has had enough."""

import logging
import time
from collections.abc import Iterator

from stream_ctr.simulation.outlets import Outlet
from stream_ctr.simulation.pacing import Chunk
from stream_ctr.simulation.traffic import Traffic
from stream_ctr.training.runtime import Runtime

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 10


def send(
    traffic: Traffic, chunks: Iterator[Chunk], outlet: Outlet, runtime: Runtime
) -> dict[str, int]:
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
