"""`evaluate`: its figures, its intervals, and that it never judges on what a model has learned."""

import numpy as np
import pytest
from scipy.stats import sem
from sklearn.metrics import log_loss, roc_auc_score

from stream_ctr import Scorer
from stream_ctr.analysis import intervals
from stream_ctr.analysis.intervals import compare
from stream_ctr.errors import ConfigError, InputError, ModelNotFoundError
from tests.events import START_MS, traffic, write_log
from tests.logs import cli, cli_json, labelled_rows, learn, write_table

LATER = {"start_ms": START_MS + 60_000, "seed": 1, "prefix": "later"}


def logs(impressions, clicks, name="test"):
    return write_log(f"{name}.jsonl", impressions), "--clicks", write_log(f"{name}-c.jsonl", clicks)


def train(events=None, **settings):
    shown, _, clicked = logs(*events or traffic(2000), name="train")
    learn(shown, clicked, **settings)


def served(impressions, clicks, model=None):
    clicked = {click["impression_id"] for click in clicks}
    with Scorer.open("stream-ctr.db", model=model) as scorer:
        scores = [scorer.score(each["context"], [each["item"]])[0] for each in impressions]
    return [each["id"] in clicked for each in impressions], scores


@pytest.fixture
def few_resamples(monkeypatch):
    """For tests that look at no interval."""
    monkeypatch.setattr(intervals, "_RESAMPLES", 10)


def test_two_models_are_judged_by_their_own_features_on_the_same_rows():
    train()
    train(model="blind", features={"bits": 10, "fields": {"item": {"kind": "ignore"}}})
    impressions, clicks = traffic(1500, **LATER)
    # Crossed, these make too many features, so only the blind model can take the event.
    impressions[0]["context"]["many"] = impressions[0]["item"]["many"] = [*range(200)]
    given = *logs(impressions, clicks), "--against", "blind"
    result = cli_json("evaluate", *given)
    assert (result["examples"], result["scratch"], result["notes"]) == (1499, False, [])
    for figures in result["models"]:
        expected = served(impressions[1:], clicks, figures["model"])
        assert figures["log_loss"] == pytest.approx(log_loss(*expected))
        assert figures["auc"] == pytest.approx(roc_auc_score(*expected), abs=0.003)
        assert figures["calibration"] == pytest.approx(sum(expected[1]) / sum(expected[0]))
    low, high = result["difference"]["intervals"]["log_loss"]
    assert low < result["difference"]["log_loss"] < high < 0
    assert "'default' has the lower log loss" in cli("evaluate", *given, "--by", "item.id")


def test_intervals_are_paired_and_as_wide_as_chance():
    chance = np.random.default_rng(0)
    scores = chance.beta(2, 8, 4000)
    labels = chance.random(4000) < scores
    result = compare([scores, scores * 0.99], labels.astype(np.int8), seed=0)
    widths = {name: high - low for name, (low, high) in result["models"][0]["intervals"].items()}
    losses = -np.log(np.where(labels, scores, 1 - scores))
    assert widths["log_loss"] == pytest.approx(3.92 * sem(losses), rel=0.15)
    wins = scores[labels][:, None] > scores[~labels]  # for DeLong's standard error
    assert widths["auc"] == pytest.approx(
        3.92 * np.hypot(sem(wins.mean(0)), sem(wins.mean(1))), rel=0.15
    )
    assert np.ptp(result["difference"]["intervals"]["log_loss"]) < widths["log_loss"] / 50


def test_the_interval_of_an_auc_holds_it_when_most_scores_are_tied():
    chance = np.random.default_rng(0)
    scores = np.where(chance.random(100_000) < 0.003, 0.01, 0.1)
    labels = (chance.random(100_000) < scores).astype(np.int8)
    (figures,) = compare([scores], labels, seed=0)["models"]
    assert 0.5 < figures["intervals"]["auc"][0] < figures["auc"] < figures["intervals"]["auc"][1]


@pytest.mark.parametrize("remembered", [10_000, 100])
@pytest.mark.usefixtures("few_resamples")
def test_learned_events_are_left_out_of_any_file(remembered):
    train(join={"remembered_ids": remembered})
    (old, old_clicks), (new, new_clicks) = traffic(2000), traffic(500, **LATER)
    mixed = logs(new + old[::-1], old_clicks + new_clicks)
    result = cli_json("evaluate", *mixed)
    assert (result["examples"], result["left_out"]) == (500, 2000)
    assert result["log_loss"] == pytest.approx(log_loss(*served(new, new_clicks)))
    flattered = cli_json("evaluate", *mixed, "--include-learned")
    assert flattered["examples"] == 2500 and "flatters" in flattered["notes"][0]


