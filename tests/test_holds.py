"""The click guard and the alerts, on a real Kafka and a real Redis."""

import pytest

from stream_ctr import Scorer
from stream_ctr.config import DAY
from stream_ctr.errors import InputError, ModelNotFoundError
from stream_ctr.store import open_store
from stream_ctr.training.live import intake, ripening
from stream_ctr.training.status import end_hold
from stream_ctr.training.stored import StoredModel
from tests.events import click, impression, run, run_json, traffic
from tests.kafka_tools import delete_records
from tests.live_tools import HOUR_MS, QUICK, Site, now_ms, past_traffic, pick

HEALTHY, FAULTY = 10_000, 8000  # impressions, a fifth of them clicked
MARGIN = 300  # impressions at each end of a fault, where it cannot be told from chance


def feed(site, name, count):
    """Send healthy traffic now, and return how many clicks it has."""
    impressions, clicks = traffic(count, seed=count, prefix=name, start_ms=now_ms())
    site.send(impressions, clicks, fresh=True)
    return len(clicks)


def break_feed(site, trainer, *, keep=slice(0)):
    """After healthy traffic, send only some clicks. Returns how many in all, and the others."""
    sent = feed(site, "before", HEALTHY)
    trainer.wait_for(learned=HEALTHY)
    impressions, clicks = traffic(FAULTY, seed=1, prefix="during", start_ms=now_ms())
    kept = clicks[keep]
    with trainer.waiting():
        site.send(impressions, kept, fresh=True)
    assert trainer.wait_for(health="held")["learned"] < HEALTHY + MARGIN
    del clicks[keep]
    return sent + len(kept), clicks


def backlog(*stretches):
    """Old impressions, their clicks and the missing ones. A stretch is (length, share kept)."""
    impressions, clicks = past_traffic(sum(length for length, _ in stretches), step_ms=1000)
    shares = [share for length, share in stretches for _ in range(length)]
    kept, missing = [], []
    for index, event in enumerate(clicks):
        is_kept = index % 2 < 2 * shares[int(event["impression_id"][1:])]
        (kept if is_kept else missing).append(event)
    return impressions, kept, missing


