"""The scorer sees an event as the learner did, and says when a caller sends other fields."""

import random

import pytest

from stream_ctr import ConfigError, RequestError, Scorer
from tests.events import click, impression, replay_events, traffic
from tests.store_tools import ITEMS, SMALL, USER, stored_figures, teaching

FEATURES = {
    "default": {},
    "category": {"fields": {"item.price": {"kind": "category"}}},
    "number": {"fields": {"context.visits": {"kind": "number"}}},
    "edges": {"fields": {"item.price": {"kind": "number", "edges": [0, 10, 50]}}},
    "linear": {"fields": {"item.price": {"kind": "linear", "mean": 30, "scale": 9, "clip": 3}}},
    "ignore": {"fields": {"context.geo": {"kind": "ignore"}}},
    "missing": {"fields": {"item.price": {"missing": True}, "context.geo": {"missing": True}}},
    "no crosses": {"crosses": []},
    "context crosses": {
        "crosses": [
            ["context.geo", "context.user"],
            ["context", "item.tags"],
            ["context.geo", "item"],
        ]
    },
    "named crosses": {"crosses": [["context.geo", "item.tags"], ["item.id", "item.price"]]},
}


def some_context(chance):
    geo = chance.choice([{"country": "JP", "city": "東京"}, {"country": "FR"}, None])
    return {"user": f"u{chance.randrange(9)}", "visits": chance.randrange(99), "geo": geo}


def some_item(chance):
    price = chance.choice([None, 0, -3.5, 19.9, "42", 1e300, "free"])
    tags = chance.sample(["red", "sale", 'a "b"', 7, True], chance.randrange(4))
    return {"id": chance.randrange(30), "price": price, "tags": tags}


@pytest.mark.parametrize("positions", [[None], [1, 2, 3], [0, 1, None]], ids=str)
@pytest.mark.parametrize("features", FEATURES)
def test_scores_are_the_learners_own_predictions_in_the_first_position(features, positions):
    chance = random.Random(0)
    with teaching("store.db", features={**SMALL, **FEATURES[features]}) as teacher:
        # Feature values are frozen after the first thousand.
        events = [
            impression("i", context=some_context(chance), item=some_item(chance), position=position)
            for position in chance.choices(positions, k=1100)
        ]
        teacher.learn(events, [chance.random() < 0.3 for _ in events])
        teacher.commit()
        table = teacher.model.table.copy()
        with Scorer.open("store.db") as scorer:
            for _ in range(5):
                context, items = some_context(chance), [some_item(chance) for _ in range(8)]
                predictions = []
                for item in items:
                    event = impression("i", context=context, item=item, position=positions[0])
                    predictions += teacher.learn([event], [0])
                    teacher.model.table[:] = table
                # Served weights are float32.
                assert scorer.score(context, items) == pytest.approx(predictions, rel=1e-6)


def test_a_score_does_not_depend_on_the_other_items():
    """Among them are repeats, more values than are remembered, and one near the features' limit."""
    chance = random.Random(0)
    with teaching("store.db", features={**SMALL, **FEATURES["linear"]}) as teacher:
        events = [
            impression("i", context=some_context(chance), item=some_item(chance))
            for _ in range(300)
        ]
        teacher.learn(events, [chance.random() < 0.3 for _ in events])
        teacher.commit()
    context = some_context(chance)
    items = [
        {**some_item(chance), "id": chance.randrange(9000), "price": chance.uniform(20, 40)}
        for _ in range(6000)
    ]
    with Scorer.open("store.db") as scorer:
        alone = [scorer.score(context, [item]).item() for item in items]
        assert scorer.score(context, items).tolist() == alone
        beside_a_large_one = scorer.score(context, [*items[:50], {"tags": ["red"] * 1900}])
        assert beside_a_large_one[:50] == pytest.approx(alone[:50], rel=1e-12)


