"""Logs whose columns or order are not what they seem."""

import random
from pathlib import Path

import orjson
import pytest

from stream_ctr.backfill.replay import replay
from stream_ctr.config import Config
from stream_ctr.errors import InputError
from tests.events import replay_events, run_json, traffic, write_log
from tests.logs import learn, read_rejects


def replay_rows(name, lines, **events):
    Path(name).write_text("\n".join(lines) + "\n")
    return replay(Config(events={"label": "click", **events}), [name], [])


def day(seed, count=1000):
    chance = random.Random(seed)
    rows = (f"{n},u{chance.randrange(500)},{int(chance.random() < 0.2)}" for n in range(count))
    return ["id,user,click", *rows]


def test_row_numbers_as_ids_stop_the_second_file_until_they_are_ignored():
    replay_rows("first.csv", day(1))
    with pytest.raises(InputError, match="--ignore id"):
        replay_rows("second.csv", day(2))
    assert replay_rows("second.csv", day(2), ignore="id")["learned"] == 2000


def test_one_id_for_a_page_of_two_is_refused():
    impressions, clicks = traffic(1000)
    pages = [shown for event in impressions for shown in (event, {**event, "item": {"id": "z"}})]
    with pytest.raises(InputError, match="key of several fields"):
        replay_events(pages, clicks)


def test_a_title_that_names_the_label_is_not_the_header():
    assert replay_rows("titled.csv", ["Metric,click", *day(1)])["learned"] == 1000


@pytest.mark.parametrize("unclicked", ["0", ""])
def test_a_field_that_is_set_on_most_clicks_and_nothing_else_is_pointed_out(unclicked):
    header, *rows = day(1)
    read = [
        f"{row},{n % 90 + 1 if row[-1] == '1' and n % 4 else unclicked}"
        for n, row in enumerate(rows)
    ]
    warnings = replay_rows("read.csv", [f"{header},read_time", *read])["warnings"]
    assert [warning.split()[0] for warning in warnings if "leaks" in warning] == [
        "context.read_time"
    ]


def test_a_group_without_clicks_is_learned_if_others_were_clicked_meanwhile():
    impressions, clicks = traffic(6000)
    ignored = traffic(3000, prefix="dull", step_ms=2)[0]
    figures = replay_events(impressions[:3000] + ignored + impressions[3000:], clicks)
    assert figures["learned"] == 9000
    assert any("in a row" in warning for warning in figures["warnings"])


def test_a_file_of_garbage_does_not_stop_the_others_and_predictions_outlive_a_rerun():
    impressions, clicks = traffic(500)
    logs = write_log("bad.jsonl", [b"{bad"] * 25), write_log("good.jsonl", impressions)
    arguments = "replay", *logs, "--clicks", write_log("clicks.jsonl", clicks), "--predictions", "p"
    figures = run_json(*arguments)
    assert (figures["learned"], figures["rejected"]) == (500, 25)
    assert run_json(*arguments)["learned"] == 500
    assert len(Path("p").read_text().splitlines()) == 500


def test_looking_into_unread_times_leaves_the_text_of_rejects_whole():
    rows = [{"ts": "soon", "click": index % 2, "name": "é" * 40} for index in range(150)]
    rows[99]["click"] = rows[100]["click"] = "maybe"
    figures = learn(write_log("rows.jsonl", rows), events={"label": "click"})
    assert any("are not read" in warning for warning in figures["warnings"])
    assert [orjson.loads(reject["record"]) for reject in read_rejects()] == rows[99:101]
