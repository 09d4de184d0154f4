import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from stream_ctr import Scorer
from stream_ctr.analysis.dataset import load_dataset
from stream_ctr.analysis.matrix import MatrixLayout, field_columns
from stream_ctr.analysis.reading import Logs
from stream_ctr.analysis.selection import trials
from stream_ctr.analysis.selection.crosses import allowed_crosses
from stream_ctr.analysis.selection.search import with_fields
from stream_ctr.analysis.selection.settings import keeping_only
from stream_ctr.config import Config, FeatureSettings
from stream_ctr.errors import ConfigError, InputError
from tests.events import write_log
from tests.logs import cli, cli_json, write_text
from tests.planted import draw_labels, planted, write_columns


def select(columns, *flags):
    return cli_json("select", write_columns("log.csv", columns), "--label", "y", *flags)


def by_field(report, measure):
    return {entry["field"].partition(".")[2]: entry[measure] for entry in report["evidence"]}


def text(codes):
    return np.char.add("v", codes.astype(str))


@pytest.fixture
def no_lightgbm(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)


@pytest.mark.parametrize(
    ("fields", "useful", "least_found", "most_others"), [(60, 8, 8, 2), (200, 20, 18, 5)]
)
def test_finds_the_fields_that_matter(no_lightgbm, fields, useful, least_found, most_others):
    columns, logits, truth = planted(fields, 20_000, fields, useful)
    report = select(columns | {"y": draw_labels(logits, 0.25)})
    chosen = {name.removeprefix("context.") for name in report["selected"]}
    assert len(chosen & truth) >= least_found
    assert len(chosen - truth) <= most_others
    assert report["test"]["selected"]["log_loss"] < report["test"]["all"]["log_loss"]
    path = report["path"]
    assert path[0]["fields"] == 0 < least_found <= path[report["knee"]]["fields"]
    assert path[report["knee"]]["log_loss"] < path[0]["log_loss"]


