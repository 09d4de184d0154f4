"""Logs impressions and clicks to Kafka from the caller's process."""

import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

from pydantic import ValidationError

from stream_ctr.config import KafkaSettings, load_config
from stream_ctr.errors import ConfigError, EventError
from stream_ctr.producer import events
from stream_ctr.producer.delivery import Delivery
from stream_ctr.producer.events import Id, Time
from stream_ctr.producer.reports import OnError
from stream_ctr.sources.kafka.connection import check_settings

Fields = Mapping[str, Any]


class Scored(Protocol):
    """What is logged of each entry of `Scorer.rank`'s result."""

    item: Any
    score: float
    version: str


class Producer:
    """Checks and serialises events at once, and delivers them from background threads.

    Logging never waits on the network. It raises `EventError` for a bad event, and nothing when
    Kafka is away. A producer may be shared between threads. In a forked child it starts empty and
    open, with its own connections and counts.

    >>> with Producer("localhost:9092") as producer:
    ...     ids = producer.ranking(context, scorer.rank(context, items, k=2), request_id="r81")
    ...     producer.click(ids[0])
    True
    >>> ids
    ['r81-1', 'r81-2']
    """

    def __init__(
        self,
        servers: str | None = None,
        *,
        impressions_topic: str | None = None,
        clicks_topic: str | None = None,
        config: str | os.PathLike[str] | None = None,
        buffer_bytes: int = 64 << 20,
        timeout: float = 10.0,
        on_error: OnError | None = None,
    ) -> None:
        """Check the settings. The first event makes the connection.

        servers: HOST:PORT, or several with commas between.
        impressions_topic, clicks_topic: by default "impressions" and "clicks".
        config: a TOML file whose `[kafka]` section gives what the arguments leave out. TLS and
            SASL are set there, or by STREAM_CTR_KAFKA_* variables.
        buffer_bytes: the memory for undelivered impressions, and as much again for clicks.
        timeout: how many seconds `flush`, `close` and the interpreter's exit wait for Kafka.
        on_error: called with a `DeliveryError` for each loss and each failed attempt to deliver.
        """
        settings = _kafka_settings(
            config, servers=servers, impressions_topic=impressions_topic, clicks_topic=clicks_topic
        )
        if not isinstance(buffer_bytes, int) or buffer_bytes < 1:
            raise ConfigError(f"buffer_bytes should be an integer above 0, not {buffer_bytes!r}.")
        if on_error is not None and not callable(on_error):
            raise ConfigError(f"on_error should be a function, not {on_error!r}.")
        self._timeout = _seconds(timeout)
        self._new_delivery = partial(Delivery, settings, buffer_bytes, self._timeout, on_error)
        self._deliveries: dict[int, Delivery] = {}  # by process id
        weakref.finalize(self, _finish, self._deliveries).atexit = False

    def impression(
        self,
        id: Id,
        context: Fields | None,
        item: Fields | None,
        *,
        position: int | None = None,
        ts: Time | None = None,
        score: float | None = None,
        version: str | None = None,
    ) -> bool:
        """Log that an item was shown, by default now. False if the event had to be dropped."""
        record = events.impression(
            events.write_id("id", id),
            events.write_time(ts),
            None if position is None else events.write_position("position", position),
            events.write_fields("context", context),
            events.write_fields("item", item),
            events.write_served(score, version),
        )
        return self._delivery().impressions.put([record])

    def click(self, impression_id: Id, *, ts: Time | None = None, type: str | None = None) -> bool:
        """Log a click or a further outcome, by default now. False if it had to be dropped."""
        identity = events.write_id("impression_id", impression_id)
        return self._delivery().clicks.put([events.click(identity, events.write_time(ts), type)])

    def ranking(
        self,
        context: Fields | None,
        ranked: Iterable[Scored],
        *,
        request_id: Id | None = None,
        first_position: int = 1,
        ts: Time | None = None,
    ) -> list[str]:
        """Log the shown part of `Scorer.rank`'s result, whole or not at all. Returns the items' ids.

        Each id is the request's, by default a random one, then a dash and the item's position.
        """
        delivery = self._delivery()
        request = delivery.new_request_id() if request_id is None else request_id
        prefix, when = events.write_id("request_id", request), events.write_time(ts)
        shared = events.write_fields("context", context)
        first = events.write_position("first_position", first_position)
        ids, records = [], []
        for index, (item, score, version) in enumerate(_entries(ranked)):
            ids.append(f"{prefix}-{first + index}")
            fields = events.write_fields(f"ranked[{index}].item", item)
            served = events.write_served(score, version)
            records.append(events.impression(ids[-1], when, first + index, shared, fields, served))
        if records:
            delivery.impressions.put(records)
        return ids

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the events logged so far.

        False if some are still pending after the timeout, or any were lost since the last flush.
        """
        return self._delivery().flush(self._timeout if timeout is None else _seconds(timeout))

    def close(self, timeout: float | None = None) -> bool:
        """Flush, with the same result, and give up on what is left. Later events are dropped."""
        return self._delivery().close(self._timeout if timeout is None else _seconds(timeout))

    def stats(self) -> dict[str, Any]:
        """This process's counts of events: logged = delivered + pending + dropped + failed.

        `bytes` is the memory that the pending ones take, and `problem` is why they are held up.
        """
        return self._delivery().stats()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _delivery(self) -> Delivery:
        # No fork hook, as some servers fork without telling Python. No lock, as a fork may copy
        # it while it is held: threads that race here agree through setdefault.
        pid = os.getpid()
        return self._deliveries.get(pid) or self._deliveries.setdefault(pid, self._new_delivery())


def _finish(deliveries: dict[int, Delivery]) -> None:
    if delivery := deliveries.get(os.getpid()):
        delivery.finish()


def _entries(ranked: Iterable[Scored]) -> list[tuple[Any, float, str]]:
    try:
        return [(entry.item, entry.score, entry.version) for entry in ranked]
    except (AttributeError, TypeError) as error:
        raise EventError(
            f"ranked should be a result of Scorer.rank: {error}. Log other items with impression()."
        ) from error


def _seconds(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise ConfigError(f"timeout should be 0 or more seconds, not {timeout!r}.")
    return min(timeout, threading.TIMEOUT_MAX / 2)


def _kafka_settings(config: str | os.PathLike[str] | None, **given: str | None) -> KafkaSettings:
    loaded = dict(load_config(Path(config) if config else None, {}).kafka)
    chosen = loaded | {name: value for name, value in given.items() if value is not None}
    if chosen.get("servers") is None:
        raise ConfigError('Kafka\'s address is missing: write Producer("HOST:PORT").')
    try:
        settings = KafkaSettings.model_validate(chosen)
    except ValidationError as error:
        problems = (f"{problem['loc'][0]}: {problem['msg']}." for problem in error.errors())
        raise ConfigError(" ".join(problems)) from None
    check_settings(settings)
    return settings
