import math

import numpy as np
import pytest

from stream_ctr.learner.logit import LARGEST_LOGIT, softmax
from stream_ctr.learner.metrics import Metrics


def metrics_of(probabilities, labels, batch=10**6):
    metrics = Metrics()
    probabilities, labels = np.array(probabilities, np.float64), np.array(labels, np.int8)
    for at in range(0, len(labels) + 1, batch):
        metrics.add(probabilities[at : at + batch], labels[at : at + batch])
    return metrics


def calibrated(count, mean_logit, spread):
    chance = np.random.default_rng(0)
    probabilities = 1 / (1 + np.exp(-chance.normal(mean_logit, spread, count)))
    return probabilities, chance.random(count) < probabilities


def test_figures_of_four_predictions_are_exact():
    loss = -math.log(0.9 * 0.6 * 0.35 * 0.8) / 4
    assert metrics_of([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]).figures() == pytest.approx(
        {
            "log_loss": loss,
            "normalized_entropy": loss / math.log(2),
            "auc": 0.75,
            "calibration": 0.825,
        }
    )


def test_always_predicting_the_click_rate_scores_as_the_baseline():
    figures = metrics_of([0.02] * 100, [1, 1] + [0] * 98).figures()
    assert (figures["normalized_entropy"], figures["calibration"]) == pytest.approx((1, 1))
    assert figures["auc"] == 0.5


@pytest.mark.parametrize(("mean_logit", "spread"), [(0, 1), (-4, 0.3), (-7, 2)])
def test_auc_is_close_to_counting_every_pair(mean_logit, spread):
    probabilities, labels = calibrated(50_000, mean_logit, spread)
    outranked = np.searchsorted(np.sort(probabilities[~labels]), probabilities[labels])
    exact = outranked.mean() / (~labels).sum()
    assert metrics_of(probabilities, labels).figures()["auc"] == pytest.approx(exact, abs=2e-4)


@pytest.mark.parametrize("batch", [1, 7, 500])
def test_any_batch_size_gives_the_same_bits(batch):
    parts, whole = (metrics_of(*calibrated(1000, -2, 2), size) for size in (batch, 1000))
    assert parts.sums.tobytes() == whole.sums.tobytes()
    assert (parts.histogram == whole.histogram).all()


@pytest.mark.parametrize(
    ("labels", "known"), [([], set()), ([0], {"log_loss"}), ([1], {"log_loss", "calibration"})]
)
def test_figures_that_need_a_label_not_yet_seen_are_none(labels, known):
    figures = metrics_of([0.5] * len(labels), labels).figures()
    assert {name for name, figure in figures.items() if figure is not None} == known


def test_the_surest_predictions_give_finite_figures_when_wrong():
    figures = metrics_of([softmax([sign * LARGEST_LOGIT], 1) for sign in (1, -1)], [0, 1]).figures()
    assert figures["log_loss"] == pytest.approx(LARGEST_LOGIT, rel=0.01)
    assert figures["auc"] == 0
