from typing import Annotated

import typer

from stream_ctr.cli import options
from stream_ctr.cli.options import setting
from stream_ctr.cli.output import print_json
from stream_ctr.errors import ConfigError


def topics(
    kafka: options.Kafka = None,
    impressions_topic: options.ImpressionsTopic = None,
    clicks_topic: options.ClicksTopic = None,
    dead_letter_topic: Annotated[
        str | None, setting("dead-letter-topic", "NAME", "Also create this one, for bad events.")
    ] = None,
    partitions: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="Of each new topic.")
    ] = 6,
    replication_factor: Annotated[
        int | None, typer.Option(min=1, max=32_767, metavar="N", help="Default: the brokers' own.")
    ] = None,
    retention: Annotated[
        str | None,
        typer.Option(
            metavar="TIME|forever", help="Default: 7d, or twice the window and grace if longer."
        ),
    ] = None,
    window: options.Window = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Create the Kafka topics, and check the settings of those that exist."""
    from stream_ctr.config import load_config
    from stream_ctr.sources.kafka_topics import Layout, ensure_topics

    settings = {
        "join.window": window,
        **options.kafka_settings(kafka, impressions_topic, clicks_topic),
        "kafka.dead_letter_topic": dead_letter_topic,
    }
    layout = Layout(partitions, replication_factor, _parse_retention(retention))
    found = ensure_topics(load_config(config, settings), layout)
    if as_json:
        print_json({"topics": [topic._asdict() for topic in found]})
        return
    for topic in found:
        print(
            f"{topic.name}: {'created' if topic.created else 'exists, unchanged'} "
            f"(partitions {topic.partitions}, replication factor {topic.replication_factor}, "
            f"retention {topic.retention or 'unknown'})"
        )
        for warning in topic.warnings:
            print(f"  warning: {warning}")


def _parse_retention(text: str | None) -> int | None:
    from stream_ctr.config import parse_duration
    from stream_ctr.sources.kafka_topics import FOREVER

    try:
        return None if text is None else FOREVER if text == "forever" else parse_duration(text)
    except ValueError as error:
        raise ConfigError(f'--retention (given {text!r}) {error}, or "forever".') from None
