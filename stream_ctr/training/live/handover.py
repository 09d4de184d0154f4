"""Where a model starts in topics that it has not read before, and whether it can go on in others."""

import logging

from stream_ctr.config import HOUR, MINUTE, KafkaSettings, describe_duration, describe_time
from stream_ctr.sources.kafka.feed import Gap, GapError, find_gap
from stream_ctr.sources.kafka.topics import Cluster
from stream_ctr.store.state import State, TopicPosition

logger = logging.getLogger(__name__)

# Logs do not end at one instant, nor do their clocks agree with Kafka's: start this much before,
# and let the ids tell what is new.
_OVERLAP, _LEAST_OVERLAP = 2 * HOUR, 10 * MINUTE


def find_positions(state: State, cluster: Cluster, kafka: KafkaSettings, *, skip_gap: bool) -> None:
    for role, topic in (("impressions", kafka.impressions_topic), ("clicks", kafka.clicks_topic)):
        topic_id = cluster.extent(topic).topic_id
        position = state.topics.get(f"{role}:{topic}")
        if position is None:
            position, gap = _first_position(state, cluster, topic, topic_id, role)
        else:
            gap = find_gap(cluster, topic, position.topic_id, position.offsets)
        if gap:
            if not skip_gap:
                raise GapError(gap)
            logger.warning("%s Skipping the gap.", gap.description)
            state.guard.held = None  # if the fault is still there, it will be found again
            if position.topic_id != topic_id:
                position.arrivals, state.guard.span_ends = {}, {}
            position.topic_id, position.offsets = topic_id, gap.resume_at
            state.counters.lost_offsets += gap.lost
        state.topics[f"{role}:{topic}"] = position


def starting_offsets(state: State | None, cluster: Cluster, topic: str) -> dict[int, int]:
    """The impressions that a model needs next."""
    if state is None:
        return {}
    position = state.topics.get(f"impressions:{topic}")
    return (position or _first_position(state, cluster, topic, "", "impressions")[0]).offsets


def _first_position(
    state: State, cluster: Cluster, topic: str, topic_id: str, role: str
) -> tuple[TopicPosition, Gap | None]:
    """The oldest record, or for a backfilled model a little before its logs ended."""
    backfill, join, starts = state.backfill, state.settings.join, cluster.starts(topic)
    if not backfill.ends_at:
        return TopicPosition(topic_id=topic_id, offsets=starts), None
    logs_start = min(backfill.starts_at, backfill.ends_at - _LEAST_OVERLAP)
    since = max(
        backfill.ends_at - _OVERLAP, logs_start, backfill.covered_to - join.skew - join.grace
    )
    if backfill.ends_at > state.committed_at + join.skew:
        since = 0
        logger.warning(
            "The replayed logs end at %s, after they were replayed: check their time zone. Reading "
            "%r from its start.",
            describe_time(backfill.ends_at),
            topic,
        )
    found = cluster.offsets_at(topic, since - (role == "clicks") * (join.skew + join.grace))
    offsets = {partition: offset for partition, (offset, _) in found.items()}
    position = TopicPosition(topic_id=topic_id, offsets=offsets)
    if role == "clicks":
        return position, None
    position.covered_to = backfill.covered_to
    logger.info(
        "Going on from the replayed logs, which ended at %s.", describe_time(backfill.ends_at)
    )
    # A partition that has lost its start, and now starts after the logs' end, has lost what lay between.
    trimmed = [stamp or 0 for p, (offset, stamp) in found.items() if 0 < offset == starts.get(p)]
    if (begins := max(trimmed, default=0)) <= backfill.ends_at + join.grace:
        return position, None
    description = (
        f"The replayed logs end at {describe_time(backfill.ends_at)}, and Kafka has deleted records "
        f"of {topic!r} up to {describe_time(begins)}: a gap of "
        f"{describe_duration(begins - backfill.ends_at)}."
    )
    return position, Gap(description, 0, offsets)
