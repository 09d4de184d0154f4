"""`threshold`: the best cut-off for each goal, and that it cuts a scorer's scores as it says."""

import numpy as np
import pytest

from stream_ctr.analysis.evaluation.cutoffs import Goal, choose, confusion
from stream_ctr.errors import ConfigError, InputError
from tests.events import traffic
from tests.logs import cli, cli_json, write_text
from tests.test_evaluate import LATER, logs, served, train


def positioned(count, **options):
    """Lower positions lose most of their clicks, and those that are left end in a purchase."""
    impressions, clicks = traffic(count, **options)
    for number, shown in enumerate(impressions):
        shown |= {"position": number % 6 + 1} if number % 7 else {}
    seen = {shown["id"] for shown in impressions if shown.get("position", 1) < 3}
    return impressions, [
        click | {"type": "click" if click["impression_id"] in seen else "buy"}
        for number, click in enumerate(clicks)
        if click["impression_id"] in seen or number % 3 == 0
    ]


@pytest.mark.parametrize("outcomes", [[], ["click", "buy"]])
@pytest.mark.parametrize("is_stored", [True, False])
def test_the_matrix_is_what_the_cutoff_does_to_a_scorers_scores(is_stored, outcomes):
    impressions, clicks = positioned(3000, **LATER)
    settings = {"features": {"bits": 22}, "learner": {"outcomes": outcomes}}
    if is_stored:
        train(positioned(3000), **settings)
    config = write_text("given.toml", f"[learner]\noutcomes = {outcomes}")
    given = *logs(impressions, clicks), "--min-recall", 0.5, "--config", config
    result = cli_json("threshold", *given)
    assert (result["scratch"], result["reference_position"]) == (not is_stored, 1)
    assert f"min_score={result['threshold']})" in cli("threshold", *given)
    if not is_stored:
        train((impressions[:1800], clicks), **settings)
    labels, scores = served(impressions[-result["test"]["examples"] :], clicks)
    kept = np.array(scores) >= result["threshold"]
    assert result["test"]["true_positives"] == np.sum(kept & labels) > 0
    assert result["test"]["false_positives"] == np.sum(kept) - np.sum(kept & labels)
    assert result["test"]["false_negatives"] == np.sum(~kept & labels) > 0


@pytest.mark.parametrize(
    ("goal", "merit"),
    [
        (Goal(costs=(1, 4)), lambda cut: -cut["cost"]),
        (Goal(costs=(1000, 1)), lambda cut: -cut["cost"]),
        (Goal(costs=(1, 1000)), lambda cut: -cut["cost"]),
        (Goal(costs=(1, 1), min_recall=0.9), lambda cut: -cut["cost"]),
        (Goal(min_precision=0.35), lambda cut: cut["recall"]),
        (Goal(min_recall=0.8), lambda cut: cut["precision"]),
    ],
)
def test_no_other_cutoff_does_better(goal, merit):
    chance = np.random.default_rng(0)
    scores = chance.beta(2, 8, 2000).round(2).clip(0.01)
    labels = (chance.random(2000) < scores).astype(np.int8)
    chosen = confusion(scores, labels, choose(scores, labels, goal), goal)
    others = [confusion(scores, labels, cutoff, goal) for cutoff in (*np.unique(scores), 1)]
    assert chosen["meets_bounds"]
    assert merit(chosen) == max(merit(other) for other in others if other["meets_bounds"])


def test_an_unreachable_bound_names_one_that_is_reachable():
    given = *logs(*traffic(3000)), "--min-precision"
    with pytest.raises(InputError, match="within reach is") as refusal:
        cli("threshold", *given, 0.99)
    reachable = str(refusal.value).partition("reach is ")[2].partition(",")[0]
    assert cli_json("threshold", *given, reachable)["choose"]["meets_bounds"]


@pytest.mark.parametrize(
    "flags", [(), ("--cost-fp", "nan"), ("--cost-fn", 0), ("--min-recall", 80)]
)
def test_a_goal_that_means_nothing_is_refused(flags):
    with pytest.raises(ConfigError, match=flags[0] if flags else "Say what"):
        cli("threshold", "absent.csv", "--label", "y", *flags)
