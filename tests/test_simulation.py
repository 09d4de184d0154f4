"""The simulated shop, and `stream-ctr simulate`."""

import re
import shlex
import signal
import subprocess
import time
import tracemalloc
import uuid
from collections import Counter
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import orjson
import pytest

from stream_ctr.errors import ConfigError, StoppedError
from stream_ctr.simulation import Shop, Traffic, pacing
from stream_ctr.simulation.judging import fresh_requests, judge
from stream_ctr.simulation.pacing import in_simulated_time
from stream_ctr.simulation.shop import PAGE_SIZE, SEGMENTS
from tests.events import command
from tests.kafka_tools import read_all
from tests.logs import cli, cli_json

EVENTS = 120_000


def parse(events):
    return [orjson.loads(event) for event in events]


def by_id(impressions):
    return {impression["id"]: impression for impression in impressions}


def generate(traffic, events, chunk_size):
    impressions, clicks = [], []
    for start in range(0, events, chunk_size):
        times_ms = np.arange(start, min(start + chunk_size, events)) // 3
        impressions += traffic.show(times_ms).events
        clicks += traffic.clicks_due(times_ms[-1])
    return impressions, clicks + traffic.clicks_due()


@pytest.fixture(scope="module")
def sample():
    traffic = Traffic(Shop())
    shown = traffic.show(np.arange(EVENTS))
    return shown, parse(traffic.clicks_due())


def test_events_have_the_native_shape_and_describe_what_was_shown():
    traffic = Traffic(Shop())
    shown, clicks = traffic.show(np.arange(12_000)), parse(traffic.clicks_due())
    distinct = list(by_id(parse(shown.events)).values())
    assert list(distinct[0]) == ["id", "ts", "position", "context", "item"]
    assert list(clicks[0]) == ["impression_id", "ts"]
    assert [event["ts"] for event in distinct] == list(range(12_000))
    assert [event["context"] for event in distinct] == Shop().contexts(shown.users)
    assert [event["item"] for event in distinct] == Shop().listings(shown.items)
    assert {type(event["item"]["price"]) for event in distinct} == {float}
    assert {len(event["item"]["tags"]) for event in distinct} == {1, 2}
    clicked = {distinct[row]["id"] for row in np.flatnonzero(shown.clicked)}
    assert {click["impression_id"] for click in clicks} == clicked


def test_clicks_follow_the_true_probabilities_from_low_to_high(sample):
    shown, _ = sample
    for rows in np.array_split(np.argsort(shown.probabilities), 10):
        expected = shown.probabilities[rows].sum()
        assert abs(shown.clicked[rows].sum() - expected) < 4 * np.sqrt(expected)


def test_lower_positions_get_fewer_clicks_on_equally_good_items(sample):
    shown, _ = sample
    appeal = Shop().click_probability(shown.users, shown.items, np.arange(EVENTS))
    appeal = appeal.reshape(-1, PAGE_SIZE).mean(axis=0)
    rates = shown.clicked.reshape(-1, PAGE_SIZE).mean(axis=0)
    assert appeal == pytest.approx(appeal.mean(), rel=0.03)
    assert rates / appeal == pytest.approx([1, 0.71, 0.58, 0.5, 0.45, 0.41], rel=0.1)


@pytest.mark.parametrize("shelves", [PAGE_SIZE, 7, 240])
def test_a_page_has_one_user_and_no_item_twice(shelves):
    shown = Traffic(Shop(shelves=shelves, new_item_every=0)).show(np.arange(12_000))
    assert not np.ptp(shown.users.reshape(-1, PAGE_SIZE), axis=1).any()
    assert np.diff(np.sort(shown.items.reshape(-1, PAGE_SIZE))).all()
    assert set(shown.items) == set(range(shelves))


def test_a_tenth_of_the_items_gets_much_of_the_traffic(sample):
    counts = np.sort(np.bincount(sample[0].items))
    assert 0.35 < counts[-24:].sum() / EVENTS < 0.5


def test_delays_are_long_tailed_and_clicks_come_in_time_order(sample):
    shown, clicks = sample
    shown_ms = {event["id"]: event["ts"] for event in map(orjson.loads, shown.events)}
    delays_ms = np.array([click["ts"] - shown_ms[click["impression_id"]] for click in clicks])
    in_time = (delays_ms <= 600_000).mean()
    assert delays_ms.min() > 0
    assert np.median(delays_ms) == pytest.approx(20_000, rel=0.1)
    assert 0.97 < in_time < 0.99
    assert Traffic(Shop()).share_of_clicks_within(600_000) == pytest.approx(in_time, abs=0.005)
    assert (np.diff([click["ts"] for click in clicks]) >= 0).all()


