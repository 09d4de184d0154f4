from typing import Annotated

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import duration, number, option
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.takes import takes


@takes("window", "grace", *shared.TOPICS, "dead_letter_topic")
def topics(
    flags: Flags,
    partitions: shared.Partitions = shared.PARTITIONS,
    replication_factor: Annotated[
        int | None, number("Of each topic that is created. Default: the brokers' own.", 1, 32_767)
    ] = None,
    retention: Annotated[
        str | None,
        option("DURATION|forever", "Default: 7d, or twice the window and grace if longer."),
    ] = None,
) -> None:
    """Create the Kafka topics, and check the settings of those that exist."""
    from stream_ctr.sources.kafka.topic_setup import FOREVER, Layout, ensure_topics

    kept = None
    if retention is not None:
        is_endless = retention == "forever"
        kept = FOREVER if is_endless else duration("--retention", retention, ', or "forever"')
    found = ensure_topics(flags.settings, Layout(partitions, replication_factor, kept))
    lines = []
    for topic in found:
        lines.append(
            f"{topic.name}: {'created' if topic.created else 'exists, unchanged'} "
            f"(partitions {topic.partitions}, replication factor {topic.replication_factor}, "
            f"retention {topic.retention or 'unknown'})"
        )
        lines += [f"  warning: {warning}" for warning in topic.warnings]
    flags.print({"topics": [topic._asdict() for topic in found]}, lines)
