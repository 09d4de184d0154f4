"""A challenger scored in shadow."""

import numpy as np
import pytest

from stream_ctr import Scorer
from stream_ctr.scoring.shadow import Comparison
from tests.events import impression
from tests.logs import cli
from tests.store_tools import ITEMS, exit_code, forked, teaching, wait_until

STORE = "stream-ctr.db"
JAPAN, FRANCE = {"country": "JP"}, {"country": "FR"}


@pytest.fixture(autouse=True)
def _models():
    """Both like item a, except that the challenger likes b in Japan."""
    for name, liked_in_japan in (("default", "a"), ("challenger", "b")):
        cases = [(context, item) for context in (JAPAN, FRANCE) for item in ITEMS] * 200
        labels = [item["id"] == (liked_in_japan if who is JAPAN else "a") for who, item in cases]
        with teaching(STORE, model=name) as teacher:
            teacher.learn([impression("i", context=who, item=item) for who, item in cases], labels)
            teacher.commit()


def test_the_report_says_where_the_two_disagree_and_the_answers_are_the_served_models():
    with Scorer.open(STORE) as plain, Scorer.open(STORE, "challenger") as challenger:
        ours, theirs = (
            np.array([each.score(who, ITEMS) for who in (JAPAN, FRANCE)])
            for each in (plain, challenger)
        )
        assert plain.stats()["shadow"] is None
    with Scorer.open(STORE, shadow="challenger") as scorer:
        for _ in range(25):
            assert scorer.rank(FRANCE, ITEMS)[0].score == ours[1].max()
            scorer.score(JAPAN, ITEMS)[:] = 0  # the caller's array is its own
        report = scorer.stats()["shadow"]
    assert (report["model"], report["calls"], report["same_best"]) == ("challenger", 50, 0.5)
    assert report["mean_difference"] == pytest.approx(np.abs(ours - theirs).mean())
    assert report["contexts"] == [{"field": "country", "value": "JP", "calls": 25, "same_best": 0}]
    index = np.abs(ours - theirs)[0].argmax()
    assert report["largest_differences"][0] == {
        "context": JAPAN,
        "item": ITEMS[index],
        "score": ours[0, index],
        "shadow_score": theirs[0, index],
    }


def test_a_promotion_starts_the_comparison_again():
    with Scorer.open(STORE, shadow="challenger") as scorer:
        scorer.rank(JAPAN, ITEMS)
        cli("promote", "challenger")
        wait_until(lambda: scorer.stats()["model"] == "challenger")
        scorer.rank(JAPAN, ITEMS)
        report = scorer.stats()["shadow"]
    assert (report["calls"], report["mean_difference"]) == (1, 0)


def test_a_forked_child_follows_the_challenger_too():
    def compare():
        scorer.rank(JAPAN, ITEMS)
        wait_until(lambda: scorer.stats()["shadow"]["version"].startswith("00000002"))
        assert scorer.stats()["shadow"]["calls"] == 1

    with Scorer.open(STORE, shadow="challenger") as scorer:
        child = forked(compare)
        with teaching(STORE, model="challenger") as teacher:
            teacher.teach()
        assert exit_code(child) == 0


def test_a_scorer_starts_without_its_challenger_and_takes_it_up_later(caplog):
    with Scorer.open(STORE, shadow="chalenger", wait=600) as scorer:
        assert scorer.rank(JAPAN, ITEMS)[0].index == 0
        report = scorer.stats()["shadow"]
        assert (report["model"], report["version"], report["calls"]) == ("chalenger", None, 0)
        assert "Did you mean 'challenger'" in report["store_problem"]
        assert caplog.text.count("Did you mean") == 1 and scorer.stats()["store_problem"] is None
        with teaching(STORE, model="chalenger") as teacher:
            version = teacher.teach()
        wait_until(lambda: scorer.stats()["shadow"]["store_problem"] is None)
        scorer.rank(JAPAN, ITEMS)
        report = scorer.stats()["shadow"]
    assert (report["version"], report["calls"]) == (version, 1)


def test_a_scorer_with_a_challenger_starts_from_its_cache():
    Scorer.open(STORE, cache="cache").close()
    with Scorer.open("absent.db", cache="cache", shadow="challenger") as scorer:
        assert scorer.rank(JAPAN, ITEMS)[0].index == 0
        assert "absent.db" in scorer.stats()["shadow"]["store_problem"]


def test_a_comparison_stays_small_whatever_the_contexts():
    comparison, scores = Comparison(), np.array([0.1, 0.2])
    for number in range(3000):
        call = {"context": {"user": number, f"field{number}": 1}, "items": ITEMS}
        comparison.add(call, scores, scores[::-1])
    assert sum(map(len, comparison._by_context.values())) < 100
    assert len(comparison.figures()["largest_differences"]) == 10
