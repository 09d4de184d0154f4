"""Logs that trees can learn, and a model grown from them."""

import random

from stream_ctr.analysis.reading import Logs
from stream_ctr.analysis.trees.study import Wanted, grow
from stream_ctr.config import Config
from tests.events import START_MS, click, impression, write_log


def three_way(count, *, seed=0, start_ms=START_MS):
    """Impressions and clicks. The chance is high only where three numbers are all in range."""
    chance, impressions, clicks = random.Random(seed), [], []
    for index in range(count):
        age, hour, price = (
            chance.randint(18, 80),
            chance.uniform(0, 24),
            chance.lognormvariate(3, 1),
        )
        context = {"age": age, "hour": round(hour, 2), "serial": index, "user_id": index * 7 % 50}
        item = {"id": f"sku{chance.randrange(400)}", "price": round(price, 2)}
        ts, position = start_ms + 100 * index, index % 3
        impressions.append(
            impression(f"i{index}", ts, context=context, item=item, position=position)
        )
        votes = (age < 42) + (hour > 14) + (price < 16)
        if chance.random() < (0.6 if votes % 2 else 0.05):
            clicks.append(click(f"i{index}", ts + 50))
    return impressions, clicks


def log_arguments(impressions, clicks):
    return write_log("shown.jsonl", impressions), "--clicks", write_log("clicked.jsonl", clicks)


def labelled_logs(name, rows, **features):
    config = Config.model_validate({"events": {"label": "y"}, "features": {"bits": 20, **features}})
    return Logs(config, [write_log(name, rows)], ())


def grown_from(rows, wanted=None, **features):
    return grow(labelled_logs("fit.jsonl", rows, **features), wanted or Wanted(20, 12))