def test_equal_items_that_were_always_shown_in_different_positions_score_alike():
    chance, impressions, clicks = random.Random(0), [], []
    for page in range(8000):
        shown = [f"moving{number}" for number in chance.sample(range(40), 5)]
        if page % 4 == 0:
            shown[0], shown[4] = "top", "bottom"
        for position, item in enumerate(shown, 1):
            name, context = f"{page}-{position}", {"user": f"u{chance.randrange(5)}"}
            impressions.append(
                impression(name, context=context, item={"id": item}, position=position)
            )
            if chance.random() < 0.4 / position:
                clicks.append(click(name))
    replay_events(impressions, clicks, features={"bits": 16})
    with Scorer.open("stream-ctr.db") as scorer:
        items = [{"id": "top"}, {"id": "bottom"}]
        scores = sum(scorer.score({"user": f"u{user}"}, items) for user in range(5)) / 5
    # They were clicked 40% and 8% of the time.
    assert scores == pytest.approx([0.4, 0.4], abs=0.08)


@pytest.fixture
def address():
    """A model so small that any feature's slot holds a weight."""
    with teaching("store.db", features={"bits": 8}) as teacher:
        teacher.teach(2000)
    return "store.db"


def test_unknown_fields_have_no_effect_and_are_logged_once_and_counted(address, caplog):
    context = {**USER, "new": [*range(50)]}
    items = [{**item, "size": {"width": 3}} for item in ITEMS]
    with Scorer.open(address) as scorer:
        for _ in range(3):
            assert scorer.score(context, items).tolist() == scorer.score(USER, ITEMS).tolist()
        stats = scorer.stats()
    assert stats["unknown_fields"] == ["context.new", "item.size.width"]
    assert (stats["calls_with_unknown_fields"], stats["calls_with_missing_fields"]) == (3, 0)
    assert len(caplog.messages) == 2


def test_ever_new_field_names_have_no_effect_and_do_not_flood_the_log(address, caplog):
    with Scorer.open(address) as scorer:
        expected = scorer.score(USER, ITEMS).tolist()
        for call in range(60):
            context = {**USER, **{f"f{call}-{number}": 1 for number in range(500)}}
            assert scorer.score(context, ITEMS).tolist() == expected
    assert len(caplog.messages) == 200


def test_leaving_out_a_field_that_was_always_logged_is_logged_once_and_counted(address, caplog):
    with Scorer.open(address) as scorer:
        for context, items in [({}, ITEMS), (USER, ITEMS), ({"user": None}, ITEMS)]:
            scorer.score(context, items)
        assert scorer.stats()["missing_fields"] == ["context.user"]
        scorer.score(USER, [*ITEMS, {}])
        stats = scorer.stats()
    assert stats["missing_fields"] == ["context.user", "item.id"]
    assert (stats["calls_with_missing_fields"], len(caplog.messages)) == (3, 2)


def test_a_strict_scorer_refuses_unknown_and_missing_fields_every_time(address):
    with Scorer.open(address, strict=True) as scorer:
        for _ in range(2):
            with pytest.raises(RequestError, match=r"'context\.new' was never seen"):
                scorer.score({**USER, "new": 1}, ITEMS)
            with pytest.raises(RequestError, match=r"'context\.user' was always logged"):
                scorer.rank({}, ITEMS)
            assert len(scorer.rank(USER, ITEMS)) == 4
            assert scorer.rank(USER, []) == []


def test_an_event_with_two_long_lists_is_rejected_and_the_rest_is_served():
    impressions, clicks = traffic(1000)
    long = [*range(5000)]
    impressions.insert(500, impression("long", context={"seen": long}, item={"tags": long}))
    figures = replay_events(impressions, clicks, features=SMALL)
    assert (figures["learned"], figures["rejected"]) == (1000, 1)
    with Scorer.open("stream-ctr.db") as scorer:
        assert scorer.rank(USER, ITEMS)[0].item == {"id": "a"}


@pytest.mark.parametrize(
    ("features", "difference"),
    [
        ({"bits": 9}, "features.bits = 8, not 9"),
        ({"crosses": []}, "features.crosses = .*context.*item.*, not"),
        ({"fields": {"item.id": {"kind": "category"}}}, "features.fields = .*item.id.*category"),
    ],
)
def test_a_restart_with_other_features_is_refused_naming_the_difference(
    address, features, difference
):
    before = stored_figures(address)
    with pytest.raises(ConfigError, match=f"{difference}.*--model NAME"):
        replay_events(*traffic(500), address, features=features)
    assert stored_figures(address)["version"] == before["version"]
    assert replay_events(*traffic(500), address)["settings"] == before["settings"]
