"""A half-life keeps an old model adapting. tests/test_sampling.py compares it with the reference."""

import numpy as np
import pytest

from benchmarks import forgetting
from benchmarks.data.encoded_shop import EncodedShop
from stream_ctr import ConfigError, Scorer
from stream_ctr.config import LearnerSettings
from stream_ctr.learner.formulas import N, Rates, proximal_weight
from tests.logs import cli, labelled_rows, learn, write_table, write_text
from tests.test_learner import as_arrays, example, new_learner


def test_a_half_life_recovers_sooner_and_costs_little_before():
    shop = EncodedShop(users=60, items=30)
    never, fading = forgetting.compare(shop, 1_000_000, 320_000, (0, 1000))
    assert fading["events_to_recover"] < 0.75 * never["events_to_recover"]
    assert fading["steady_excess_percent"] < never["steady_excess_percent"] + 1


def test_a_slots_past_halves_and_its_weight_stays_where_it_was():
    learner = new_learner(half_life=100, l1=0.5)
    learner.learn(as_arrays([example(n % 3 == 0, [1 + (n % 3 == 0)]) for n in range(3000)]))
    learner.take_changed_slots()
    table, weights = learner.table.copy(), learner.freeze().weights[0]
    # With a value of 0, the slot takes part in each update but has no gradient.
    learner.learn(as_arrays([example(n % 2, linear=[(1, 0.0)]) for n in range(100)]))
    assert learner.table[1, N] == pytest.approx(table[1, N] / 2)
    rates = Rates.of(LearnerSettings(l1=0.5))
    before, after = (proximal_weight(z, n**0.5, rates) for z, n in (table[1], learner.table[1]))
    assert after == pytest.approx(before, rel=1e-9) != 0
    assert learner.take_changed_slots().tolist() == [1, len(table) - 1]
    assert learner.freeze().weights[0, 2] == weights[2] != 0


def test_a_scorer_gives_what_the_trainer_predicts_next():
    rows, seen = labelled_rows(3001), []
    settings = {"events": {"label": "y"}, "learner": {"half_life": 100, "negative_rate": 0.5}}
    learn(write_table("a.csv", rows[:-1]), **settings)
    with Scorer.open("stream-ctr.db") as scorer:
        served = scorer.score({"user": rows[-1]["user"], "sku": rows[-1]["sku"]}, [{}])
    options = {"on_learned": lambda scores, _: seen.extend(scores)}
    learn(write_table("b.csv", rows[-1:]), options=options, **settings)
    np.testing.assert_allclose(served, seen, rtol=1e-6)


@pytest.mark.parametrize("given", ['"7d"', "5", "0.5"])
def test_a_half_life_in_another_unit_is_explained(given):
    config = write_text("c.toml", f"[learner]\nhalf_life = {given}")
    with pytest.raises(ConfigError, match="should be a number of examples"):
        cli("replay", "log.csv", "--label", "y", "--config", config)
