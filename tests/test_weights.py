"""`weights` against counting every feature by hand."""

import math
import random
from collections import Counter, defaultdict

import pytest

from stream_ctr import ConfigError, Scorer
from stream_ctr.analysis.explanation import feature_counts, weights
from tests.events import write_log
from tests.logs import cli, cli_json, learn


def shop(bits):
    chance, rows = random.Random(0), []
    for number in range(1500):
        price, tags = chance.uniform(1, 60), chance.choices(["red", "sale", "\x1b[2J"], k=2)
        item = {"id": f"s{chance.randrange(12)}", "price": round(price) + 0.5, "tags": tags}
        context = {"user": f"u{chance.randrange(25)}", "visits": chance.randrange(9)}
        label = int(chance.random() < (0.6 if price < 10 else 0.1))
        rows.append({"id": f"i{number}", "context": context, "item": item, "y": label})
    learn(write_log("log.jsonl", rows + rows[:9]), events={"label": "y"}, features={"bits": bits})
    return rows


def by_hand(rows):
    support, clicks, weight = Counter(), Counter(), {}
    with Scorer.open("stream-ctr.db") as scorer:
        for row in rows:
            item = row["item"] | {"tags": sorted(set(row["item"]["tags"]))}
            parts = scorer.explain(row["context"], item).contributions
            del parts["bias"]
            weight |= parts
            support.update(parts.keys())
            clicks.update(parts.keys() if row["y"] else ())
    return support, clicks, weight


def listed(*flags):
    return cli_json("weights", "log.jsonl", "--label", "y", *flags)


def test_the_strongest_common_weights_are_listed_with_their_support():
    rows = shop(22)
    support, clicks, weight = by_hand(rows)
    for field in ("item", "context.user", "user"):
        names = [name for name in weight if support[name] >= 15 and field in name]
        names.sort(key=lambda name: (-abs(weight[name]), name))
        found = listed("--top", 40, "--min-support", 15, "--field", field)
        assert [(row["name"], row["support"], row["click_rate"]) for row in found["weights"]] == [
            (name, support[name], clicks[name] / support[name]) for name in names[:40]
        ]
        for row in found["weights"]:
            assert row["odds_ratio"] == pytest.approx(math.exp(weight[row["name"]]))
        assert (found["examples"], found["notes"]) == (1500, [])

    prices, visits = map(
        listed("--min-support", 1)["numbers"].get, ("item.price", "context.visits")
    )
    assert [row["low"] for row in prices] == sorted(row["low"] for row in prices)
    for row in prices:
        assert row["support"] == sum(row["low"] <= r["item"]["price"] < row["high"] for r in rows)
    assert prices[3]["odds_ratio"] > 1 > prices[-1]["odds_ratio"]
    assert [round(row["low"]) for row in visits] == [0, 1, 2, 3, 4, 6, 8]
    both = weight["context.visits=8"] + weight["context.visits in [8, 11.31)"]
    assert visits[-1]["with_exact_values"] == pytest.approx(math.exp(both))

    part = listed("--rows", 700)
    assert sum(row["support"] for row in part["numbers"]["context.visits"]) == 700
    assert part["notes"] == ["Only the first 700 examples were read."]
    assert "\x1b" not in cli("weights", "log.jsonl", "--label", "y", "--field", "item.tags")
    with pytest.raises(ConfigError, match=r"item\.price"):
        listed("--field", "item.prise")


def test_collisions_are_named_and_cuts_are_told(monkeypatch):
    support, _, weight = by_hand(shop(9))
    # Features of one slot have one weight, but for a factor between plain ones and crosses.
    crosses = defaultdict(set)
    for name in filter(lambda name: " x " in name, weight):
        crosses[weight[name]].add(name)
    whole = listed("--top", 60)["weights"]
    checked = [row for row in whole if " x " in row["name"] and row["collisions"] <= 3]
    assert sum(row["collisions"] > 0 for row in checked) > 5
    for row in checked:
        others = {other["name"]: other["support"] for other in row["collides_with"]}
        assert others == {name: support[name] for name in others}
        sharers = {name for name in others if " x " in name}
        assert sharers | {row["name"]} == crosses[weight[row["name"]]]
    assert "! shares its slot with" in cli("weights", "log.jsonl", "--label", "y")

    monkeypatch.setattr(feature_counts, "MOST_NAMED", 5)
    monkeypatch.setattr(weights, "_SPARE_SLOTS", 0)
    cut = listed("--top", 60)
    assert all(row["support"] == support[row["name"]] for row in cut["weights"])
    assert "were not searched" in cut["notes"][0] and "were counted" in cut["notes"][1]


def test_a_field_that_the_model_never_saw_has_no_weights():
    rows = shop(8)
    before = listed()
    write_log("log.jsonl", [row | {"item": row["item"] | {"new": 5}} for row in rows])
    assert listed()["weights"] == before["weights"]
