"""The `replay` command: its flags, settings, output and signals."""

import gzip
import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from stream_ctr.config import load_config
from stream_ctr.errors import ConfigError
from tests.events import run, traffic, write_log
from tests.logs import clean_digest, cli, cli_json, labelled_rows, write_table, write_text

IMPRESSIONS, CLICKS = traffic(300, step_ms=1000)
SMALL = "[features]\nbits = 14\n"
REPLAY = ("replay", "shown.jsonl", "--clicks", "clicked.jsonl", "--config", "small.toml")


@pytest.fixture(autouse=True)
def _logs(_own_folder_and_environment):
    write_log("shown.jsonl", IMPRESSIONS)
    write_log("clicked.jsonl", CLICKS)
    write_text("small.toml", SMALL)


def test_predictions_are_those_that_the_reported_loss_was_made_from():
    write_log("shown.jsonl", [*IMPRESSIONS, IMPRESSIONS[0], b"oops"])
    figures = cli_json("replay", ".", *REPLAY[2:], "--predictions", "p.txt")
    clicked = {click["impression_id"] for click in CLICKS}
    predicted = zip(map(float, Path("p.txt").read_text().split()), IMPRESSIONS, strict=True)
    losses = [-math.log(p if event["id"] in clicked else 1 - p) for p, event in predicted]
    assert losses[0] == math.log(2)
    assert figures["log_loss"] == pytest.approx(sum(losses) / len(losses))
    counts = [figures[name] for name in ("learned", "positives", "duplicates", "rejected")]
    assert counts == [300, len(CLICKS), 1, 1]


def test_predictions_never_overwrite_a_log():
    with pytest.raises(ConfigError, match="is one of the logs"):
        cli(*REPLAY, "--predictions", "clicked.jsonl")
    assert cli_json(*REPLAY)["positives"] == len(CLICKS)


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    write_text("small.toml", f'model = "file"\n{SMALL}[join]\nwindow = "1m"\n')

    def used(*flags):
        figures = cli_json(*REPLAY, *flags)
        return figures["model"], figures["settings"]["join"]["window"]

    assert used() == ("file", "1m")
    monkeypatch.setenv("STREAM_CTR_MODEL", "variable")
    monkeypatch.setenv("STREAM_CTR_WINDOW", "2m")
    assert used() == ("variable", "2m")
    assert used("--model", "flag", "--window", "3m") == ("flag", "3m")


def test_column_flags_give_each_column_its_role():
    log = write_table("log.csv", [row | {"a": 1, "b": 2, "c": 3} for row in labelled_rows(50)])
    flags = ("--label", "y", "--item", "sku, a", "--ignore", "b", "--ignore", "C")
    figures = cli_json("replay", log, *flags, "--config", "small.toml")
    assert figures["fields"] == ["context.user", "item.a", "item.sku"]


def test_spans_left_out_give_the_model_of_the_other_impressions():
    spans = ("2026-01-01T00:01Z/2026-01-01T09:02+09:00", "1767225800/1767225810")
    figures = cli_json(*REPLAY, *(f"--leave-out={span}" for span in spans))
    kept = write_log("kept.jsonl", IMPRESSIONS[:60] + IMPRESSIONS[120:200] + IMPRESSIONS[210:])
    assert (figures["skipped"], figures["digest"]) == (70, clean_digest(kept, "clicked.jsonl"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shown.jsonl"], "--clicks LOG, or --label"),
        ([*REPLAY[1:], "--label", "y"], "already joined"),
        ([*REPLAY[1:], "--from", "2026-01-01"], "either log files"),
        ([*REPLAY[1:], "--leave-out", "2026-01-02/2026-01-01"], "START/END"),
        ([*REPLAY[1:], "--leave-out", "noon/night"], "'noon' is not a time"),
    ],
)
def test_arguments_that_cannot_work_are_explained(arguments, message):
    with pytest.raises(ConfigError, match=message):
        cli("replay", *arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learner.alpha = 0", r"learner.alpha \(given 0\)"),
        ("learner.l1 = -1", r"learner.l1 \(given -1\)"),
        ("learner.alpah = 1", "no setting 'alpah'. Did you mean 'alpha'"),
        ("[evnts]", "Did you mean 'events'"),
        ("events = 1", "events"),
        ("alpha = ", "not TOML.*line 1"),
        ('features.crosses = [["user", "item"]]', '"context.user"'),
        ("events.item = 3", r"events.item \(given 3\) should be a path"),
        ('events.id = ["a", "b"]', "as many paths in click_id"),
        ('events.items = "results"', "a part from each item"),
        ('events.label = "ts"', "'ts' two roles"),
        ('events.click_type = "tap"', "needs `type`"),
        ('events.time_format = "%H:%M"', "a year, a month and a day"),
        ('events.time_zone = "Tokyo"', "Asia/Tokyo"),
        ("table.delimiter = '\\t'", "one character"),
        ('table.encoding = "ansi"', "cp1252"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(text, message):
    with pytest.raises(ConfigError, match=f"wrong.toml.*{message}"):
        load_config(Path(write_text("wrong.toml", text + "\n")), {})


def test_a_misspelt_cross_is_named_once_the_fields_are_known():
    write_text("small.toml", SMALL + 'crosses = [["context.usr", "item.id"]]')
    assert "'context.usr', which no impression has had" in cli(*REPLAY)


def test_a_damaged_log_prints_its_figures_and_fails_without_a_traceback():
    Path("shown.jsonl").write_bytes(gzip.compress(Path("shown.jsonl").read_bytes())[:-8])
    finished = run(*REPLAY, "--json")
    assert (finished.returncode, finished.stdout.count("\n")) == (1, 1)
    assert '"learned":300' in finished.stdout
    assert finished.stderr.splitlines()[-1].startswith("error: shown.jsonl is cut short")


# The command, reading and committing in small steps, and signalling itself in the fourth.
INTERRUPTED = """
import os, sys
from stream_ctr.cli.app import main
from stream_ctr.sources.files import lines
from stream_ctr.training.committer import Committer
from stream_ctr.training.model import Model

lines.CHUNK_BYTES = 3000
Committer.is_due = lambda *_, **__: True
learn, steps, number = Model.learn, [], int(sys.argv.pop())

def learn_and_signal(*arguments):
    learn(*arguments)
    steps.append(None)
    if len(steps) == 4:
        os.kill(os.getpid(), number)

Model.learn = learn_and_signal
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
@pytest.mark.parametrize("labelled", [False, True], ids=["joined", "labelled table"])
def test_a_replay_that_is_stopped_or_killed_resumes_to_the_unbroken_model(number, labelled):
    arguments = REPLAY
    if labelled:
        log = write_table("log.csv", labelled_rows(1000))
        arguments = ("replay", log, "--label", "y", "--config", "small.toml")
    unbroken = cli_json(*arguments, "--store", "unbroken.db")
    stopped = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, *arguments, str(int(number))], capture_output=True
    )
    assert stopped.returncode == (-number if number == signal.SIGKILL else 130), stopped.stderr
    assert 0 < cli_json("status")["learned"] < unbroken["learned"]
    resumed = cli_json(*arguments)
    for name in ("digest", "impressions", "learned", "clicks", "matched", "unmatched"):
        assert resumed[name] == unbroken[name]
