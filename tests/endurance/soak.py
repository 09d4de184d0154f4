"""Trains and scores steady live traffic, with ever-new users and items, and checks that the memory
of the trainer, the scorer and Redis levels off.
"""

import argparse
import subprocess
import time
from typing import NamedTuple

import orjson
import redis

from stream_ctr.join.joiner import LOOKBACK
from stream_ctr.store import open_store
from stream_ctr.store.history import read_head
from stream_ctr.training.committer import SHORTEST_LOG
from tests.endurance.ranker import Ranker
from tests.endurance.rig import conclude, make_rig
from tests.endurance.shop import Shop
from tests.events import assert_all_accounted_for

MB = 1 << 20
TICK_SECONDS = 0.2
WARM_UP = 1 / 8  # of the run: the memories of clicks and of ids are full after this
GROWTH, SLACK = 0.03, 3 * MB  # what still counts as flat
ALLOCATOR_ROUNDING = 1.25


class Sample(NamedTuple):
    trainer: int
    scorer: int
    redis: int  # beyond what it used when empty
    predicted: int


def resident_bytes(process):
    return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)]))


def predicted_bytes(store):
    """Two snapshots are kept, each with a log that ends once it is the larger of the two."""
    size = read_head(store, "default").snapshot.size
    return 2 * (size + max(size, SHORTEST_LOG))


def parse_arguments():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=int, default=3000, help="impressions a second")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.minutes < 0.1 or options.rate < 500:
        parser.error("a run takes at least 0.1 minutes, at 500 impressions a second or more")
    return options


def main():
    options = parse_arguments()
    ticks, per_tick = round(60 * options.minutes / TICK_SECONDS), int(options.rate * TICK_SECONDS)
    early = int(WARM_UP * ticks * per_tick)
    # A snapshot grows until every slot has been used, so the table must fill early too.
    bits = max(8, (early // 4).bit_length() - 1)
    config = f'[join]\nwindow = "2s"\ngrace = "1s"\nremembered_ids = {early}\n[features]\nbits = {bits}\n'
    # Record times start in the past and run fast, as clicks are kept for an hour of them.
    step_ms = LOOKBACK / 1000 / early
    start_ms = int(time.time() * 1000 - (ticks * per_tick + early) * step_ms)
    print(f"{ticks * per_tick:,} impressions, {bits} bits, {early:,} remembered ids.", flush=True)

    with make_rig(config) as rig, open_store(rig.services.redis) as store:
        client = redis.Redis.from_url(rig.services.redis)
        empty = client.info("memory")["used_memory"]
        shop, ranker = Shop(rig, options.seed, start_ms, step_ms), Ranker(rig)
        shop.send(per_tick)
        trainer = rig.train(rig.services.redis)
        rig.wait(trainer, ranker.has_model)
        samples, started = [], time.monotonic()
        for tick in range(1, ticks):
            time.sleep(max(started + tick * TICK_SECONDS - time.monotonic(), 0))
            if trainer.poll() is not None or ranker.process.poll() is not None:
                rig.fail("The trainer or the scorer exited.")
            shop.send(per_tick)
            if tick % 5 == 0:
                in_redis = client.info("memory")["used_memory"] - empty
                resident = map(resident_bytes, (trainer, ranker.process))
                samples.append(Sample(*resident, in_redis, predicted_bytes(store)))
        trainer.terminate()
        stopped = orjson.loads(trainer.communicate()[0])
        figures = rig.catch_up(rig.services.redis)
        answered = ranker.finish(figures["version"])

    count = len(samples)
    quarters = [samples[count * part // 4 : count * (part + 1) // 4] for part in range(4)]
    peaks = [Sample(*map(max, zip(*quarter, strict=True))) for quarter in quarters]
    print("Peak MB  " + "".join(f"{name:>11}" for name in Sample._fields))
    for number, peak in enumerate(peaks, 1):
        print(f"quarter {number}" + "".join(f"{size / MB:11.1f}" for size in peak))
    print(f"Learned {stopped['learned']:,} live, of {figures['learned']:,}.")
    assert_all_accounted_for(figures)
    third, last = peaks[2:]
    flat = {
        f"the {name}'s memory is flat in the last half": after <= before * (1 + GROWTH) + SLACK
        for name, before, after in zip(("trainer", "scorer", "store"), third, last, strict=False)
    }
    bound = ALLOCATOR_ROUNDING * last.predicted + SLACK
    conclude(
        {
            **flat,
            "Redis holds about what trimming predicts, or less": last.redis <= bound,
            "the trainer kept up": figures["learned"] - stopped["learned"] <= 10 * options.rate,
            "counters are those of what was published": shop.expected.items() <= figures.items(),
            "the scorer answered every call, and reached the last version": answered,
        }
    )


if __name__ == "__main__":
    main()
