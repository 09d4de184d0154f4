"""Kills a trainer again and again as it works through a backlog, and restarts Redis and Kafka under
it. It must end with the model of an unbroken run, while a scorer answers throughout.
"""

import argparse
import random
import statistics
import time
from contextlib import suppress

from stream_ctr.errors import UnavailableError
from stream_ctr.store import open_store
from stream_ctr.store.history import read_head, read_state
from tests.endurance import worker_chaos
from tests.endurance.ranker import Ranker
from tests.endurance.rig import conclude, make_rig
from tests.endurance.shop import Shop
from tests.events import assert_all_accounted_for
from tests.store_tools import outcome, stored_figures

CONFIG = '[join]\nwindow = "10s"\ngrace = "1s"\n[features]\nbits = 18\n'
BATCH = 50_000
PACED_SHARE = 0.7  # of the backlog; the rest allows for commits that overshoot
RESTART_LIMIT_SECONDS = 10


class Chaos:
    def __init__(self, rig, store, chance, events):
        self.restarts = []  # seconds from each start to learning again
        self.learned = 0
        self._rig, self._store, self._chance, self._events = rig, store, chance, events
        self._rejects = rig.folder / "rejects.jsonl"
        self._version = None

    def run_and_kill(self, target, outage):
        """Kill a trainer once it is seen to learn. If under `target`, let it commit first."""
        rig, started, before = self._rig, time.monotonic(), self.learned
        trainer = rig.train(rig.services.redis)
        self._await_learning(trainer)
        self.restarts.append(time.monotonic() - started)
        if outage:
            rig.services.kill(outage)
            time.sleep(self._chance.uniform(0, 1))
            rig.services.up()
            self._await_learning(trainer)
        is_ahead = self._committed() >= target
        # A trainer's first commit is small and its second can be huge, so wait for that only if
        # the kills would otherwise bunch at the start of the backlog.
        enough = max(before + 1, target - self._events // 10)
        rig.wait(trainer, lambda: is_ahead or self._committed() >= enough)
        # Ahead of the target, aim at the commit that has just begun, so that the backlog lasts.
        time.sleep(self._chance.uniform(0, 0.002 if is_ahead else 0.1))
        trainer.kill()
        trainer.communicate()
        self._committed()

    def _await_learning(self, trainer):
        """A commit begins by setting aside the bad impressions among those just learned."""
        self._rejects.write_bytes(b"")
        topic = self._rig.impressions_topic.encode()
        self._rig.wait(
            trainer,
            lambda: topic in self._rejects.read_bytes() or self._committed() == self._events,
        )

    def _committed(self):
        """The impressions learned as of the store's head, or -1 if it cannot be told just now."""
        with suppress(UnavailableError):
            head = read_head(self._store, "default")
            if head and head.version != self._version:
                if not (state := read_state(self._store, "default")):
                    return -1
                self._version, self.learned = head.version, state.counters.learned
            return self.learned
        return -1


def comparable(figures):
    """When a click that has no impression expires depends on the order of reading partitions."""
    counters = outcome(figures)
    counters["unmatched"] += counters.pop("pending")
    return counters


def parse_arguments():
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000, help="distinct impressions")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--redis-restarts", type=int, default=5)
    parser.add_argument("--kafka-restarts", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--workers",
        action="store_true",
        help="instead: workers that join, leave, freeze and die under flowing traffic",
    )
    parser.add_argument("--rounds", type=int, default=2, help="of each fault, with --workers")
    options = parser.parse_args()
    if not 0 < options.kills >= options.redis_restarts + options.kafka_restarts:
        parser.error("there should be a kill for each restart, and at least one")
    return options


def main():
    options = parse_arguments()
    if options.workers:
        return worker_chaos.main(options.rounds, options.seed)
    events, kills, chance = options.events, options.kills, random.Random(options.seed)
    outages = ["redis"] * options.redis_restarts + ["kafka"] * options.kafka_restarts
    # A trainer can learn half a million around an outage, so the last kills have none.
    turns = chance.sample(range(max(kills * 4 // 5, len(outages))), len(outages))
    schedule = dict(zip(turns, outages, strict=True))
    with make_rig(CONFIG) as rig, open_store(rig.services.redis) as store:
        shop = Shop(rig, options.seed, int(time.time() * 1000) - events - 3_600_000, 1)
        for sent in range(0, events, BATCH):
            shop.send(min(BATCH, events - sent))
        unbroken = rig.catch_up(rig.folder / "unbroken.db")
        print(f"The unbroken run learned {unbroken['learned']:,}: digest {unbroken['digest']}.")

        ranker, chaos, started = Ranker(rig), Chaos(rig, store, chance, events), time.monotonic()
        for kill in range(kills):
            chaos.run_and_kill(int(PACED_SHARE * events * kill / kills), schedule.get(kill))
            restart = f", after a restart of {schedule[kill]}" if kill in schedule else ""
            when = f"{time.monotonic() - started:4.0f} s"
            print(f"{when}: kill {kill + 1} left {chaos.learned:,} learned{restart}.", flush=True)
            if chaos.learned == events:
                break
        rig.catch_up(rig.services.redis)
        broken = stored_figures(rig.services.redis)
        print(f"The broken run took {time.monotonic() - started:.0f} s.")
        answered = ranker.finish(broken["version"])

    print(f"{'':22}{'unbroken':>34}{'broken':>34}")
    for name, value in comparable(unbroken).items():
        print(f"{name:22}{value:>34}{comparable(broken)[name]:>34}")
    worst, median = max(chaos.restarts), statistics.median(chaos.restarts)
    print(f"From restart to learning again: median {median:.1f} s, worst {worst:.1f} s.")
    assert_all_accounted_for(broken)
    conclude(
        {
            f"all {kills} kills and {len(outages)} restarts came before the end of the backlog": (
                chaos.learned < events
            ),
            "digest and counters are the unbroken run's": comparable(broken)
            == comparable(unbroken),
            "counters are those of what was published": shop.expected.items() <= broken.items(),
            f"each trainer was learning within {RESTART_LIMIT_SECONDS} s": worst
            <= RESTART_LIMIT_SECONDS,
            "the scorer answered every call, and reached the last version": answered,
        }
    )


if __name__ == "__main__":
    main()
