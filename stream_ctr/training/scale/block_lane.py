"""The impressions' lane when workers encode them. It gives what a `Lane` would, in the same order."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from stream_ctr.compiled.runs import Indexes, copy_runs, edges_of
from stream_ctr.config import JoinSettings, KafkaSettings
from stream_ctr.examples import Examples, Records
from stream_ctr.features.shapes import Shape
from stream_ctr.join.joiner import Times
from stream_ctr.join.merge import position_of
from stream_ctr.sources.kafka.topics import Cluster, Fetched, OutOfRangeError
from stream_ctr.store.state import State, TopicPosition
from stream_ctr.training.live.lane import BaseLane, Part, pop_runs
from stream_ctr.training.rejects import Reject
from stream_ctr.training.scale.block_reader import BlockReader
from stream_ctr.training.scale.blocks import ROWS, TYPES, Block, Recipe
from stream_ctr.training.scale.orders import Orders


class BlockLane(BaseLane):
    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        position: TopicPosition,
        blocks: BlockReader,
        join: JoinSettings,
        clock: Callable[[], int],
    ) -> None:
        self._blocks = blocks
        super().__init__(cluster, topic, position, blocks, join, clock)

    def rewind(self) -> None:
        self._blocks.arrived.clear()
        super().rewind()

    def poll(self) -> bool:
        try:
            self._blocks.chase(self.feed.ends)
        except OutOfRangeError:
            self.feed.raise_gap()
        return super().poll()

    def pass_markers(self) -> bool:
        moved = super().pass_markers()
        self._blocks.note_taken(self._position.offsets)
        return moved

    def _latest(self, fetched: Fetched) -> list[Block]:
        """The blocks that these records are in."""
        blocks: list[Block] = []
        for block in reversed(self._blocks.arrived[fetched.partition]):
            if block.offsets[0] < fetched.offsets[0]:
                break
            blocks.append(block)
        return blocks[::-1]

    def _keep(self, fetched: Fetched) -> Records:
        sizes = np.concatenate([block.sizes for block in self._latest(fetched)])
        return np.dot(sizes, [kind.itemsize for kind in TYPES])  # type: ignore[no-any-return]

    def _event_times(self, fetched: Fetched, indexes: list[int]) -> Times:
        times = []
        for block in self._latest(fetched):
            made = block.sizes[:, ROWS].astype(np.int64)
            last_times = np.append(block.examples.rows["ts"], 0)[made.cumsum() - 1]
            times.append(np.where(made > 0, last_times, 0))
        return np.concatenate(times)[indexes]

    def _encode(self, places: Records) -> Iterator[Part]:
        if not len(places):
            return
        blocks, seats = pop_runs(self._blocks.arrived, places)
        census: Counter[str] = Counter()
        rejects = {}
        for block, own in zip(blocks, seats, strict=True):
            census.update(block.census)
            for offset, (reason, record) in block.rejects.items():
                index = int(own[block.offsets.searchsorted(offset)])
                rejects[index] = Reject(self.feed.topic, position_of(places, index), reason, record)
        examples = _interleave(blocks, seats, len(places))
        yield Part(places, examples, census, dict(sorted(rejects.items())))


def follow_blocks(
    state: State,
    cluster: Cluster,
    kafka: KafkaSettings,
    shape: Shape,
    orders: Orders,
    clock: Callable[[], int],
) -> BlockLane:
    topic, settings = kafka.impressions_topic, state.settings
    source = state.topics[f"impressions:{topic}"]
    own = state.topics.setdefault("examples", TopicPosition(topic_id=""))
    recipe = Recipe.of(settings, shape, source.topic_id)
    blocks = BlockReader(cluster, kafka, settings, recipe, own, orders, clock)
    return BlockLane(cluster, topic, source, blocks, settings.join, clock)


def _interleave(blocks: list[Block], seats: list[Indexes], records: int) -> Examples:
    """`seats` says, for each block's records, which of the result's records they are."""
    arrays = []
    for column, kind in enumerate(TYPES):
        lengths = np.empty(records, np.int64)
        for block, own in zip(blocks, seats, strict=True):
            lengths[own] = block.sizes[:, column]
        edges = edges_of(lengths)
        arrays.append(out := np.empty(edges[-1], kind))
        for block, own in zip(blocks, seats, strict=True) if len(out) else ():
            own_lengths = lengths[own]
            copy_runs(block.examples[column], edges_of(own_lengths), own_lengths, out, edges[own])
        if column == ROWS:
            out["record"] = np.arange(records, dtype=np.int32).repeat(lengths)
    return Examples(*arrays)