@pytest.mark.usefixtures("few_resamples")
def test_rows_without_ids_are_known_by_their_file_and_keep_the_models_item():
    rows = labelled_rows(3000)
    learn(write_table("rows.csv", rows[:2000]), events={"label": "y", "item": ["sku"]})
    given = write_table("grown.csv", rows), "--label", "y"
    result = cli_json("evaluate", *given)
    assert (result["examples"], result["left_out"]) == (1000, 2000)
    assert result["auc"] == cli_json("evaluate", *given, "--item", "sku")["auc"] > 0.65
    assert cli_json("evaluate", write_table("head.csv", rows[:1500]), "--label", "y")["scratch"]


@pytest.mark.usefixtures("few_resamples")
def test_a_scratch_model_stands_in_for_one_that_is_missing_or_has_learned_the_logs():
    impressions, clicks = traffic(2000)
    given = logs(impressions[::-1], clicks)
    missing = cli_json("evaluate", *given)
    assert "has no model" in missing["notes"][0]
    with pytest.raises(ModelNotFoundError, match="has no model"):
        cli("evaluate", *given, "--model", "mine", "--store", "misspelt.db")
    train(features={"bits": 8})
    result = cli_json("evaluate", *given)
    assert (result["scratch"], result["examples"]) == (True, 800)
    train((impressions[:1200], clicks), model="early", features={"bits": 8})
    assert result["log_loss"] == pytest.approx(
        log_loss(*served(impressions[1200:], clicks, "early"))
    )
    with pytest.raises(InputError, match="too few for a fair comparison"):
        cli("evaluate", *given, "--against", "early")
    with pytest.raises(ModelNotFoundError, match="Did you mean 'early'"):
        cli("evaluate", *given, "--model", "erly")


@pytest.mark.usefixtures("few_resamples")
def test_named_outcomes_are_labels_for_groups_and_for_a_rival_without_them():
    rows = labelled_rows(3000)
    named = [row | {"y": ["none", "click", "buy"][row["y"] << n % 2]} for n, row in enumerate(rows)]
    events = {"label": "y", "item": ["sku"]}
    learn(write_table("a.csv", named[:2000]), events=events, learner={"outcomes": ["click", "buy"]})
    learn(write_table("b.csv", rows[:2000]), events=events, model="plain")
    later = write_table("later.csv", named[2000:]), "--label", "y", "--item", "sku"
    result = cli_json("evaluate", *later, "--by", "user", "--against", "plain")
    assert sum(group["examples"] for group in result["groups"]) == result["examples"] == 1000
    assert result["positives"] == sum(row["y"] for row in rows[2000:])


@pytest.mark.usefixtures("few_resamples")
def test_groups_by_any_field():
    train(features={"bits": 14, "fields": {"item.price": {"kind": "ignore"}}})
    impressions, clicks = traffic(1000, step_ms=100, **LATER)
    for number, shown in enumerate(impressions):
        shown |= {"position": number % 2 + 9, "arm": "A\x1b[2J"}
        shown["item"] |= {"price": number + 0.5, "tags": ["x", "y", "x"][: number % 4]}
    given = *logs(impressions, clicks), "--by"

    def sizes(*arguments):
        groups = cli_json("evaluate", *given, *arguments)["groups"]
        return {group["value"]: group["examples"] for group in groups}

    assert list(sizes("position").items()) == [("9", 500), ("10", 500)]
    assert sizes("tags", "--ignore", "tags") == {"x": 750, "y": 500, "(missing)": 250}
    prices, users = sizes("Item.Price"), sizes("user")
    assert (prices["0.5 to 198.5"], len(prices), sum(prices.values())) == (199, 5, 1000)
    assert (len(users), list(users)[-1], sum(users.values())) == (13, "(others)", 1000)
    assert list(sizes("ts").values()) == [199, 200, 200, 200, 201]
    assert "A\\x1b[2J" in cli("evaluate", *given, "arm")
    with pytest.raises(ConfigError, match="Did you mean 'price'"):
        sizes("prise")


@pytest.mark.usefixtures("few_resamples")
def test_a_groups_figures_are_those_of_its_rows():
    train()
    impressions, clicks = traffic(800, **LATER)
    impressions[5]["item"]["id"] = "alone"
    groups = cli_json("evaluate", *logs(impressions[::-1], clicks), "--by", "item.id")["groups"]
    for group in groups:
        own = [each for each in impressions if each["item"]["id"] == group["value"]]
        expected = log_loss(*served(own, clicks), labels=[False, True])
        assert group["models"][0]["log_loss"] == pytest.approx(expected)
    assert (groups[-1]["value"], groups[-1]["models"][0]["auc"]) == ("alone", None)
