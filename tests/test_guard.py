"""The click guard's detector, on seeded streams of labels."""

import numpy as np
import pytest

from stream_ctr.config import DAY, SECOND
from stream_ctr.examples import UNLABELLED
from stream_ctr.join.guard import DROPPED, FLOODED, NEVER_CLICKED, STOPPED, Alarm, Guard

RATES = [0.002, 0.02, 0.2, 0.5]
SEEDS = range(20)
START = 1_767_225_600 * SECOND


def stream(seed, rate, *stretches, clicks_a_day=10_000, daily_swing=0.0, page=1):
    """Labels and arrivals. Each stretch is (clicks expected at `rate`, a factor on that rate)."""
    chance = np.random.default_rng(seed)
    rates = np.concatenate([np.full(int(clicks / rate), rate * by) for clicks, by in stretches])
    days = np.arange(len(rates)) * rate / clicks_a_day
    if daily_swing:
        rates *= 1 + daily_swing * np.sin(2 * np.pi * (days + chance.random()))
    if page > 1:
        # One user sees a page. A few are keen, and click half of it or more.
        keen = max(0.5, 1.5 * rate)
        draws = chance.random(len(rates) // page + 1).repeat(page)[: len(rates)]
        rates = np.where(draws < rates / keen, keen, 0)
    labels = (chance.random(len(rates)) < rates).astype(np.int8)
    return labels, START + (days * DAY).astype(np.int64)


def first_alarm(labels, arrivals):
    return Guard([]).preview(labels, arrivals)


@pytest.mark.parametrize("page", [1, 10])
@pytest.mark.parametrize("rate", RATES)
def test_young_models_raise_no_alarm(rate, page):
    streams = (stream(seed, rate, (200, 1), page=page) for seed in range(200))
    assert not any(first_alarm(*each) for each in streams)


@pytest.mark.parametrize("page", [1, 10])
@pytest.mark.parametrize("clicks_a_day", [1000, 10_000])
@pytest.mark.parametrize("rate", RATES)
def test_daily_swings_raise_no_alarm(rate, clicks_a_day, page):
    for seed in range(int(200 * rate) + 1):
        shape = {"clicks_a_day": clicks_a_day, "daily_swing": 0.25, "page": page}
        assert first_alarm(*stream(seed, rate, (10_000, 1), **shape)) is None


@pytest.mark.parametrize("page", [1, 10])
@pytest.mark.parametrize("history", [100, 3000])
@pytest.mark.parametrize("rate", RATES)
def test_abrupt_swings_of_a_quarter_raise_no_alarm(rate, history, page):
    for seed in range(int(200 * rate) + 1):
        for factor in (0.75, 1.25):
            stretches = (history, 1), (3000, factor), (1000, 1)
            assert first_alarm(*stream(seed, rate, *stretches, page=page)) is None


@pytest.mark.parametrize(
    ("factor", "causes", "clicks_to_alarm", "onset_error"),
    [(0, {STOPPED}, 80, 10), (0.5, {DROPPED}, 1500, 250), (5, {FLOODED}, 60, 15)],
    ids=["stop", "half", "flood"],
)
@pytest.mark.parametrize("rate", [0.002, 0.02, 0.2])
def test_faults_are_found_soon_and_near_their_onset(
    rate, factor, causes, clicks_to_alarm, onset_error
):
    onset = int(2000 / rate)
    for seed in SEEDS:
        alarm = first_alarm(*stream(seed, rate, (2000, 1), (2000, factor)))
        assert alarm.cause in causes
        assert 0 < (alarm.certain - onset) * rate < clicks_to_alarm
        assert abs(alarm.onset - onset) * rate < onset_error
        assert factor == 0.5 or alarm.earliest <= onset


@pytest.mark.parametrize(("history", "page"), [(30, 1), (2000, 10)], ids=["young", "bunched"])
def test_a_stop_is_found_on_less_certain_history(history, page):
    for seed in SEEDS:
        alarm = first_alarm(*stream(seed, 0.05, (history, 1), (1500, 0), page=page))
        assert alarm.cause in (STOPPED, DROPPED)
        assert alarm.earliest <= history / 0.05 < alarm.certain


@pytest.mark.parametrize("factor", [0, 0.5, 5])
def test_a_fault_is_followed_to_its_own_end_and_not_to_the_next(factor):
    for seed in SEEDS:
        stretches = (2000, 1), (3000, factor), (1000, 1), (500, 0)
        labels, arrivals = stream(seed, 0.1, *stretches)
        guard = Guard([])
        alarm = guard.preview(labels, arrivals)
        guard.watch(labels[: alarm.onset], arrivals[: alarm.onset])
        guard.sound(alarm)
        fault = guard.follow(labels[alarm.certain :])
        assert fault.is_over
        assert abs(alarm.certain + fault.length - 50_000) < 2000


def test_batches_and_restarts_do_not_change_the_state():
    labels, arrivals = stream(0, 0.1, (500, 1))
    whole, parts = Guard([]), Guard([])
    whole.watch(labels, arrivals)
    for start in range(0, len(labels), 37):
        parts = Guard(parts.state.tolist())
        parts.watch(labels[start : start + 37], arrivals[start : start + 37])
    assert parts.state.tolist() == whole.state.tolist()


def test_duplicates_are_no_evidence():
    labels, arrivals = stream(0, 0.1, (500, 1), (500, 0))
    labels[5000:] = UNLABELLED
    assert first_alarm(labels, arrivals) is None


def test_a_new_model_waits_for_a_click_after_200_impressions():
    labels, arrivals = stream(0, 0.1, (100, 0))
    assert first_alarm(labels[:199], arrivals[:199]) is None
    assert first_alarm(labels, arrivals) == Alarm(NEVER_CLICKED, 0, 0, 199)
    labels[-1] = 1
    assert first_alarm(labels, arrivals) is None


def test_a_clickless_start_is_judged_by_the_clicks_that_follow():
    labels, arrivals = stream(0, 0.1, (1000, 0), (100, 1))
    assert first_alarm(labels, arrivals)[:2] == (STOPPED, 0)
    assert first_alarm(labels[:10_050], arrivals[:10_050]).cause == NEVER_CLICKED


@pytest.mark.parametrize("factor", [0, 0.3])
def test_a_guard_that_starts_over_accepts_the_new_rate_and_guards_it(factor):
    guard = Guard([])
    guard.watch(*stream(0, 0.1, (2000, 1)))
    lower = stream(1, 0.1, (2000, factor))
    assert guard.preview(*lower)
    guard.start_over(*lower)
    assert guard.preview(*stream(2, 0.1, (2000, factor))) is None
    assert bool(guard.preview(*stream(3, 0.1, (2000, 0)))) == bool(factor)


@pytest.mark.parametrize(
    ("rate", "history", "fault", "factor"),
    [(0.1, 500, 500, 0.5), (0.05, 250, 2000, 0.5), (0.3, 300, 900, 0.07), (0.05, 100, 300, 0.1)],
)
def test_a_young_model_finds_a_drop(rate, history, fault, factor):
    alarms = [first_alarm(*stream(seed, rate, (history, 1), (fault, factor))) for seed in SEEDS]
    onsets = [alarm.onset * rate for alarm in alarms if alarm]
    assert len(onsets) >= 0.9 * len(SEEDS)
    assert abs(np.median(onsets) - history) < 30


def test_a_lone_click_does_not_vouch_for_a_long_silence():
    labels, arrivals = stream(0, 0.1, (2000, 0))
    labels[3] = 1
    assert first_alarm(labels[:4000], arrivals[:4000]) is None
    assert first_alarm(labels, arrivals).cause == NEVER_CLICKED