def test_a_click_is_handed_over_once_and_only_when_due():
    traffic = Traffic(Shop(), median_delay_ms=500)
    traffic.show(np.zeros(20_000, np.int64))
    due, rest = parse(traffic.clicks_due(500)), parse(traffic.clicks_due())
    assert due[-1]["ts"] <= 500 < rest[0]["ts"]
    assert len(due) / (len(due) + len(rest)) == pytest.approx(0.5, abs=0.05)
    assert traffic.clicks_due() == []


@pytest.mark.parametrize("share", [0, 0.2])
def test_the_asked_share_of_events_is_duplicated(share):
    impressions, clicks = generate(Traffic(Shop(), duplicate_share=share), 30_000, 30_000)
    clicked = Counter(click["impression_id"] for click in parse(clicks))
    assert len(set(impressions)) == 30_000
    assert len(impressions) / 30_000 - 1 == pytest.approx(share, rel=0.05)
    assert len(clicks) / len(clicked) - 1 == pytest.approx(share, rel=0.15)


def test_new_items_arrive_and_replace_the_oldest():
    shop = Shop(shelves=12, new_item_every=1000)
    periods = Traffic(shop).show(np.arange(30_000)).items.reshape(30, 1000)
    catalogues = [set(items) for items in periods]
    seen = set(catalogues[0])
    for before, after in pairwise(catalogues):
        assert len(after) == 12
        assert len(after - before) == len(after - seen) == 1
        seen |= after
    assert not catalogues[0] & catalogues[12]


def favourite_categories(shop, moment):
    users, items = np.arange(len(SEGMENTS)), np.arange(2000)
    categories = np.array([listing["category"] for listing in shop.listings(items)])
    return [
        max(set(categories), key=lambda name: truth[categories == name].mean())
        for truth in shop.click_probability(users[:, None], items, moment)
    ]


def test_every_segment_changes_its_favourite_at_the_chosen_moment():
    shop = Shop(taste_change_at=500)
    before, after = favourite_categories(shop, 499), favourite_categories(shop, 500)
    assert before == [segment.loves for segment in SEGMENTS]
    assert all(old != new for old, new in zip(before, after, strict=True))


def test_students_like_low_prices_and_musicians_high_ones():
    shop, items = Shop(), np.arange(2000)
    prices = np.log([listing["price"] for listing in shop.listings(items)])
    leanings = {
        context["segment"]: np.corrcoef(prices, shop.click_probability(user, items, 0))[0, 1]
        for user, context in zip(np.arange(6)[:, None], shop.contexts(np.arange(6)), strict=True)
    }
    assert leanings["student"] < -0.3
    assert leanings["musician"] > 0.3


@pytest.mark.parametrize("seed", range(5))
def test_the_click_rate_is_moderate_and_steady_through_a_change_of_taste(seed):
    shown = Traffic(Shop(seed, taste_change_at=20_000), seed).show(np.arange(40_000))
    rates = shown.clicked.reshape(4, -1).mean(axis=1)
    assert 0.05 < rates.min() <= rates.max() < 0.1
    assert rates.max() / rates.min() < 1.2


def test_a_seed_fixes_every_byte_whatever_the_chunk_size():
    def made(chunk_size):
        return generate(Traffic(Shop(3), 3, median_delay_ms=50), 5000, chunk_size)

    assert made(5000) == made(1024) == made(7)


def test_seeds_share_no_ids():
    first, second = (generate(Traffic(Shop(), seed), 2000, 2000)[0] for seed in (1, 11))
    assert not by_id(parse(first)).keys() & by_id(parse(second)).keys()


def test_memory_does_not_grow_with_the_events(monkeypatch):
    monkeypatch.setattr(pacing, "_CHUNK_SIZE", 4000)

    def peak(events):
        tracemalloc.start()
        try:
            for _ in in_simulated_time(Traffic(Shop()), events, rate=100):
                pass
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40_000) < 1.1 * peak(10_000)


def test_judging_gives_each_way_of_picking_its_true_rate():
    shop, users, items = Shop(), np.array([0]), np.array([[4, 5, 6]])
    truth = shop.click_probability(users, items[0], 0)
    rates = judge(shop, 0, users, items, lambda *_: [0.1, 0.2, 0.9], np.array([4, 5, 5]))
    assert rates == pytest.approx((truth.mean(), truth[1], truth[2], truth.max()))


