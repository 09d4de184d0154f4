"""How long after an impression ripens a scorer shows that it was learned."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import orjson
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, KafkaError, Message, Producer

import stream_ctr
from benchmarks import broker, product
from benchmarks.data.logs import SEED
from benchmarks.report import BenchmarkError, Table, progress
from benchmarks.timing import failure, scratch, started
from stream_ctr.errors import ModelNotFoundError

EVENTS = 400
# The traffic stays light whatever size is asked for, so a large one would take hours.
MAX_EVENTS = 2000
EVENTS_A_SECOND = 20
WARM_UP_EVENTS = 2000
CLICK_EVERY = 4
WINDOW_SECONDS = 1
GRACE_SECONDS = 1
POLL_SECONDS = 0.001
# Long enough for the trainer's first compilation.
OPEN_SECONDS = 180

CONTEXT = {"page": "home"}
UNSEEN = {"id": "unseen"}


@dataclass
class Probe:
    """An impression of an item that no other impression shows."""

    item: dict[str, str]
    ripe: float | None = None
    visible: float | None = None

    def on_delivery(self, error: KafkaError | None, record: Message) -> None:
        kind, milliseconds = record.timestamp()
        if error or kind != TIMESTAMP_LOG_APPEND_TIME:
            raise BenchmarkError(f"Kafka gave no append time for {self.item}: {error}")
        self.ripe = milliseconds / 1000 + WINDOW_SECONDS + GRACE_SECONDS


def show(
    producer: Producer, number: int, item: dict[str, str], **delivery: Callable[..., None]
) -> None:
    ts = time.time_ns() // 1_000_000
    impression = {"id": f"e{number}", "ts": ts, "context": CONTEXT, "item": item}
    producer.produce(broker.IMPRESSIONS, orjson.dumps(impression), **delivery)
    if number % CLICK_EVERY == 0:
        producer.produce(broker.CLICKS, orjson.dumps({"impression_id": f"e{number}", "ts": ts}))


def open_scorer(store: str, check_trainer: Callable[[], None]) -> "stream_ctr.Scorer":
    deadline = time.monotonic() + OPEN_SECONDS
    while time.monotonic() < deadline:
        check_trainer()
        try:
            return stream_ctr.Scorer.open(store)
        except ModelNotFoundError:
            time.sleep(0.2)
    raise BenchmarkError(f"The trainer had no model to serve after {OPEN_SECONDS} s")


def send_and_watch(producer: Producer, scorer: "stream_ctr.Scorer", count: int) -> list[Probe]:
    # Random gaps, so that the probes don't keep step with the trainer's polling.
    gaps = np.random.default_rng(SEED).exponential(1 / EVENTS_A_SECOND, count)
    due = time.monotonic() + np.cumsum(gaps)
    probes: list[Probe] = []
    while (waiting := [probe for probe in probes if probe.visible is None]) or len(probes) < count:
        if time.monotonic() > due[-1] + broker.TIMEOUT_SECONDS:
            raise BenchmarkError(f"{len(waiting)} of {count} impressions never became visible")
        *scores, unseen = scorer.score(CONTEXT, [*(probe.item for probe in waiting), UNSEEN])
        now = time.time()
        for probe, score in zip(waiting, scores, strict=True):
            if score != unseen:
                probe.visible = now
        while len(probes) < count and due[len(probes)] <= time.monotonic():
            probe = Probe({"id": f"probe-{len(probes)}"})
            show(producer, WARM_UP_EVENTS + len(probes), probe.item, on_delivery=probe.on_delivery)
            probes.append(probe)
        producer.poll(0)
        time.sleep(POLL_SECONDS)
    return probes


def measure(count: int) -> list[Probe]:
    with broker.services_with_topics("LogAppendTime") as services, scratch() as folder:
        # Without L1, a single example moves a new item's weight off zero.
        (folder / "config.toml").write_text("[learner]\nl1 = 0\n")
        command = [product.NAME, *broker.train_arguments(services), "--config", "config.toml"]
        command += ["--window", f"{WINDOW_SECONDS}s", "--grace", f"{GRACE_SECONDS}s"]
        with started(command, folder) as trainer, broker.open_producer(services, 0) as producer:

            def check_trainer() -> None:
                if trainer.poll() is not None:
                    raise failure(command, folder)

            # Few items, so that no probe is likely to share a slot with one of them.
            for number in range(WARM_UP_EVENTS):
                show(producer, number, {"id": f"warm-{number % 7}"})
            with open_scorer(services.redis, check_trainer) as scorer:
                progress(f"  Sending {count} impressions")
                try:
                    return send_and_watch(producer, scorer, count)
                finally:
                    check_trainer()


def run(events: int) -> Table:
    probes = measure(min(events, MAX_EVENTS))
    delays = np.array([(probe.visible - probe.ripe) * 1000 for probe in probes])
    if early := np.count_nonzero(delays < 0):
        raise BenchmarkError(f"{early} of {len(probes)} impressions showed before they were ripe")
    p50, p99, longest = np.percentile(delays, [50, 99, 100]).tolist()
    return Table(
        f"From ripe to visible in a scorer, at {EVENTS_A_SECOND} impressions a second",
        [{"impressions": len(probes), "p50_ms": p50, "p99_ms": p99, "max_ms": longest}],
        "Ripe is the broker's append time + window + grace. Visible is when a new item's score "
        f"first\ndiffers from an unseen item's, looked at about every {POLL_SECONDS * 1000:g} ms.",
    )
