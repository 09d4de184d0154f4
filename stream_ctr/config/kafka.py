"""Where Kafka is, and how to connect to it."""

from typing import Annotated, Literal

from pydantic import Field

from stream_ctr.config.section import Section

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class KafkaSettings(Section):
    servers: str | None = None
    impressions_topic: TopicName = "impressions"
    clicks_topic: TopicName = "clicks"
    dead_letter_topic: TopicName | None = None
    client: Literal["auto", "kafka-python", "confluent-kafka"] = "auto"
