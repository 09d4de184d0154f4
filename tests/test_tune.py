"""`tune`: its search, its verdict and the config that it writes."""

import os
import random
import tomllib
from pathlib import Path

import numpy as np
import pytest

from stream_ctr.analysis.intervals import mean_interval
from stream_ctr.analysis.tuning import study as tuning
from stream_ctr.errors import ConfigError, InputError
from tests.logs import cli, cli_json, labelled_rows, write_table, write_text

NAMES = ("alpha", "beta", "l1", "l2")
SLOW = "[features]\nbits = 8\n[learner]\nalpha = 0.002\n"


def arguments(rows=None, config=SLOW):
    log = write_table("rows.csv", rows or labelled_rows(4000))
    return log, "--label", "y", "--item", "sku", "--config", write_text("given.toml", config)


def test_the_written_config_replays_to_the_losses_that_were_reported():
    result = cli_json("tune", *arguments(), "--write-config", "won.toml")
    assert len({tuple(trial[name] for name in NAMES) for trial in result["trials"]}) == 20
    assert {trial["penalty"] for trial in result["trials"]} == {
        "none",
        "lasso",
        "ridge",
        "elastic-net",
    }
    assert result["present"]["alpha"] == 0.002 and result["present"] in result["trials"]
    assert result["best"] == min(result["trials"], key=lambda trial: trial["log_loss"])
    assert result["test"]["beyond_chance"]
    learner = tomllib.loads(Path("won.toml").read_text())["learner"]
    assert learner == {name: result["best"][name] for name in NAMES}

    cli("replay", "rows.csv", "--config", "won.toml", "--predictions", "p.txt")
    scores, labels = np.loadtxt("p.txt"), [row["y"] for row in labelled_rows(4000)]
    losses = -np.log(np.where(labels, scores, 1 - scores))
    assert result["best"]["log_loss"] == pytest.approx(losses[2000:3200].mean(), rel=1e-12)
    assert result["test"]["best"]["log_loss"] == pytest.approx(losses[3200:].mean(), rel=1e-12)


def test_trials_learn_every_outcome_as_a_replay_would():
    rows = [row | {"y": row["y"] * (1 + n % 2)} for n, row in enumerate(labelled_rows(4000))]
    given = arguments(rows, SLOW + 'outcomes = ["click", "buy"]')
    result = cli_json("tune", *given, "--trials", 4, "--write-config", "won.toml")
    replayed = cli_json("replay", write_table("start.csv", rows[:3200]), "--config", "won.toml")
    assert result["best"]["nonzero_weights"] == replayed["nonzero_weights"]


def test_the_last_slice_plays_no_part_in_the_choice():
    rows = labelled_rows(4000)
    before = cli_json("tune", *arguments(rows))
    for row in rows[3200:]:
        row["y"] = int(row["sku"] == "b")
    after = cli_json("tune", *arguments(rows))
    assert after["trials"] == before["trials"]
    assert after["test"] != before["test"]


def test_the_seed_decides_the_result_and_the_threads_do_not(monkeypatch):
    monkeypatch.setattr(tuning, "SHORTEST_SCREEN", 1000)
    results = []
    for threads, seed in ((1, 0), (5, 0), (5, 1)):
        monkeypatch.setattr(os, "cpu_count", lambda threads=threads: threads)
        results.append(cli_json("tune", *arguments(), "--seed", seed))
    assert results[0] == results[1] != results[2]


def test_poor_trials_stop_early_unless_asked_not_to(monkeypatch):
    monkeypatch.setattr(tuning, "SHORTEST_SCREEN", 1000)
    result = cli_json("tune", *arguments())
    assert sorted(trial["examples"] for trial in result["trials"]) == [1000] * 10 + [3200] * 10
    assert result["best"]["examples"] == result["present"]["examples"] == 3200
    full = cli_json("tune", *arguments(), "--exhaustive")
    assert [trial["examples"] for trial in full["trials"]] == [3200] * 20


@pytest.mark.parametrize("trials", [2, 7])
def test_the_winner_has_a_penalty_that_was_asked_for(trials):
    given = arguments(config="[features]\nbits = 8")
    result = cli_json("tune", *given, "--penalty", "lasso", "--trials", trials)
    others = [trial for trial in result["trials"] if trial != result["present"]]
    assert [(trial["l1"] > 0, trial["l2"]) for trial in others] == [(True, 0)] * (trials - 1)
    assert result["best"] in others


def test_the_printed_lines_are_a_config():
    printed = cli("tune", *arguments(), "--trials", 4)
    assert "beyond chance" in printed
    assert tuple(tomllib.loads(printed[printed.index("[learner]") :])["learner"]) == NAMES


def test_an_interval_allows_for_rows_that_come_in_bursts():
    chance = np.random.default_rng(0)
    intervals = [mean_interval(chance.normal(size=500).repeat(20)) for _ in range(300)]
    assert 0.9 < np.mean([low < 0 < high for low, high in intervals]) < 0.99


def test_mistakes_are_refused_before_the_work():
    absent = "absent.csv", "--label", "y"
    with pytest.raises(ConfigError, match="exists"):
        cli("tune", *absent, "--write-config", write_text("mine.toml", "mine"))
    with pytest.raises(ConfigError, match="no folder"):
        cli("tune", *absent, "--write-config", "no/such.toml")
    with pytest.raises(ConfigError, match="Did you mean 'lasso'"):
        cli("tune", *absent, "--penalty", "laso")
    with pytest.raises(InputError, match="too few"):
        cli("tune", *arguments(random.Random(0).sample(labelled_rows(50), 3)), "--no-guard")