def test_fresh_requests_offer_distinct_items_that_are_in_stock():
    shop = Shop(new_item_every=10)
    _, candidates = fresh_requests(shop, 1000, requests=300, candidates=20)
    assert np.diff(np.sort(candidates)).all()
    assert set(candidates.flat) == set(shop.stock(np.arange(shop.shelves), 1000))


def test_the_command_writes_the_same_logs_each_time_and_they_replay(monkeypatch):
    monkeypatch.setenv("STREAM_CTR_KAFKA", "not an address")  # --out wins over it
    flags = ("--events", "30000", "--seed", "4")
    report = cli_json("simulate", "--out", "my shop", *flags)
    assert "stream-ctr replay again/" in cli("simulate", "--out", "again", *flags)
    for name in ("impressions.jsonl", "clicks.jsonl"):
        assert Path("my shop", name).read_bytes() == Path("again", name).read_bytes()
    learned = cli_json(*shlex.split(report["next"][0])[1:])
    assert learned["learned"] == report["impressions"] == 30_000
    assert learned["duplicates"] == report["duplicates"] > 0
    assert learned["clicks"] == report["clicks"]
    assert learned["late"] > 0
    assert learned["rejected"] == 0


def test_the_command_says_when_it_was_stopped_short(monkeypatch):
    stopped = SimpleNamespace(stopping=True)
    monkeypatch.setattr("stream_ctr.cli.signals.stoppable_runtime", lambda: stopped)
    monkeypatch.setattr(pacing, "_CHUNK_SIZE", 100)
    with pytest.raises(StoppedError, match="after 100 of 500 impressions"):
        cli("simulate", "--out", "shop", "--events", 500)


def test_the_command_overwrites_only_when_told_to():
    Path("clicks.jsonl").write_text("mine")
    with pytest.raises(ConfigError, match=r"clicks\.jsonl exists"):
        cli("simulate", "--out", ".", "--events", "100")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"clicks.jsonl": "mine"}
    report = cli_json("simulate", "--out", ".", "--events", "100", "--overwrite")
    assert len(parse(Path("clicks.jsonl").read_bytes().splitlines())) == report["clicks"]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("", "--out FOLDER, or --kafka"),
        ("--out shop --kafka localhost:1", "not both"),
        ("--out shop --click-delay 5", "--click-delay (given '5') should be a duration"),
        ("--out shop --rate nan", "--rate"),
        ("--out shop --events 0", "--events"),
    ],
)
def test_the_command_explains_bad_flags(flags, advice):
    with pytest.raises(ConfigError, match=re.escape(advice)):
        cli("simulate", *flags.split())
    assert not list(Path().iterdir())


@pytest.fixture
def topics():
    return f"shown-{uuid.uuid4().hex}", f"clicked-{uuid.uuid4().hex}"


def topic_flags(topics):
    return "--impressions-topic", topics[0], "--clicks-topic", topics[1]


def test_the_command_publishes_at_its_rate_and_a_second_run_has_new_ids(
    services, topics, monkeypatch
):
    monkeypatch.setenv("STREAM_CTR_KAFKA", services.kafka)
    flags = ("simulate", *topic_flags(topics), "--rate", "1000", "--click-delay", "20ms")
    started_ms = time.time() * 1000
    report = cli_json(*flags, "--events", "2000")
    impressions, clicks = (parse(read_all(services.kafka, topic)) for topic in topics)
    assert len(impressions) == 2000 + report["duplicates"]
    assert len(clicks) == report["clicks"]
    assert report["clicks_sent_early"] < report["clicks"] / 2
    assert {click["impression_id"] for click in clicks} <= by_id(impressions).keys()
    first, *_, last = sorted(impression["ts"] for impression in impressions)  # of all partitions
    assert started_ms < first < last < time.time() * 1000
    assert 1900 < last - first < 5000
    assert f"--clicks-topic {topics[1]}" in report["next"][0]

    cli_json(*flags, "--events", "10", "--kafka", services.kafka)
    assert len(by_id(parse(read_all(services.kafka, topics[0])))) == 2010


def test_ctrl_c_delivers_every_event_and_exits_cleanly(services, topics):
    arguments = command("simulate", "--kafka", services.kafka, *topic_flags(topics), "--json")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert b"Publishing" in process.stderr.readline()
            while len(read_all(services.kafka, topics[0])) < 300:
                assert process.poll() is None
            process.send_signal(signal.SIGINT)
            report = orjson.loads(process.communicate(timeout=30)[0])
        finally:
            process.kill()
    impressions, clicks = (read_all(services.kafka, topic) for topic in topics)
    assert process.returncode == 0
    assert len(impressions) == report["impressions"] + report["duplicates"]
    assert len(clicks) == report["clicks"] >= report["clicks_sent_early"] > 0
