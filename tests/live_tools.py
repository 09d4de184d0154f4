"""Runs the live trainer in this process, on topics and a model of its own."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from confluent_kafka import Producer

from stream_ctr.config import load_config
from stream_ctr.errors import ModelNotFoundError
from stream_ctr.store import open_store
from stream_ctr.training.live import run as live
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.status import status
from tests.events import assert_all_accounted_for, traffic
from tests.kafka_tools import make_topic, producer_config, publish

CLIENTS = ["kafka-python", "confluent-kafka"]
QUICK = {"join_window": "200ms", "join_grace": "200ms"}
MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
_PATIENCE_SECONDS = 120  # the first run compiles


def now_ms():
    return int(time.time() * 1000)


def past_traffic(count, *, hours_ago=48, step_ms=100, prefix="i", **options):
    start_ms = now_ms() - int(hours_ago * HOUR_MS)
    return traffic(count, start_ms=start_ms, step_ms=step_ms, prefix=prefix, **options)


def pick(figures, *names):
    return tuple(figures[name] for name in names)


def transactional_producer(servers):
    settings = {"transactional.id": uuid.uuid4().hex, "transaction.timeout.ms": 600_000}
    producer = Producer(producer_config(servers) | settings)
    producer.init_transactions()
    return producer


class Site:
    """Two topics and a model. A setting such as `join.window` is given as `join_window`."""

    def __init__(self, services, partitions=(1, 1), topic_config=None, **settings):
        self.servers, self.store = services.kafka, services.redis
        self.shown, self.clicked = (
            make_topic(self.servers, count, **(topic_config or {})) for count in partitions
        )
        self._settings = {"features_bits": 14, **settings}
        self.start_new_model()

    def start_new_model(self):
        self.model = uuid.uuid4().hex

    def show(self, events, **options):
        self._send(self.shown, events, **options)

    def click(self, events, **options):
        self._send(self.clicked, events, **options)

    def send(self, impressions, clicks, **options):
        """The clicks go first, so that they are in time however slow the machine is."""
        self.click(clicks, **options)
        self.show(impressions, **options)

    def _send(self, topic, events, *, delay_ms=0, stamps_ms=None, fresh=False, **options):
        """Records are stamped with their events' times and a delay, or if `fresh`, with now."""
        if stamps_ms is None and not fresh:
            stamps_ms = [event["ts"] + delay_ms for event in events]
        publish(self.servers, topic, events, stamps_ms=stamps_ms, **options)

    def config(self, **settings):
        given = {
            "kafka_impressions_topic": self.shown,
            "kafka_clicks_topic": self.clicked,
            "kafka_servers": self.servers,
            **self._settings,
            **settings,
        }
        dotted = {name.replace("_", ".", 1): value for name, value in given.items()}
        return load_config(None, {"store": self.store, "model": self.model, **dotted})

    def catch_up(self, *, skip_gap=False, on_learned=None, **settings):
        options = {"until_caught_up": True, "skip_gap": skip_gap, "on_learned": on_learned}
        figures = live.train(self.config(**settings), **options)
        assert_all_accounted_for(figures)
        return figures

    @contextmanager
    def training(self, **settings):
        """A trainer on a thread, which has seen the topics' ends by the time it is handed over."""
        runtime = _CountingRuntime()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(live.train, self.config(**settings), runtime=runtime)
            try:
                trainer = RunningTrainer(self, running, runtime)
                trainer.wait_for(lambda figures: figures["trainer"])
                trainer.idle()
                yield trainer
            finally:
                runtime.stopping = True
        assert_all_accounted_for(running.result())

    def status(self):
        """The stored model's figures, or None before its first commit."""
        with open_store(self.store) as store, suppress(ModelNotFoundError):
            figures = status(store, self.model)
            assert_all_accounted_for(figures)
            return figures

    def wait_for(self, condition=None, *, is_running, **wanted):
        """The first stored figures that meet the condition and have the wanted values."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            figures = self.status()
            found = figures and {name: figures[name] for name in wanted}
            if found == wanted and (condition is None or condition(figures)):
                return figures
            assert is_running(), "the trainer has stopped"
            assert time.monotonic() < deadline, figures
            time.sleep(0.03)

    def model_arguments(self):
        return "--store", self.store, "--model", self.model

    def train_arguments(self):
        topics = "--impressions-topic", self.shown, "--clicks-topic", self.clicked
        return "train", "--kafka", self.servers, *topics, *self.model_arguments()


class RunningTrainer:
    def __init__(self, site, running, runtime):
        self._site, self._running, self._runtime = site, running, runtime

    def wait_for(self, condition=None, **wanted):
        return self._site.wait_for(condition, is_running=self._is_running, **wanted)

    def idle(self, seconds=0.02):
        """Return once the trainer has spent this long with nothing to do."""
        until = self._runtime.slept + seconds * 1e6
        while self._runtime.slept < until:
            assert self._is_running()
            time.sleep(0.01)

    @contextmanager
    def waiting(self):
        """An open transaction keeps all that is sent meanwhile unripe, however slowly it is sent."""
        producer = transactional_producer(self._site.servers)
        producer.begin_transaction()
        producer.produce(self._site.clicked, b"aborted")
        producer.flush()
        yield
        self.idle(0.3)
        producer.abort_transaction()

    def _is_running(self):
        if self._running.done():
            self._running.result()
        return not self._running.done()


class _CountingRuntime(Runtime):
    slept = 0

    def sleep(self, duration):
        super().sleep(duration)
        self.slept += duration