def awkward_columns(rows=8000):
    random = np.random.default_rng(1)
    size, colour = random.normal(size=rows), random.integers(6, size=rows)
    is_flagged, order = random.random(rows) < 0.03, np.arange(rows)
    logits = size + colour % 2 + 2 * is_flagged + 2 * order / rows
    return {
        "blurred": (size + random.normal(0, 0.5, rows)).round(3),
        "size": size.round(3),
        "size_again": np.exp(size).round(4),
        "colour": text(colour),
        "hue": text(9 - colour),
        "flag": np.where(is_flagged, "yes", ""),
        "rare": np.where(random.random(rows) < 0.01, "yes", ""),
        "same": ["one"] * rows,
        "serial": order,
        "countdown": (rows - order) // 7,
        "ticket": text(order // 5),
        "noise": text(random.integers(20, size=rows)),
        "y": draw_labels(logits, 0.3),
    }


def test_says_why_each_field_is_left_out_while_the_click_rate_drifts():
    report = select(awkward_columns())
    assert by_field(report, "verdict") == {
        **dict.fromkeys(("size", "colour", "flag"), "selected"),
        **dict.fromkeys(("serial", "countdown"), "a serial number or a time"),
        "blurred": "adds nothing to the others",
        "size_again": "redundant with context.size",
        "hue": "redundant with context.colour",
        "rare": "mostly missing",
        "same": "constant",
        "ticket": "its values do not recur",
        "noise": "no evidence",
    }
    for measure in ("evidence", "stability", "gain"):
        assert by_field(report, measure)["size"] > 2 * by_field(report, measure)["noise"]
    assert by_field(report, "permutation")["size"] > by_field(report, "permutation")["flag"] > 0


def test_a_serial_number_is_known_out_of_order_and_measurements_are_not_taken_for_one():
    random, rows = np.random.default_rng(3), 6000
    numbers = {
        "shuffled": random.permutation(rows) + 5000,
        "sampled": random.choice(10 * rows, rows, replace=False) + 10**9,
        "restarting": np.arange(rows) % 1500,
        "cents": random.integers(3 * rows, size=rows),
        "micros": random.integers(10**9, size=rows),
        "rank": np.arange(rows) % 20,
    }
    logits = sum((column - column.mean()) / column.std() for column in numbers.values()) / 2
    assert by_field(select(numbers | {"y": draw_labels(logits, 0.3)}), "verdict") == {
        **dict.fromkeys(("shuffled", "sampled", "restarting"), "a serial number or a time"),
        **dict.fromkeys(("cents", "micros", "rank"), "selected"),
    }


def test_a_field_that_only_tells_who_buys_is_kept():
    random = np.random.default_rng(4)
    columns = {name: text(random.integers(4, size=6000)) for name in ("ad", "wallet", "noise")}
    is_clicked = random.random(6000) < np.where(columns["ad"] == "v0", 0.5, 0.2)
    is_bought = random.random(6000) < np.where(columns["wallet"] == "v0", 0.7, 0.1)
    config = write_text("given.toml", '[learner]\noutcomes = ["click", "buy"]')
    report = select(columns | {"y": is_clicked * (1 + is_bought)}, "--config", config)
    expected = {"ad": "selected", "wallet": "selected for buy", "noise": "no evidence"}
    assert by_field(report, "verdict") == expected
    assert report["selected"] == ["context.ad", "context.wallet"]


def test_the_last_fifth_plays_no_part_and_nor_does_chance():
    columns = awkward_columns()
    before = select(columns)
    columns["y"][6400:] = np.random.default_rng(0).permutation(columns["y"][6400:])
    after = select(columns)
    assert after.pop("test")["selected"]["auc"] < 0.55 < before.pop("test")["selected"]["auc"]
    assert after == before


def test_without_lightgbm_only_the_gain_is_missing(no_lightgbm):
    columns = awkward_columns() | {"\x1b[2J": ["one"] * 8000}
    printed = cli("select", write_columns("log.csv", columns), "--label", "y")
    assert "permutation  verdict" in printed and printed.count('".[trees]"') == 1
    assert sum(line.endswith("  selected") for line in printed.splitlines()) == 3
    assert "\x1b" not in printed and "knee" in printed


def test_prune_drops_what_the_learner_cannot_use():
    random = np.random.default_rng(2)
    year, colour = random.normal(size=6000), random.integers(4, size=6000)
    # All of `year` falls in one of the model's buckets.
    columns = {"year": (1700.5 + year).round(6), "colour": text(colour)}
    columns["y"] = draw_labels(year + colour, 0.3)
    report = select(columns, "--prune")
    assert by_field(report, "verdict") == {"year": "pruned", "colour": "selected"}
    assert "context.year falls in one bucket" in report["warnings"][-1]


def test_keeps_a_stand_in_without_which_the_learner_does_clearly_worse():
    random = np.random.default_rng(5)
    year = 1700 + random.normal(size=6000)
    columns = {"year": year.round(6), "era": text((year + random.normal(size=6000)) // 2)}
    report = select(columns | {"y": draw_labels(year - 1700, 0.3)})
    assert by_field(report, "verdict")["era"] == "selected, as it helps the learner"
    assert report["test"]["selected"]["auc"] > 0.6


def shop_events(rows=8000):
    random = np.random.default_rng(3)
    segment, device, tag, other_tag, brand = random.integers(4, size=(5, rows)).tolist()
    rating = random.normal(size=rows)
    is_liked = np.equal(segment, tag)
    labels = draw_labels(2 * is_liked + 0.6 * rating, 0.3).tolist()
    return [
        {
            "position": 1 + row % 3,
            "y": labels[row],
            "context": {"Who": {"segment": f"s{segment[row]}", "device": f"d{device[row]}"}},
            "item": {
                "tags": [f"other{other_tag[row]}", f"t{tag[row]}"],
                "rating": float(rating[row]),
                "brand": f"b{brand[row]}",
            },
        }
        for row in range(rows)
    ]


LINEAR = '[features]\nbits = 16\n[features.fields]\n"item.rating" = { kind = "linear" }\n'


def test_the_choice_is_stored_with_the_model_and_holds_in_serving():
    events = shop_events()
    flags = "--label", "y", "--config", write_text("mine.toml", LINEAR)
    report = cli_json(
        "select", write_log("log.jsonl", events), *flags, "--write-config", "new.toml"
    )
    assert sorted(report["selected"]) == ["context.who.segment", "item.rating", "item.tags"]
    assert report["crosses"] == [["context.who.segment", "item.tags"]]
    assert "position" not in [entry["field"] for entry in report["evidence"]]
    written = tomllib.loads(Path("new.toml").read_text())["features"]
    assert written["fields"]["item.rating"] == {"kind": "linear"} and written["bits"] == 16

    for event in events:
        event["item"]["newcomer"] = event["y"]
    cli("replay", write_log("later.jsonl", events), "--config", "new.toml", "--no-guard")
    item = {"tags": ["t0"], "rating": 0.5}
    others = [{"brand": "b1"}, {"newcomer": 1}, {"tags": ["t1"]}, {"rating": -1.0}]
    with Scorer.open("stream-ctr.db") as scorer:
        scores = scorer.score({"who": {"segment": "s0"}}, [item, *(item | o for o in others)])
        assert scorer.score({"who": {"segment": "s0", "device": "d1"}}, [item])[0] == scores[0]
    assert scores[0] == scores[1] == scores[2] > 1.5 * max(scores[3], scores[4] * 0.9)


def test_trials_predict_what_the_encoder_and_learner_would():
    log = write_log("log.jsonl", shop_events(1500))
    selected = ["context.who.segment", "item.rating", "item.tags"]
    crosses = [(selected[0], selected[1]), (selected[0], selected[2])]
    features = FeatureSettings(crosses=(), fields={"item.rating": {"kind": "linear"}})
    config = Config(events={"label": "y"}, features=features)
    data, _ = load_dataset(Logs(config, [log], ()), config, by_field=True)
    learner, tried = trials.learn(data, with_fields(crosses), config)

    config = config.model_copy(update={"features": keeping_only(features, selected, crosses, [])})
    real, _ = load_dataset(Logs(config, [log], ()), config)
    learner.table[:], learner.warm_up[:] = 0, 0
    np.testing.assert_allclose(tried, learner.learn(real.examples), rtol=1e-9)


def test_only_the_configs_crosses_are_candidates_and_names_do_not_cover_others():
    names = ["context.a", "context.a.b", "context.c", "item.d"]
    features = FeatureSettings(crosses=[("context.c", "item"), ("context.a", "context.c")])
    assert allowed_crosses(features, names) == [
        ("context.a", "context.c"),
        ("context.a.b", "context.c"),
        ("context.c", "item.d"),
    ]
    fields = keeping_only(features, ["context.a"], [], names).fields
    assert (fields["context.a"].kind, fields["context.a.b"].kind) == ("auto", "ignore")


def test_copes_with_more_crosses_than_a_model_can_have(no_lightgbm):
    codes = np.random.default_rng(4).integers(2, size=(200, 3000))
    columns = {f"f{index}": values for index, values in enumerate(codes)}
    columns["y"] = draw_labels(2.0 * (codes[7] ^ codes[150]), 0.3)
    report = select(columns, "--item", ",".join(list(columns)[100:200]))
    assert report["crosses"] == [["context.f7", "item.f150"]] and len(report["selected"]) <= 4
    assert any("tried without crosses" in warning for warning in report["warnings"])


def test_refuses_before_the_work_and_says_when_there_is_too_little():
    write_text("mine.toml", "mine")
    for path, message in (("mine.toml", "exists"), ("nowhere/new.toml", "no folder")):
        with pytest.raises(ConfigError, match=message):
            cli("select", "absent.csv", "--label", "y", "--write-config", path)
    assert Path("mine.toml").read_text() == "mine"
    with pytest.raises(InputError, match="too few"):
        select({"a": [1, 2, 3], "y": [0, 1, 0]})
    report = select({"a": ["same"] * 50, "y": [0, 1] * 25})
    assert report["selected"] == [] and "weak fields will be missed" in report["warnings"][-1]
    with pytest.raises(InputError, match="ignore them all"):
        select({"a": ["same"] * 50, "y": [0, 1] * 25}, "--write-config", "empty.toml")
    assert not Path("empty.toml").exists()


def test_a_config_is_not_written_through_a_link():
    Path("link.toml").symlink_to("elsewhere.toml")
    with pytest.raises(ConfigError, match="not an ordinary file"):
        select({"a": ["x", "y"] * 500, "y": [0, 1] * 500}, "--write-config", "link.toml")
    assert not Path("elsewhere.toml").exists()


def test_a_matrix_has_numbers_categories_and_nan():
    def columns_of(contexts):
        events = [{"y": row % 2, "context": context} for row, context in enumerate(contexts)]
        config = Config(events={"label": "y"})
        logs = Logs(config, [write_log("log.jsonl", events)], ())
        return field_columns(load_dataset(logs, config, by_field=True)[0])

    seen = [{"price": row / 2, "colour": "ab"[row % 2], "user": f"u{row}"} for row in range(300)]
    layout = MatrixLayout.of(columns := columns_of(seen))
    assert (layout.fields, layout.categorical) == (["context.price", "context.colour"], [1])
    a, b = layout.matrix(columns, 300)[:2, 1]
    assert {a, b} == {0, 1}
    later = columns_of([{"colour": ["b", "a"]}, {"colour": "new", "price": 7.25}])
    np.testing.assert_array_equal(layout.matrix(later, 2), [[np.nan, b], [7.25, np.nan]])
