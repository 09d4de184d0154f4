"""Reads the impression topic by way of the blocks that workers have made of it.

Partition N of the examples topic holds the blocks of impression partition N. Workers overlap, die
and wake up late, so blocks come twice, or early. Only what follows on from the last offset read is
taken. Whatever does not come is asked for again, which also mends a lost or expired examples topic.
"""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping

import numpy as np

from stream_ctr.config import SECOND, KafkaSettings, ModelSettings
from stream_ctr.errors import ConfigError
from stream_ctr.sources.kafka.topics import Cluster, Extent, Fetched, OutOfRangeError
from stream_ctr.sources.kafka.values import Values
from stream_ctr.store.state import TopicPosition
from stream_ctr.training.scale.blocks import Assembly, Block, ForeignBlockError, Recipe, is_piece
from stream_ctr.training.scale.orders import Orders, examples_retention, outlasting_deletion

logger = logging.getLogger(__name__)

PATIENCE = 5 * SECOND  # for a block that is due
_LAST_RENEWAL = 3  # of an order for a refused block: long enough for a dead worker to be replaced


class _Partition:
    def __init__(self, wanted: int, assembly: Assembly) -> None:
        self.wanted = wanted  # the next impression offset
        self.assembly = assembly
        self.read_to = self.old_to = 0  # in the examples topic, which ended at the second at first
        # For each block with impressions that the model has not taken: its end, and its own offset.
        self.untaken: deque[tuple[int, int]] = deque()
        self.refused: str | None = None
        self.is_refusal_new = False
        self.is_ordered, self.renewals = False, 0
        self.waiting_since: int | None = None
        self.last_hope: int | None = None  # the examples offset by which a late block should come

    def note_progress(self) -> None:
        self.refused = self.waiting_since = self.last_hope = None
        self.is_ordered, self.is_refusal_new, self.renewals = False, False, 0


