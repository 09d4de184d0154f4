"""Events and logs for tests, and short ways to run the product on them."""

import random
import subprocess
import sys
from pathlib import Path

import orjson

from stream_ctr.backfill.replay import replay
from stream_ctr.config import Config, EventSettings
from stream_ctr.features.shapes import click_shape, impression_shape

IMPRESSION, CLICK = impression_shape(EventSettings()), click_shape(EventSettings())
START_MS = 1_767_225_600_000


def impression(identity, ts=START_MS, *, context=None, item=None, **others):
    return {"id": identity, "ts": ts, "context": context or {}, "item": item or {}, **others}


def click(identity, ts=START_MS):
    return {"impression_id": identity, "ts": ts}


def traffic(count, *, seed=0, start_ms=START_MS, step_ms=1, liked="a", prefix="i"):
    """Impressions and their clicks, 100 ms later. One item of four is liked; about 20% are clicked."""
    chance = random.Random(seed)
    impressions, clicks = [], []
    for index in range(count):
        item, ts = chance.choice("abcd"), start_ms + index * step_ms
        context = {"user": f"u{chance.randrange(20)}"}
        impressions.append(impression(f"{prefix}{index}", ts, context=context, item={"id": item}))
        if chance.random() < (0.5 if item == liked else 0.1):
            clicks.append(click(f"{prefix}{index}", ts + 100))
    return impressions, clicks


def write_log(path, events):
    lines = [event if isinstance(event, bytes) else orjson.dumps(event) for event in events]
    Path(path).write_bytes(b"".join(line + b"\n" for line in lines))
    return str(path)


def replay_events(impressions, clicks, store="stream-ctr.db", **settings):
    """Replay in this process, through logs in the current folder. Returns the model's figures."""
    config = Config.model_validate({"store": str(store), **settings})
    logs = write_log("impressions.jsonl", impressions), write_log("clicks.jsonl", clicks)
    return replay(config, [logs[0]], [logs[1]])


def command(*arguments):
    return [sys.executable, "-m", "stream_ctr", *map(str, arguments)]


def run(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def run_json(*arguments, **options):
    finished = run(*arguments, "--json", **options)
    assert finished.returncode == 0, finished.stderr
    return orjson.loads(finished.stdout)


def assert_all_accounted_for(figures):
    impressions = ("learned", "sampled_out", "duplicates", "rejected_impressions", "skipped")
    clicks = ("matched", "repeated", "late", "unmatched", "rejected_clicks", "pending")
    assert figures["impressions"] == sum(figures[name] for name in impressions)
    assert figures["clicks"] == sum(figures[name] for name in clicks)
    assert min(figures[name] for name in (*impressions, *clicks)) >= 0
