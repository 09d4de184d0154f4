"""A worker: encodes its share of the impression partitions, and publishes them as blocks.

It keeps nothing that matters. Whatever it sends twice, late or not at all, the trainer drops or
orders again.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from stream_ctr.config import DEFAULT_MODEL, SECOND, Config, ModelSettings
from stream_ctr.errors import UnavailableError
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.shapes import topic_shapes
from stream_ctr.sources.kafka.topics import (
    Cluster,
    Fetched,
    Group,
    Outlet,
    OutOfRangeError,
    TruncatedError,
)
from stream_ctr.store.base import Store
from stream_ctr.store.history import read_head, read_whole_state
from stream_ctr.store.state import State
from stream_ctr.training.live.handover import starting_offsets
from stream_ctr.training.live.lane import reasons
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.scale.blocks import Block, Recipe, is_piece, record_sizes, write_pieces
from stream_ctr.training.scale.orders import (
    Order,
    examples_retention,
    outlasting_deletion,
    read_orders,
)
from stream_ctr.training.session import adopt_settings

logger = logging.getLogger(__name__)

_LOOK_INTERVAL = SECOND
_GROUP_INTERVAL = SECOND // 10
# After a small poll. Fewer, larger blocks cost the trainer less, and the grace hides the delay.
_LINGER, _SMALL_POLL = SECOND // 20, 1000
_FETCH_PAUSE = SECOND // 500


class Worker:
    def __init__(
        self,
        config: Config,
        store: Store,
        cluster: Cluster,
        group: Group,
        outlet: Outlet,
        runtime: Runtime,
    ) -> None:
        assert config.kafka.examples_topic
        self._config, self._store, self._cluster = config, store, cluster
        self._group, self._outlet, self._runtime = group, outlet, runtime
        self._name = config.model or DEFAULT_MODEL
        self._source, self._topic = config.kafka.impressions_topic, config.kafka.examples_topic
        self._reader = cluster.reader(self._source)
        self._counts = dict.fromkeys(("records", "examples", "blocks", "bytes", "orders"), 0)
        self._state: State | None = None
        self._mark = ""  # of the recipe and the examples topic, which positions are good for
        self._sent: dict[int, int] = {}  # the next offset of each partition that is ours
        self._delivered: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._followed: dict[int, Order] = {}
        self._looked_at = self._grouped_at = 0
        self._must_seek = self.is_member = False

    def run(self, *, until_caught_up: bool) -> dict[str, Any]:
        runtime = self._runtime
        with closing(self._reader):
            runtime.persist(self._read_model)
            runtime.persist(self._prepare)
            ends = self._ends if until_caught_up else None
            while not runtime.stopping and not (ends is not None and self._has_delivered(ends)):
                records = runtime.persist(self._turn)
                is_behind = any(at < self._ends.get(number, 0) for number, at in self._sent.items())
                if records < _SMALL_POLL:
                    runtime.sleep(_FETCH_PAUSE if is_behind else _LINGER)
            runtime.persist(self._deliver)
        return self.figures()

    def figures(self) -> dict[str, Any]:
        """Another thread may call this."""
        sent, ends = self._sent.copy(), self._ends
        lag = sum(max(ends.get(number, 0) - at, 0) for number, at in sent.items())
        return {
            "model": self._name,
            "worker": {**self._counts, "partitions": len(sent), "lag": lag},
        }

    def _has_delivered(self, ends: dict[int, int]) -> bool:
        if not self.is_member or any(at < ends.get(n, 0) for n, at in self._sent.items()):
            return False
        self._runtime.persist(self._deliver)
        return all(at >= ends.get(number, 0) for number, at in self._sent.items())

    def _turn(self) -> int:
        now = self._runtime.now()
        if abs(now - self._looked_at) >= _LOOK_INTERVAL:
            self._look_around()
        if abs(now - self._grouped_at) >= _GROUP_INTERVAL:
            self._follow_group()
            self._grouped_at = now
        if not self._sent:
            return 0
        if self._must_seek:
            self._reader.seek(self._sent)
            self._must_seek = False
        try:
            polled = self._reader.poll(0)
        except OutOfRangeError as error:  # the trainer will find the gap, and say what to do
            if isinstance(error, TruncatedError):  # but not once the topic has regrown
                logger.error("Kafka lost records, and any at their offsets are missed. %s", error)
            self._move(self._held(self._sent))
            return 0
        with self._sending():
            for fetched in polled:
                self._publish(fetched)
        return sum(len(fetched.offsets) for fetched in polled)

    def _look_around(self) -> None:
        self._deliver()
        orders = {}
        with suppress(UnavailableError):  # blocks are needed all the same
            head, orders = read_head(self._store, self._name), read_orders(self._store, self._name)
            orders = {n: order for n, order in orders.items() if self._is_new(n, order)}
            if head and (orders or not self._state or head.lineage != self._state.lineage):
                self._read_model()
        self._prepare()
        if orders := {n: order for n, order in orders.items() if n in self._sent}:
            self._move(self._held({number: order.offset for number, order in orders.items()}))
            self._followed |= orders
            self._counts["orders"] += len(orders)
        self._looked_at = self._runtime.now()

    def _is_new(self, number: int, order: Order) -> bool:
        return number in self._sent and self._followed.get(number) != order

    def _read_model(self) -> None:
        """Until there is a model, the config's settings stand for its."""
        state = read_whole_state(self._store, self._name) or self._state
        self._state, config = state, self._config
        self._settings: ModelSettings = config
        events = config.events
        if state:
            self._settings = adopt_settings(state.settings, config, self._name)
            events = events if events.model_fields_set else state.topic_events
            if self._settings.join != state.settings.join:
                logger.warning("The window and grace are the trainer's, and it has others.")
        self._shape = topic_shapes(events, config.kafka)[0]

    def _prepare(self) -> None:
        source = self._cluster.extent(self._source)
        retention = examples_retention(self._settings.join)
        with outlasting_deletion(self._topic):
            self._limit = self._cluster.provide(self._topic, len(source.ends), retention, is_piece)
            topic_id = self._cluster.extent(self._topic).topic_id
        recipe = Recipe.of(self._settings, self._shape, source.topic_id)
        mark = f"{recipe.digest} {topic_id}"
        self._ends = source.ends
        if mark != self._mark:
            self._encoder = Encoder(self._settings.features, self._shape)
            self._recipe, self._mark, self._sent, self._delivered = recipe, mark, {}, {}
            self._grouped_at, self.is_member = 0, False

    def _follow_group(self) -> None:
        share = self._group.share()
        if share is None or (self.is_member and share == self._sent.keys()):
            return
        with suppress(UnavailableError):
            self._read_model()
        self._prepare()
        gained = share - self._sent.keys()
        taken = starting_offsets(self._state, self._cluster, self._source)
        noted = self._group.noted(gained, self._mark)
        starts = self._held({n: max(taken.get(n, 0), noted.get(n, 0)) for n in gained})
        self._deliver()
        kept = {number: at for number, at in self._sent.items() if number in share}
        self._sent, self._delivered = kept | starts, kept | starts
        self.is_member = share == self._sent.keys()
        self._must_seek = True
        told = sorted(share), self._source, self._name, self._store.address
        logger.info("Encoding partitions %s of %r, for the model %r in %s.", *told)

    def _held(self, offsets: dict[int, int]) -> dict[int, int]:
        """The nearest offsets that the topic holds."""
        starts, ends = self._cluster.starts(self._source), self._cluster.extent(self._source).ends
        return {n: min(max(at, starts[n]), ends[n]) for n, at in offsets.items() if n in starts}

    def _move(self, offsets: dict[int, int]) -> None:
        self._must_seek = True
        self._sent, self._delivered = self._sent | offsets, self._delivered | offsets

    @contextmanager
    def _sending(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError:
            self._move(self._delivered)
            self._looked_at = 0  # the topic may have gone, or its limit changed
            raise

    def _deliver(self) -> None:
        if self._sent != self._delivered:
            with self._sending():
                self._outlet.flush()
            self._delivered = self._sent.copy()
            self._group.note(self._delivered, self._mark)

    def _publish(self, fetched: Fetched) -> None:
        number, counts = fetched.partition, self._counts
        for block in self._blocks(fetched):
            identity = self._runtime.random_id().encode()[-8:]
            for piece in write_pieces(block, self._recipe, identity, self._limit):
                self._outlet.send(self._topic, piece, partition=number)
                counts["bytes"] += len(piece)
            counts["blocks"] += 1
            counts["records"] += len(block.offsets)
            counts["examples"] += len(block.examples.rows)
        self._sent[number] = fetched.position

    def _blocks(self, fetched: Fetched) -> Iterator[Block]:
        start, offsets, values = self._sent[fetched.partition], fetched.offsets, fetched.values
        if not values:  # only transaction markers, which the trainer must get past too
            yield Block.empty(start, fetched.position)
            return
        raw = values.packed()
        for encoded in self._encoder.encode_all(raw):
            own = slice(encoded.first, after := encoded.first + len(encoded.problems))
            end = int(offsets[after]) if after < len(offsets) else fetched.position
            rejects = {
                int(offsets[own][index]): (reason, record)
                for index, reason, record in reasons(encoded, raw, self._encoder)
            }
            sizes = record_sizes(encoded.examples, len(encoded.problems))
            parts = offsets[own], fetched.stamps[own], sizes, encoded.examples, encoded.census
            yield Block(start, end, *parts, rejects)
            start = end
