"""Giving little-known items a chance."""

import multiprocessing
from collections import Counter

import numpy as np
import orjson
import pytest
from numba.core import event

from benchmarks import exploration
from stream_ctr import RequestError, Scorer
from stream_ctr.learner.formulas import Rates
from stream_ctr.scoring.mirror import Mirror
from stream_ctr.scoring.tables import Patch, Tables
from tests.events import impression
from tests.logs import cli
from tests.store_tools import ITEMS, USER, exit_code, forked, teaching, wait_until

STORE = "stream-ctr.db"
NEW = {"id": "new"}
CANDIDATES = [*ITEMS, NEW]
FEATURES = {"bits": 16}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("exploration") / "store.db"
    with teaching(path, features=FEATURES) as teacher:
        teacher.teach(8000)
    return path


@pytest.fixture(scope="module")
def scorer(store):
    with Scorer.open(store) as opened:
        yield opened


def logit(chance):
    return np.log(chance / (1 - chance))


def shifts(scorer, context=USER, items=CANDIDATES, **options):
    """How far exploring moved each item's logit, in the order given."""
    ranked = scorer.rank(context, items, **{"explore": True, "seed": 5} | options)
    ranked.sort(key=lambda each: each.index)
    return np.array([logit(each.value) - logit(each.score) for each in ranked])


def teach_new_item(teacher):
    teacher.learn([impression("i", context=USER, item=NEW)] * 600, [0, 0, 1] * 200)
    return teacher.commit()


def test_it_is_off_by_default_and_never_changes_a_score(scorer):
    plain, scores = scorer.rank(USER, CANDIDATES), scorer.score(USER, CANDIDATES)
    assert all(each.value == each.score for each in plain)
    for off in (False, 0, None):
        assert scorer.rank(USER, CANDIDATES, explore=off, seed=1) == plain
    ranked = scorer.rank(USER, CANDIDATES, explore=True)
    assert all(each.score == scores[each.index] != each.value for each in ranked)
    assert ranked == sorted(ranked, key=lambda each: -each.value)


def test_a_new_item_gets_chances_and_known_poor_ones_do_not(scorer):
    def firsts(**options):
        rankings = (scorer.rank(USER, CANDIDATES, seed=seed, **options) for seed in range(200))
        return Counter(ranked[0].item["id"] for ranked in rankings)

    assert firsts() == {"a": 200}
    assert [name for name, _ in firsts(explore=3).most_common()] == ["a", "new"]


def test_only_an_items_own_features_count_and_a_number_scales_them(scorer):
    usual = shifts(scorer)
    assert shifts(scorer, {"user": "a stranger"}) == pytest.approx(usual)
    assert shifts(scorer, items=[each | {"unlogged": 1} for each in CANDIDATES]) == pytest.approx(
        usual
    )
    assert shifts(scorer, explore=2.5) == pytest.approx(2.5 * usual)
    spreads = np.std([shifts(scorer, seed=seed) for seed in range(200)], axis=0)
    assert spreads[-1] > 3 * spreads[:-1].max()


def test_a_seed_repeats_a_ranking_and_unseeded_workers_all_differ(scorer):
    assert shifts(scorer).tolist() == shifts(scorer).tolist() != shifts(scorer, seed=6).tolist()
    drawn, before = multiprocessing.get_context("fork").SimpleQueue(), shifts(scorer, seed=None)
    children = [forked(lambda: drawn.put(shifts(scorer, seed=None)[-1])) for _ in range(2)]
    assert [exit_code(child) for child in children] == [0, 0]
    assert len({before[-1], drawn.get(), drawn.get(), shifts(scorer, seed=None)[-1]}) == 4


def test_amounts_multiply_the_drawn_chance_and_min_score_takes_the_models(scorer):
    options, bids = {"explore": 10, "seed": 3}, [1, 2, 3, 4, 5]
    drawn = {each.index: each.value for each in scorer.rank(USER, CANDIDATES, **options)}
    for each in scorer.rank(USER, CANDIDATES, worth={"click": 7}, bids=bids, **options):
        assert each.value == pytest.approx(7 * bids[each.index] * drawn[each.index])
    for seed in range(30):
        [kept] = scorer.rank(USER, CANDIDATES, min_score=0.4, explore=10, seed=seed)
        assert kept.index == 0


def test_evidence_follows_commits_promotions_and_the_cache():
    def assert_as_if_just_opened(scorer):
        with Scorer.open(STORE) as fresh:
            assert shifts(scorer).tolist() == shifts(fresh).tolist()

    with teaching(STORE, model="other", features={"bits": 10}) as teacher:
        teacher.teach(1000)
    with teaching(STORE, features=FEATURES) as teacher:
        teacher.teach(1000)
        cli("promote", "default")
        with Scorer.open(STORE, cache="cache") as scorer:
            unknown = shifts(scorer)[-1]
            for step in (teach_new_item, type(teacher).teach, type(teacher).teach):  # both tables
                version = step(teacher)
                wait_until(lambda version=version: scorer.version == version)
                assert abs(shifts(scorer)[-1]) < abs(unknown) / 2
            assert_as_if_just_opened(scorer)
    with Scorer.open("absent.db", cache="cache") as cached:
        assert_as_if_just_opened(cached)
    with Scorer.open(STORE) as scorer:
        cli("promote", "other")
        wait_until(lambda: scorer.stats()["model"] == "other")
        with event.install_recorder("numba:compile") as compilations:
            assert shifts(scorer)[-1] == pytest.approx(unknown)
        assert not compilations.buffer


def test_a_version_that_a_call_holds_keeps_its_evidence():
    with teaching(STORE, features=FEATURES) as teacher:
        teacher.teach()
        mirror = Mirror(STORE, None, None, 0)
        held = mirror.served
        before = held.tables.evidence.copy()
        for _ in range(3):
            teach_new_item(teacher)
            mirror.refresh()
    assert np.array_equal(held.tables.evidence, before)
    assert not np.array_equal(mirror.served.tables.evidence, before)
    mirror.start()
    mirror.close()


def test_a_level_is_the_scale_of_n_within_bounds():
    rows = np.array([[9, n] for n in (0, 1e-300, 2.0**-5, 1, 1e300)])
    tables, slots = Tables(np.zeros((1, 5), "f4"), np.zeros(5, "u1")), np.arange(5, dtype="u4")
    rows.flags.writeable = slots.flags.writeable = False  # as a frame's are, so nothing is compiled
    tables.apply(Patch(slots, rows, Rates(1.0, 1.0, 1.0, 1.0)))
    assert tables.evidence.tolist() == [0, 0, 1, 6, 15]


@pytest.mark.parametrize(
    "options",
    [
        *({"explore": bad} for bad in (-1, 11, "yes", [1])),
        *({"seed": bad} for bad in (1.5, "7", True)),
    ],
)
def test_bad_options_are_named(scorer, options):
    body = orjson.dumps({"items": ITEMS, **options})
    with pytest.raises(RequestError, match=f"{min(options)} should be"):
        scorer.rank(USER, ITEMS, **options)
    with pytest.raises(RequestError, match=f"{min(options)} should be"):
        scorer.score_json(body, ranking=True)


def test_exploring_earns_more_clicks_than_greedy_ranking_when_items_keep_arriving():
    setting = exploration.Setting(
        users=200, shelves=12, candidates=12, shown=1, new_item_every=1000
    )
    [gains] = exploration.gains([exploration.thompson], setting, range(200, 204), 10_000)
    assert np.mean(gains) > 1
