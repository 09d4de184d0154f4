"""Workers and a trainer, as processes with both clients, through faults under flowing traffic.

They must end with the model that a single process makes of the same topics afterwards.
"""

import itertools
import random
import signal
import time
import uuid
from contextlib import suppress

import orjson
from kafka import KafkaAdminClient

from stream_ctr.errors import UnavailableError
from stream_ctr.store import open_store
from stream_ctr.store.history import read_state
from tests.endurance.flow import Flow
from tests.endurance.rig import conclude, make_rig
from tests.events import assert_all_accounted_for
from tests.live_tools import CLIENTS
from tests.store_tools import outcome

# A model is reproducible only if it was never held, and the broker's outage delays clicks.
CONFIG = '[join]\nwindow = "1s"\ngrace = "1s"\n[features]\nbits = 16\n[guard]\nenabled = false\n'
TOPIC_CONFIG = {"message_timestamp_type": "LogAppendTime"}
SLOWEST_CLICK_SECONDS = 4  # twice the window and grace
RECOVERY_LIMIT_SECONDS = 60


class Fleet:
    """It has at most as many workers as there are partitions, so each has some."""

    def __init__(self, rig, store, seed, rate):
        self.flow = Flow(rig, seed, rate, SLOWEST_CLICK_SECONDS)
        self.workers, self.frozen = [], []
        self._rig, self._store, self._chance = rig, store, random.Random(seed)
        self._flags = "--examples-topic", f"examples-{uuid.uuid4().hex}"
        self._workers_clients, self._trainers_clients = (itertools.cycle(CLIENTS) for _ in range(2))
        self._logs = {}
        self._start_trainer()

    def join(self, count=1):
        rig = self._rig
        for _ in range(count):
            log, client = rig.folder / f"worker{len(self._logs)}.log", next(self._workers_clients)
            worker = rig.run("join", rig.services.redis, log, *self._flags, client=client)
            self._logs[worker] = log
            self.workers.append(worker)
        self._wait(lambda: all("Encoding" in self._logs[each].read_text() for each in self.workers))

    def leave(self):
        self._stop(self._pick())

    def kill(self):
        self._pick().kill()

    def freeze(self):
        self.frozen.append(self._pick())
        self.frozen[-1].send_signal(signal.SIGSTOP)

    def wake(self):
        self.workers.append(self.frozen.pop())
        self.workers[-1].send_signal(signal.SIGCONT)

    def kill_trainer(self):
        self._trainer.kill()
        self._trainer.wait()
        self._start_trainer()

    def restart_broker(self):
        self._rig.services.kill("kafka")
        self._rig.services.up()

    def delete_blocks(self):
        with KafkaAdminClient(bootstrap_servers=self._rig.services.kafka) as admin:
            admin.delete_topics([self._flags[1]])

    def await_learning(self):
        """Until an impression sent after this moment is learned, which takes every partition."""
        sent = self.flow.expected["learned"]
        self._wait(lambda: self._counters().get("learned", 0) > sent)

    def finish(self):
        """Once the flow has ended. Stops everything, and returns the trainer's figures."""
        wanted = {name: self.flow.expected[name] for name in ("impressions", "clicks")}
        self._wait(lambda: wanted.items() <= self._counters().items())
        return self._stop(self._trainer, *self.workers)

    def _start_trainer(self):
        rig, client = self._rig, next(self._trainers_clients)
        self._trainer = rig.train(rig.services.redis, *self._flags, client=client)

    def _pick(self):
        return self.workers.pop(self._chance.randrange(len(self.workers)))

    def _stop(self, *processes):
        """Returns the first one's figures."""
        for each in processes:
            each.terminate()
        outputs = [each.communicate(timeout=RECOVERY_LIMIT_SECONDS)[0] for each in processes]
        for each in processes:
            assert each.returncode == 0, self._logs.get(each, self._rig.log).read_text()
        return orjson.loads(outputs[0])

    def _wait(self, condition):
        def holds():
            time.sleep(0.05)
            for worker in self.workers:
                assert worker.poll() is None, self._logs[worker].read_text()
            return condition()

        self._rig.wait(self._trainer, holds)

    def _counters(self):
        with suppress(UnavailableError):
            if state := read_state(self._store, "default"):
                assert_all_accounted_for(counters := state.counters.model_dump())
                return counters
        return {}


def comparable(figures):
    """Which counter a click that gave no label ends in depends on when it was read."""
    counters = outcome(figures)
    counters["unmatched"] += counters.pop("pending") + counters.pop("late")
    return counters


def judge(rig, fleet):
    """Returns the figures of a single process and of the fleet, and the claims about them."""
    broken = fleet.finish()
    alone, sent = rig.catch_up(rig.folder / "alone.db"), fleet.flow.expected.copy()
    clicked = sent.pop("positives")
    claims = {
        "digest and counters are a single process's": comparable(broken) == comparable(alone),
        "counters are those of what was published": sent.items() <= broken.items(),
        "some clicks were too late, and most were not": clicked > broken["positives"] > clicked / 2,
        "there were duplicates": broken["duplicates"] > 0,
    }
    return alone, broken, claims


def main(rounds, seed):
    recoveries, started = [], time.monotonic()
    with make_rig(CONFIG, **TOPIC_CONFIG) as rig, open_store(rig.services.redis) as store:
        fleet, chance = Fleet(rig, store, seed, rate=5000), random.Random(seed)
        stories = [
            (fleet.leave, fleet.join),
            (fleet.kill, fleet.join),
            (fleet.freeze, fleet.wake),
            (fleet.kill_trainer,),
            (fleet.restart_broker,),
            (fleet.delete_blocks,),
        ] * rounds
        chance.shuffle(stories)
        with fleet.flow.flowing():
            fleet.join(3)
            fleet.await_learning()
            for fault in itertools.chain(*stories):
                time.sleep(chance.random())
                struck, name = time.monotonic(), fault.__name__.replace("_", " ")
                fault()
                fleet.await_learning()
                recoveries.append(took := time.monotonic() - struck)
                print(f"{struck - started:4.0f} s: {name}. Caught up in {took:.1f} s.", flush=True)
        alone, broken, claims = judge(rig, fleet)

    print(f"{'':22}{'single process':>34}{'workers':>34}")
    for name, value in comparable(alone).items():
        print(f"{name:22}{value:>34}{comparable(broken)[name]:>34}")
    worst = max(recoveries)
    recovery = f"learning caught up within {RECOVERY_LIMIT_SECONDS} s of each fault"
    conclude(claims | {recovery: worst <= RECOVERY_LIMIT_SECONDS})