@pytest.mark.parametrize("keep", [slice(0), slice(0, None, 2)], ids=["stop", "half"])
def test_clicks_that_come_later_in_pieces_are_all_learned(services, keep):
    site = Site(services, **QUICK)
    with site.training() as trainer:
        sent, missing = break_feed(site, trainer, keep=keep)
        site.click(missing[: len(missing) // 3], fresh=True)
        trainer.wait_for(lambda figures: figures["learned"] > HEALTHY + 1000, health="held")
        with trainer.waiting():
            site.click(missing[len(missing) // 3 :], fresh=True)
        figures = trainer.wait_for(impressions=HEALTHY + FAULTY, health="ok")
    assert (figures["positives"], figures["skipped"]) == (sent + len(missing), 0)


@pytest.mark.parametrize("keep", [slice(0), slice(0, None, 2)], ids=["stop", "half"])
def test_clicks_that_never_come_are_skipped_once_others_flow_even_after_a_restart(services, keep):
    site = Site(services, **QUICK)
    with site.training() as trainer:
        break_feed(site, trainer, keep=keep)
    held = site.status()["held"]
    with site.training() as trainer:
        trainer.idle(0.5)
        assert site.status()["held"] == held
        feed(site, "after", 3000)
        figures = trainer.wait_for(impressions=HEALTHY + FAULTY + 3000, health="ok")
    assert abs(figures["skipped"] - FAULTY) < 2 * MARGIN


@pytest.mark.parametrize("share", [0, 0.5], ids=["stop", "half"])
def test_a_backlog_whose_clicks_came_hours_late_loses_none(services, share):
    site = Site(services, (2, 2))
    impressions, kept, missing = backlog((HEALTHY, 1), (FAULTY, share), (3000, 1))
    back_at = impressions[HEALTHY + FAULTY]["ts"]
    arriving = [(event["ts"], event) for event in kept]
    arriving += [(back_at + 500 * index, event) for index, event in enumerate(missing)]
    stamps_ms, clicks = zip(*sorted(arriving, key=lambda pair: pair[0]), strict=True)
    site.show(impressions)
    site.click(clicks, stamps_ms=stamps_ms)
    figures = site.catch_up()
    assert (figures["learned"], figures["positives"]) == (len(impressions), len(clicks))


@pytest.mark.parametrize("cramped", [False, True], ids=["roomy", "cramped"])
def test_a_backlog_with_two_outages_skips_them_and_learns_between(services, monkeypatch, cramped):
    if cramped:
        monkeypatch.setattr(intake, "CLICKS_AHEAD", 100)
        monkeypatch.setattr(ripening, "CAPACITY", 12_000)
    site = Site(services, (2, 2))
    stretches = (HEALTHY, 1), (30_000, 0), (5000, 1), (FAULTY, 0.5), (5000, 1)
    site.send(*backlog(*stretches)[:2])
    figures = site.catch_up()
    assert abs(figures["skipped"] - 30_000 - FAULTY) < 2 * MARGIN
    assert figures["health"] == "ok"


def test_impressions_from_before_the_oldest_click_are_skipped(services, monkeypatch):
    monkeypatch.setattr(ripening, "CAPACITY", 5000)
    site = Site(services)
    site.send(*backlog((25_000, 0), (3000, 1))[:2])
    assert abs(site.catch_up()["skipped"] - 25_000) < MARGIN


def test_slow_clicks_of_impressions_from_just_before_a_stop_are_not_lost(services):
    site = Site(services, join_window="30m", guard_hold_limit="0s")
    impressions, clicks = past_traffic(16_000, step_ms=1000)
    for event in clicks[::4]:
        event["ts"] += 1_000_000
    clicks.sort(key=lambda event: event["ts"])
    before = [event for event in clicks if event["ts"] < impressions[12_000]["ts"]]
    site.send(impressions[:5000], before)
    site.catch_up()
    site.show(impressions[5000:])
    with pytest.raises(InputError, match="held"):
        site.catch_up()
    site.click(clicks[len(before) :])
    assert site.catch_up()["positives"] == len(clicks)


def test_old_stamps_are_held_until_their_clicks_come(services):
    site = Site(services, (2, 1), **QUICK)
    impressions, clicks = past_traffic(3000)
    site.show(impressions)
    with site.training() as trainer:
        figures = trainer.wait_for(health="held", learned=0)
        assert "No click has been read at all" in figures["held"]["reason"]
        with trainer.waiting():
            site.click(clicks)
        trainer.wait_for(learned=3000, positives=len(clicks), health="ok")


@pytest.mark.parametrize(
    ("field", "cause"), [("impression_id", "impression's id"), ("request", "were rejected")]
)
def test_clicks_that_never_match_are_explained_and_no_model_is_served(services, field, cause):
    site = Site(services, guard_hold_limit="0s")
    # The newest are not ripe, as in any topic that is still being written.
    impressions, clicks = past_traffic(3600, hours_ago=1, step_ms=1000)
    site.send(impressions, [{field: "other", "ts": event["ts"]} for event in clicks])
    with pytest.raises(InputError, match=f"No click has matched .*{cause}"):
        site.catch_up()
    assert site.status()["learned"] == 0
    with pytest.raises(ModelNotFoundError):
        Scorer.open(site.store, model=site.model)


def test_a_flood_of_clicks_is_kept_out_of_the_model(services):
    site = Site(services)
    impressions, clicks = past_traffic(16_000, step_ms=1000)
    clicks += [click(event["id"], event["ts"] + 50) for event in impressions[10_000:12_000]]
    site.send(impressions, sorted(clicks, key=lambda event: event["ts"]))
    figures = site.catch_up()
    assert abs(figures["skipped"] - 2000) < MARGIN
    assert figures["positives"] / figures["learned"] < 0.21


def test_floods_of_rejected_and_duplicate_events_raise_alerts_that_end_with_them(services):
    site = Site(services, **QUICK)
    impressions, clicks = traffic(500)
    with site.training() as trainer:
        site.send([*impressions, *impressions, *[b"{"] * 500], clicks, fresh=True)
        alerts = " ".join(trainer.wait_for(impressions=1500, health="degraded")["alerts"])
        assert "were duplicates" in alerts
        assert "were rejected" in alerts
        for burst in (1, 2):
            feed(site, f"after{burst}-", 2000)
            figures = trainer.wait_for(learned=500 + 2000 * burst)
    assert figures["health"] == "ok"


def test_resume_makes_a_running_trainer_learn_the_drop_and_take_it_as_normal(services):
    site = Site(services, **QUICK)
    with site.training() as trainer:
        sent, _ = break_feed(site, trainer, keep=slice(0, None, 2))
        assert run_json("resume", *site.model_arguments())["action"] == "learn"
        trainer.wait_for(learned=HEALTHY + FAULTY, positives=sent)
        impressions, clicks = traffic(FAULTY, prefix="after")
        site.send(impressions, clicks[::2], fresh=True)
        figures = trainer.wait_for(learned=HEALTHY + 2 * FAULTY, held=None)
        # Half the clicks are a drift, and nothing else is amiss.
        raised = {kind for kind, stands in figures["alert_kinds"].items() if stands}
        assert raised and raised <= {"loss_drift", "score_drift"}


def test_a_stop_right_after_resume_is_held_again(services):
    site = Site(services, **QUICK)
    with site.training() as trainer:
        break_feed(site, trainer, keep=slice(0, None, 3))
        run_json("resume", *site.model_arguments())
        trainer.wait_for(learned=HEALTHY + FAULTY)
        with trainer.waiting():
            site.show(traffic(FAULTY, prefix="after")[0], fresh=True)
        trainer.wait_for(learned=HEALTHY + FAULTY, health="held")


def test_one_click_does_not_release_a_new_models_hold(services):
    site = Site(services, **QUICK)
    impressions, clicks = traffic(20_000, start_ms=now_ms(), step_ms=0)
    site.show(impressions, fresh=True)
    with site.training() as trainer:
        trainer.wait_for(health="held")
        site.click(clicks[:1], fresh=True)
        trainer.wait_for(clicks=1)
        trainer.idle(1.5)
        with trainer.waiting():
            site.click(clicks[1:], fresh=True)
        trainer.wait_for(learned=20_000, positives=len(clicks))


def test_clicks_that_name_no_impression_raise_an_alert(services):
    site = Site(services)
    impressions, clicks = past_traffic(5000)
    site.send(impressions, [click("x", c["ts"]) if at % 4 else c for at, c in enumerate(clicks)])
    (alert,) = site.catch_up()["alerts"]
    assert alert.startswith("75% of recent clicks name no impression")


def test_clicks_that_come_long_before_their_impressions_raise_no_alert(services):
    site = Site(services)
    impressions, clicks = past_traffic(5000)
    site.click(clicks)
    site.show(impressions[:1500], delay_ms=HOUR_MS // 6)  # and the others are yet to come
    figures = site.catch_up()
    assert figures["pending"] > 2 * figures["positives"] > 0
    assert not figures["alerts"]


def test_skipping_a_gap_ends_the_hold_on_what_was_deleted(services):
    site = Site(services, guard_hold_limit="0s")
    impressions, clicks, _ = backlog((3000, 1), (2000, 0))
    site.send(impressions, clicks)
    with pytest.raises(InputError, match="held"):
        site.catch_up()
    delete_records(site.servers, site.shown, 0, len(impressions))
    assert site.catch_up(skip_gap=True)["health"] == "ok"


def test_resume_skip_makes_a_running_trainer_skip_and_keep_the_old_rate(services):
    site = Site(services, **QUICK)
    with site.training() as trainer:
        break_feed(site, trainer)
        trainer.idle(0.5)
        assert run_json("resume", "--skip", *site.model_arguments())["action"] == "skip"
        trainer.wait_for(learned=HEALTHY, skipped=FAULTY, health="ok")
        with trainer.waiting():
            site.show(traffic(1000, prefix="after")[0], fresh=True)
        trainer.wait_for(learned=HEALTHY, health="held")


@pytest.mark.parametrize("verdict", ["accept", "skip"])
def test_an_answer_left_for_a_stopped_trainer_covers_all_that_is_held(
    services, monkeypatch, verdict
):
    monkeypatch.setattr(ripening, "CAPACITY", 5000)
    site = Site(services)
    site.send(*backlog((2000, 1), (25_000, 0))[:2])
    with pytest.raises(InputError, match="held"):
        site.catch_up(guard_hold_limit="0s")
    learned = site.status()["learned"]
    with open_store(site.store) as store, monkeypatch.context() as patch:
        patch.delattr(StoredModel, "apply")  # no weights are loaded for this
        end_hold(store, site.model, verdict)
    figures = site.catch_up()
    assert pick(figures, "learned", "health") == (learned if verdict == "skip" else 27_000, "ok")


def test_a_held_catch_up_fails_and_status_says_why_and_when_retention_bites(services):
    site = Site(services, topic_config={"retention_ms": 5 * DAY // 1000})
    site.send(*backlog((2000, 1), (2000, 0))[:2])
    finished = run(*site.train_arguments(), "--until-caught-up", "--hold-limit", "200ms")
    assert finished.returncode == 1
    assert "held for 200ms" in finished.stderr
    printed = run("status", *site.model_arguments()).stdout
    assert "Check for trouble with the click feed" in printed
    assert "delete the held impressions in 3d" in printed


def small_and_lopsided_traffic():
    start = now_ms() - HOUR_MS
    shown = [impression(f"i{index}", start + index) for index in range(3000)]
    clicked = [click(event["id"], event["ts"]) for event in shown]
    wide = {f"f{index}": "v" for index in range(90)}
    return {
        "nothing": ([], []),
        "only clicks": ([], clicked),
        "a lone event": (shown[:1], []),
        "no clicks yet": (shown[:199], []),
        "all clicked": (shown, clicked),
        "rare clicks": (shown, clicked[900::500]),
        "thousands of features": (
            [e | {"context": wide, "item": wide} for e in shown],
            clicked[::9],
        ),
    }


@pytest.mark.parametrize("case", list(small_and_lopsided_traffic()))
def test_healthy_traffic_of_any_shape_is_never_held(services, case):
    site = Site(services, guard_hold_limit="0s")
    impressions, clicks = small_and_lopsided_traffic()[case]
    site.send(impressions, clicks)
    figures = site.catch_up()
    assert (figures["learned"], figures["clicks"]) == (len(impressions), len(clicks))
    assert figures["positives"] == (len(clicks) if impressions else 0)


def test_a_backlog_of_mostly_bad_records_is_not_stalled(services, monkeypatch):
    monkeypatch.setattr(ripening, "CAPACITY", 5000)
    site = Site(services, guard_hold_limit="0s")
    impressions, clicks = past_traffic(100)
    bad = [{"ts": impressions[0]["ts"]}]
    site.send(bad * 12_000 + [each for good in impressions for each in [good, *bad * 100]], clicks)
    figures = site.catch_up()
    assert pick(figures, "learned", "positives", "rejected") == (100, len(clicks), 22_000)
