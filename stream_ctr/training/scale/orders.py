"""How a trainer asks workers, through the store, to send blocks again."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from pydantic import Field

from stream_ctr.config import HOUR, JoinSettings
from stream_ctr.errors import UnavailableError
from stream_ctr.sources.kafka.topics import MissingTopicError
from stream_ctr.store.base import Store
from stream_ctr.store.history import ORDERS, record_of
from stream_ctr.store.state import Count, Document


class Order(Document):
    offset: Count  # of the impression partition, to go back to
    id: str  # a worker follows each order once


class _Standing(Document):
    orders: dict[int, Order] = Field(default_factory=dict)


def examples_retention(join: JoinSettings) -> int:
    """Blocks wait there to ripen. Any that expire are made again, so it need not cover an outage."""
    return max(HOUR, 4 * (join.window + join.grace))


@contextmanager
def outlasting_deletion(topic: str) -> Iterator[None]:
    """A topic that is being deleted is there for one question and gone for the next."""
    try:
        yield
    except MissingTopicError as error:
        raise UnavailableError(f"The topic {topic!r} has just been deleted.") from error


def read_orders(store: Store, model: str) -> dict[int, Order]:
    try:
        return _Standing.parse(store.read_one(record_of(model), ORDERS) or b"{}").orders
    except ValueError:  # the trainer renews those that nobody follows
        return {}


class Orders:
    def __init__(self, store: Store, model: str, random_id: Callable[[], str]) -> None:
        self._store, self._record, self._random_id = store, record_of(model), random_id
        self._orders: dict[int, Order] = {}
        self._stored: dict[int, Order] | None = None

    def renew(self, partition: int) -> None:
        """Have its next order followed even if it is the same as the last."""
        self._orders.pop(partition, None)

    def place(self, offsets: Mapping[int, int]) -> None:
        """These stand in place of all earlier orders."""
        kept = {n: order for n, order in self._orders.items() if offsets.get(n) == order.offset}
        self._orders = {
            number: kept.get(number) or Order(offset=offset, id=self._random_id())
            for number, offset in offsets.items()
        }
        if self._orders != self._stored:
            with suppress(UnavailableError):  # learning goes on, and the next call tries again
                put = {ORDERS: _Standing(orders=self._orders).dump()}
                self._store.write(self._record, expect={}, put=put)
                self._stored = self._orders.copy()
