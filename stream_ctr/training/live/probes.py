"""Finds out, beside the training thread, what that thread would not notice.

An idle trainer needs nothing of the store, a standby nothing of Kafka, and Numba tells nobody that
a long silence is only compiling.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event

from stream_ctr.config import DEFAULT_MODEL, Config
from stream_ctr.errors import ConfigError, StreamCtrError
from stream_ctr.sources.kafka.cluster import KafkaCluster
from stream_ctr.store.base import Store
from stream_ctr.store.history import read_head, read_state
from stream_ctr.training.live.vitals import Vitals
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.session import adopt_settings

_INTERVAL_SECONDS = 1.0


class _Compiling(event.Listener):  # type: ignore[misc]
    def __init__(self, vitals: Vitals, runtime: Runtime) -> None:
        self._vitals, self._runtime = vitals, runtime

    def on_start(self, _: object) -> None:
        self._vitals.compiling += 1

    def on_end(self, _: object) -> None:
        self._runtime.stirred_at = time.monotonic()
        self._vitals.compiling -= 1


@contextmanager
def noting_compilation(vitals: Vitals, runtime: Runtime) -> Iterator[None]:
    with event.install_listener("numba:compile", _Compiling(vitals, runtime)):
        yield


class _Probes:
    def __init__(self, vitals: Vitals, config: Config, store: Store) -> None:
        self._vitals, self._config, self._store = vitals, config, store
        self._model = config.model or DEFAULT_MODEL
        self._cluster: KafkaCluster | None = None  # our own, as one is not for two threads
        self.done = threading.Event()

    def watch_store(self) -> None:
        self._repeat("store", self._look_at_store)

    def watch_kafka(self) -> None:
        self._repeat("kafka", self._look_at_kafka)
        if self._cluster:
            self._cluster.close()

    def _repeat(self, name: str, look: Callable[[], bool]) -> None:
        """`look` says whether it had reason to look."""
        while True:
            try:
                if has_looked := look():
                    self._vitals.probed[name] = None
            except StreamCtrError as error:
                has_looked, self._vitals.probed[name] = True, str(error)
            if self.done.wait(_INTERVAL_SECONDS if has_looked else _INTERVAL_SECONDS / 10):
                return

    def _look_at_store(self) -> bool:
        read_head(self._store, self._model)
        is_unchecked = self._vitals.is_standing_by and "settings" not in self._vitals.probed
        if is_unchecked and (state := read_state(self._store, self._model)):
            try:
                adopt_settings(state.settings, self._config, self._model)
                self._vitals.probed["settings"] = None
            except ConfigError as error:
                self._vitals.probed["settings"] = str(error)
        return True

    def _look_at_kafka(self) -> bool:
        if not self._vitals.is_standing_by:
            return False
        kafka = self._config.kafka
        self._cluster = self._cluster or KafkaCluster(kafka)
        for topic in (kafka.impressions_topic, kafka.clicks_topic):
            self._cluster.extent(topic)
        return True


@contextmanager
def probing(vitals: Vitals, config: Config, store: Store, runtime: Runtime) -> Iterator[None]:
    probes = _Probes(vitals, config, store)
    watches = probes.watch_store, probes.watch_kafka
    threads = [threading.Thread(target=watch, daemon=True) for watch in watches]
    for thread in threads:
        thread.start()
    try:
        with noting_compilation(vitals, runtime):
            yield
    finally:
        probes.done.set()
        for thread in threads:
            thread.join(_INTERVAL_SECONDS)