class BlockReader:
    """A `Reader` whose records have no values: the blocks that they are in go to `arrived`."""

    def __init__(
        self,
        cluster: Cluster,
        kafka: KafkaSettings,
        settings: ModelSettings,
        recipe: Recipe,
        position: TopicPosition,
        orders: Orders,
        clock: Callable[[], int],
    ) -> None:
        assert kafka.examples_topic
        self.arrived: defaultdict[int, deque[Block]] = defaultdict(deque)
        self._cluster, self._source, self._topic = (
            cluster,
            kafka.impressions_topic,
            kafka.examples_topic,
        )
        self._settings, self._recipe, self._position = settings, recipe, position
        self._orders, self._clock = orders, clock
        self._reader = cluster.reader(self._topic)
        self._partitions: dict[int, _Partition] = {}
        self._paused: Collection[int] = ()
        self._is_open = self._has_warned = False

    def seek(self, positions: Mapping[int, int]) -> None:
        bits = self._settings.features.bits
        self._partitions = {
            number: _Partition(wanted, Assembly(self._recipe, bits))
            for number, wanted in positions.items()
        }
        self._paused, self._is_open = (), False

    def pause(self, partitions: Collection[int]) -> None:
        self._paused = partitions

    def poll(self, timeout_seconds: float) -> list[Fetched]:
        if not self._is_open:
            self._open()
        self._reader.pause(self._paused)
        try:
            polled = self._reader.poll(timeout_seconds)
        except OutOfRangeError:
            self.seek({number: own.wanted for number, own in self._partitions.items()})
            return []
        return [fetched for pieces in polled if (fetched := self._take(pieces))]

    def close(self) -> None:
        self._reader.close()

    def note_taken(self, taken: Mapping[int, int]) -> None:
        """Move on the place in the examples topic that a restart would read from."""
        for number, own in self._partitions.items():
            while own.untaken and own.untaken[0][0] <= taken.get(number, 0):
                self._position.offsets[number] = own.untaken.popleft()[1]

    def chase(self, ends: Mapping[int, int]) -> None:
        """Order again what is overdue, given where the impression partitions end.

        Raises `OutOfRangeError` if no worker could send it, as Kafka has deleted it.
        """
        now = self._clock()
        for number, own in self._partitions.items():
            if own.wanted >= ends.get(number, 0) or number in self._paused or not self._is_open:
                own.waiting_since = own.last_hope = None
            elif own.waiting_since is None:
                own.waiting_since = now
            elif own.last_hope is not None and own.read_to >= own.last_hope:
                self._give_up_on(number, own)
            elif abs(now - own.waiting_since) > PATIENCE:
                self._set_last_hope(number, own)
                own.waiting_since = now
        self._orders.place({n: own.wanted for n, own in self._partitions.items() if own.is_ordered})

    def _set_last_hope(self, number: int, own: _Partition) -> None:
        """Asked again while we wait, as the topic may be lost or cut short before we get there."""
        extent = self._make_topic()
        if extent.topic_id == self._position.topic_id:
            end = extent.ends.get(number, 0)
            own.last_hope = end if own.last_hope is None else min(own.last_hope, end)
        else:
            self.seek({number: each.wanted for number, each in self._partitions.items()})

    def _give_up_on(self, number: int, own: _Partition) -> None:
        if own.wanted < self._cluster.starts(self._source)[number]:
            raise OutOfRangeError
        # A block from before we started says nothing of today's workers, which may be yet to start.
        own.renewals += own.is_refusal_new
        if own.renewals >= _LAST_RENEWAL:
            raise ConfigError(
                f"{self._describe_refusal(own)} Run `stream-ctr join` with this trainer's --store, "
                "--model and --config, and start the trainer again."
            )
        if not self._has_warned:
            logger.warning(
                "No blocks come for partition %d of %r. Is `stream-ctr join --examples-topic %s` "
                "running, with this trainer's --store and --model?%s",
                number,
                self._source,
                self._topic,
                f" {self._describe_refusal(own)}" if own.refused else "",
            )
        own.waiting_since = own.last_hope = None
        own.is_ordered = self._has_warned = True
        self._orders.renew(number)

    def _describe_refusal(self, own: _Partition) -> str:
        return (
            f"The topic {self._topic!r} has {own.refused}, where this model needs blocks made with "
            f"the features {self._recipe.described}, its own [events] settings and the topic "
            f"{self._source!r}. None was learned."
        )

    def _make_topic(self) -> Extent:
        retention = examples_retention(self._settings.join)
        with outlasting_deletion(self._topic):
            self._cluster.provide(
                self._topic, max(self._partitions, default=0) + 1, retention, is_piece
            )
            return self._cluster.extent(self._topic)

    def _open(self) -> None:
        extent, position = self._make_topic(), self._position
        with outlasting_deletion(self._topic):
            starts = self._cluster.starts(self._topic)
        if extent.topic_id != position.topic_id:
            position.topic_id, position.offsets = extent.topic_id, {}
        for number, own in self._partitions.items():
            # Another process may just have made the topic again, with fewer partitions.
            stored, start = position.offsets.get(number, 0), starts.get(number, 0)
            own.old_to = extent.ends.get(number, 0)
            own.read_to = stored if start <= stored <= own.old_to else start
        self._reader.seek({number: own.read_to for number, own in self._partitions.items()})
        self._is_open = True

    def _take(self, pieces: Fetched) -> Fetched | None:
        number, taken = pieces.partition, []
        own = self._partitions[number]
        own.read_to, before = pieces.position, own.wanted
        for offset, piece in zip(pieces.offsets.tolist(), pieces.values, strict=True):
            try:
                whole = own.assembly.add(piece, offset)
            except ForeignBlockError as error:
                whole, own.refused, own.is_refusal_new = None, str(error), offset >= own.old_to
            if whole and _leaves_gap(whole[0], own.wanted):
                own.is_ordered = True
            elif whole:
                block, first_piece = whole
                own.untaken.append((block.end, first_piece))
                if block.end > own.wanted:
                    block = _trimmed(block, own.wanted)
                    own.wanted, self._has_warned = block.end, False
                    own.note_progress()
                    taken += [block] if len(block.offsets) else []
        if own.wanted == before:
            own.is_ordered |= own.refused is not None
            return None
        self.arrived[number].extend(taken)
        offsets = np.concatenate([np.empty(0, np.int64), *(block.offsets for block in taken)])
        stamps = np.concatenate([np.empty(0, np.int64), *(block.stamps for block in taken)])
        return Fetched(number, offsets, stamps, Values.of([]), own.wanted)


def _leaves_gap(block: Block, wanted: int) -> bool:
    return block.start > wanted


def _trimmed(block: Block, wanted: int) -> Block:
    if block.start < wanted:
        return block.split(int(block.offsets.searchsorted(wanted)))[1]
    return block
