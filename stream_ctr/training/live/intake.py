"""Brings both topics into a model's join: clicks ahead, and impressions as far as there is room."""

from collections.abc import Iterator

from stream_ctr.config import SECOND, KafkaSettings
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.shapes import Shape, topic_shapes
from stream_ctr.sources.kafka.feed import LAST_PARTITION
from stream_ctr.sources.kafka.topics import Cluster
from stream_ctr.training.live.lane import BaseLane, Lane, Part
from stream_ctr.training.live.ripening import Batch, Ripening
from stream_ctr.training.model import Model
from stream_ctr.training.rejects import Rejects
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.scale.block_lane import follow_blocks
from stream_ctr.training.scale.orders import Orders

CLICKS_AHEAD = 1 << 19  # beyond this many held, clicks are read only as impressions need them
CLICKS_WHILE_HELD = 1 << 23
_REFRESH_INTERVAL = SECOND // 4


class Intake:
    def __init__(
        self,
        model: Model,
        cluster: Cluster,
        kafka: KafkaSettings,
        rejects: Rejects,
        runtime: Runtime,
        orders: Orders,
    ) -> None:
        self._model, self._rejects, self._runtime = model, rejects, runtime
        settings = model.state.settings

        def follow(role: str, topic: str, shape: Shape) -> Lane:
            position = model.state.topics[f"{role}:{topic}"]
            encoder = Encoder(settings.features, shape, settings.learner.outcomes)
            return Lane(cluster, topic, position, encoder, settings.join, runtime.now)

        impression, click = topic_shapes(model.state.topic_events, kafka)
        self._impression_lane: BaseLane
        if kafka.examples_topic:
            self._impression_lane = follow_blocks(
                model.state, cluster, kafka, impression, orders, runtime.now
            )
        else:
            self._impression_lane = follow("impressions", kafka.impressions_topic, impression)
        self._click_lane = follow("clicks", kafka.clicks_topic, click)
        self.impressions, self.clicks = self._impression_lane.feed, self._click_lane.feed
        self.ripening = Ripening()
        self.horizon = 0  # the join has every click that arrived before this time
        self._released: Iterator[Part] = iter(())
        self._has_enough_clicks = self._is_encoding = False

    def rewind(self) -> None:
        """Go back to the first impression that the model has not taken."""
        self.ripening, self._released, self._is_encoding = Ripening(), iter(()), False
        self._impression_lane.rewind()

    def refresh(self) -> None:
        now, ripening = self._runtime.now(), self.ripening
        if abs(now - self.impressions.asked_at) >= _REFRESH_INTERVAL:
            self.impressions.refresh()
            self.clicks.refresh()
        elif len(ripening) and self.clicks.asked_at <= ripening.next_deadline < now:
            self.clicks.refresh()

    def read_impressions(self) -> bool:
        """Returns whether there was anything to read."""
        done, lane = not self._is_encoding and self._fill(), self._impression_lane
        if self.ripening.fullness < 1:
            done |= lane.poll()
            done |= self._fill()
        if self.ripening.fullness < 1:
            self._released = lane.release(self.impressions.frontiers())
            # In a backlog these are collected after the next poll, and encoded meanwhile.
            self._is_encoding = self.impressions.has_backlog
            done |= not self._is_encoding and self._fill()
            self._model.has_changed |= lane.pass_markers()
        return done

    def _fill(self) -> bool:
        """Crosses can make records a hundred times larger, so encode no more than there is room for."""
        before, self._is_encoding = len(self.ripening), False
        while self.ripening.fullness < 1 and (part := next(self._released, None)):
            self.ripening.add(*part)
        return len(self.ripening) > before

    def read_clicks(self, needed: int, *, held: bool) -> bool:
        """Read past the time `needed`, and on from there while there is room."""
        model, lane, counters = self._model, self._click_lane, self._model.state.counters
        room = CLICKS_WHILE_HELD if held else CLICKS_AHEAD
        self._has_enough_clicks = len(model.joiner.clicks) > room and self.horizon > needed
        if self._has_enough_clicks:
            return False
        done = lane.poll()
        self.horizon = self.clicks.horizon()
        # Clicks expire in the order they are added, so no partition may get ahead of the others.
        for places, (rows, _, _), _, rejects in lane.release({LAST_PARTITION: self.horizon}):
            counters.clicks += len(rows) + len(rejects)
            counters.pending += len(rows)
            counters.rejected_clicks += len(rejects)
            model.count(model.joiner.add_clicks(rows, places["stamp"][rows["record"]]), "pending")
            for reject in rejects.values():
                self._rejects.add(reject)
            lane.note_taken(places)
            model.has_changed = True
        model.has_changed |= lane.pass_markers()
        return done

    @property
    def has_more_clicks(self) -> bool:
        return self.clicks.has_backlog and not self._has_enough_clicks

    def has_more_after(self, records: int) -> bool:
        """Whether reading on will soon give ripe impressions beyond so many of those waiting."""
        if records < len(self.ripening):
            return self.has_more_clicks
        return self._is_encoding or self.impressions.has_backlog or self.ripening.fullness >= 1

    def take(self, records: int) -> Batch:
        """Take impressions for good. The caller must learn or skip their examples."""
        batch, model = self.ripening.take(records), self._model
        self._impression_lane.note_taken(batch.places)
        model.state.counters.impressions += len(batch.rows) + len(batch.rejects)
        model.state.counters.rejected_impressions += len(batch.rejects)
        for reject in batch.rejects:
            self._rejects.add(reject)
        for census, examples in batch.censuses:
            model.note_fields(census, examples)
        model.has_changed = True
        return batch

    def expire_clicks(self, arrival: int) -> None:
        """Forget the clicks that no impression from this arrival on can have."""
        if unmatched := self._model.joiner.expire(arrival):
            self._model.state.counters.pending -= unmatched
            self._model.state.counters.unmatched += unmatched
            self._model.has_changed = True

    def has_taken(self, impression_ends: dict[int, int], click_ends: dict[int, int]) -> bool:
        has_clicks = len(self._model.joiner.clicks) > CLICKS_AHEAD
        has_clicks |= self._click_lane.has_taken(click_ends)
        return has_clicks and self._impression_lane.has_taken(impression_ends)

    def close(self) -> None:
        self.impressions.close()
        self.clicks.close()
