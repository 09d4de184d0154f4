"""`check` shows how logs would be read, and writes a config that reads them."""

import gzip
import random
import tomllib
from pathlib import Path

import pytest

from stream_ctr.errors import ConfigError
from tests.events import click, traffic, write_log
from tests.logs import cli, cli_json, labelled_rows, write_table

IMPRESSIONS, CLICKS = traffic(1000, step_ms=1000)
TABLE = ("log.csv", "--label", "y", "--item", "sku,price")


def logs(impressions, clicks):
    return write_log("shown.jsonl", impressions), "--clicks", write_log("clicked.jsonl", clicks)


def suspects(report):
    return {(suspect["kind"], suspect["field"]) for suspect in report["suspects"]}


@pytest.fixture
def table():
    chance = random.Random(1)
    rows = [
        row
        | {
            "price": round(chance.lognormvariate(3, 1), 2),
            "age": chance.randrange(90) if n % 2 else "",
        }
        | {"site": "shop", "trace": f"t{n}", "read_time": row["y"] and chance.randrange(1, 99)}
        for n, row in enumerate(labelled_rows(1000))
    ]
    write_table("log.csv", rows)
    return rows


def test_each_field_has_its_role_kind_presence_and_cardinality_and_nothing_is_stored():
    shown = [
        event | {"debug": "x", "item": event["item"] | {"tags": ["a", "b"] if n % 4 else []}}
        for n, event in enumerate(IMPRESSIONS)
    ]
    report = cli_json("check", *logs(shown, CLICKS))
    found = {
        field["name"]: tuple(field[key] for key in ("role", "kind", "presence", "cardinality"))
        for field in report["fields"]
    }
    assert found == {
        "context.user": ("context", "text", 1, 20),
        "item.id": ("item", "text", 1, 4),
        "item.tags": ("item", "list of text", 0.75, 2),
        "id": ("id", "text", 1, 1000),
        "ts": ("time", "number", 1, 1000),
        "debug": ("unused", "text", 1, 1),
    }
    assert (report["click_rate"], report["suspects"]) == (len(CLICKS) / 1000, [])
    assert sorted(path.name for path in Path().iterdir()) == ["clicked.jsonl", "shown.jsonl"]


def test_the_match_rate_and_delays_are_of_the_sampled_time():
    strays = [click(f"stray{n}", event["ts"]) for n, event in enumerate(CLICKS)]
    report = cli_json("check", *logs(IMPRESSIONS, CLICKS + strays), "--rows", 400)
    assert report["impressions"] == 400
    assert report["click_match_rate"] == pytest.approx(0.5, abs=0.01)
    assert report["click_delay_seconds"]["p99"] == pytest.approx(0.1, rel=0.1)


def test_without_clicks_no_click_rate_is_claimed():
    report = cli_json("check", write_log("shown.jsonl", IMPRESSIONS))
    assert (report["click_rate"], report["suspects"]) == (None, [])


def test_leaking_unique_and_constant_columns_are_suspects(table):
    assert suspects(cli_json("check", *TABLE)) == {
        ("leak", "context.read_time"),
        ("unique", "context.trace"),
        ("constant", "context.site"),
    }
    assert ("no item fields", None) in suspects(cli_json("check", *TABLE[:3]))
    assert "Suspect: context.read_time alone predicts" in cli("check", *TABLE)


@pytest.mark.parametrize(("sample", "kind"), [(1000, "label order"), (300, "one label")])
def test_rows_sorted_by_label_are_a_suspect(table, sample, kind):
    write_table("log.csv", sorted(table, key=lambda row: row["y"]))
    assert (kind, None) in suspects(cli_json("check", *TABLE, "--rows", sample))


def test_unmatched_clicks_and_shared_ids_are_suspects():
    shown = [event | {"id": f"page{n // 10}"} for n, event in enumerate(IMPRESSIONS)]
    report = cli_json("check", *logs(shown, CLICKS))
    assert suspects(report) == {("no clicks", None), ("reused ids", None)}


def test_rejects_and_damage_are_reported_with_the_rest():
    arguments = logs([b"{", {"id": "a"}, {"id": "b"}, *IMPRESSIONS], CLICKS)
    Path("shown.jsonl").write_bytes(gzip.compress(Path("shown.jsonl").read_bytes())[:-8])
    printed = cli("check", *arguments)
    assert "1,003 impressions sampled" in printed
    assert 'Rejected: 2 impressions: "ts" is missing' in printed
    assert "Warning: shown.jsonl is cut short" in printed


@pytest.mark.parametrize(
    ("flags", "kind"),
    [((), None), (("--numbers", "quantiles"), "number"), (("--numbers", "linear"), "linear")],
)
def test_the_starter_config_replays_the_table_without_its_suspects(table, flags, kind):
    cli("check", *TABLE, "--write-config", "starter.toml", *flags)
    fields = tomllib.loads(Path("starter.toml").read_text())["features"]["fields"]
    assert [fields.get(name, {}).get("kind") for name in ("item.price", "context.age")] == [
        kind
    ] * 2
    figures = cli_json("replay", "log.csv", "--config", "starter.toml")
    assert (figures["learned"], figures["warnings"], figures["alerts"]) == (1000, [], [])
    assert not {"context.read_time", "context.trace"} & {*figures["fields"]}
    assert 0.6 < figures["auc"] < 0.8
    with pytest.raises(ConfigError, match="exists"):
        cli("check", *TABLE, "--write-config", "starter.toml")


def test_starter_configs_find_other_names_for_id_and_time_and_then_a_longer_window():
    shown = [
        {"event_id": e["id"], "time": e["ts"], "context": e["context"], "item": e["item"]}
        for e in IMPRESSIONS
    ]
    clicked = [{"imp_id": e["impression_id"], "clicked_at": e["ts"] + 1_800_000} for e in CLICKS]
    arguments = logs(shown, clicked)
    cli("check", *arguments, "--write-config", "first.toml")
    cli("check", *arguments, "--config", "first.toml", "--write-config", "second.toml")
    assert cli_json("replay", *arguments, "--config", "second.toml")["positives"] == len(CLICKS)
