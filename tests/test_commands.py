"""What all commands have in common: flags, errors, exit codes and a quick start."""

import logging
import os
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import typer.main

from stream_ctr.cli.app import app, run
from tests.events import traffic, write_log
from tests.logs import cli, cli_json, learn

COMMANDS = dict(typer.main.get_command(app).commands)
LOGS = "shown.jsonl --clicks clicked.jsonl"
NEEDED = {
    **dict.fromkeys(("check", "replay", "tune", "select", "evaluate", "weights", "explain"), LOGS),
    "trees": f"{LOGS} --model new",
    "threshold": f"{LOGS} --min-recall 0.5",
    "serve": "--port 0",
    "promote": "default",
    "delete": "default",
    "export": "copy.db",
    "import": "stream-ctr.db --model new",
}
LIVE = {"train", "join", "demo"}  # these wait for their servers, or use them only if --live
MAKERS = LIVE | {"replay", "trees", "import"}  # of models


@pytest.fixture(autouse=True)
def _model_and_logs(_own_folder_and_environment, monkeypatch):
    impressions, clicks = traffic(300)
    learn(write_log("shown.jsonl", impressions), write_log("clicked.jsonl", clicks))
    Path("folder").mkdir()
    Path("mine").write_text("mine")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def taking(flag):
    return {name for name, each in COMMANDS.items() if any(flag in p.opts for p in each.params)}


def test_a_flag_looks_the_same_in_every_command():
    looks = defaultdict(set)
    # These give a shared name a meaning of their own, which their help says.
    apart = {("explain", "--item"), ("demo", "--store"), ("trees", "--model")}
    for name, command in COMMANDS.items():
        for each in command.params:
            assert each.help.endswith("."), (name, each.name)
            if each.param_type_name == "option" and (name, each.opts[0]) not in apart:
                looks[each.opts[0]].add((each.metavar, each.envvar))
        assert "General:" in cli(name, "--help")
    assert {flag: seen for flag, seen in looks.items() if len(seen) > 1} == {}
    assert {*COMMANDS} == taking("--log-format") == taking("--json") | {"serve"}
    assert {*COMMANDS} == taking("--config") | {"demo"}


@pytest.mark.parametrize(
    ("bad", "but", "code", "message"),
    [
        ("--clicks absent", (), 2, "No log file is at absent. Give a file"),
        ("--config absent.toml", (), 2, "Cannot read the config absent.toml: No such file"),
        ("--config folder", (), 2, "Cannot read the config folder: Is a directory"),
        ("--config shown.jsonl", (), 2, "shown.jsonl is not TOML in UTF-8"),
        ("--window 5", (), 2, "--window (given '5') should be a duration with its unit"),
        ("--rows 0", (), 2, "--rows should be from 1 to"),
        (
            "--store absent.db",
            MAKERS,
            1,
            "absent.db has no model: there is no such file. Check the",
        ),
        ("--store folder", LIVE, 2, "Cannot use the store folder: "),
        ("--store redis://{closed}/0", LIVE, 1, "Cannot use Redis at redis://{closed}/0"),
        ("--model nope", MAKERS, 1, "stream-ctr.db has no model 'nope'. There are: default."),
        ("--write-config absent/a", (), 2, "Cannot write absent/a: there is no folder absent."),
        ("--write-config folder", (), 2, "Cannot write folder: it is a folder."),
        ("--write-config mine", (), 2, "mine exists. Choose another name, or add"),
        ("--log-format xml", (), 2, "--log-format (or STREAM_CTR_LOG_FORMAT) should be text or"),
        ("--json --jsno", (), 2, "No such option: --jsno"),
    ],
)
def test_a_bad_input_gets_the_same_line_and_code(bad, but, code, message, closed_port, capsys):
    names = taking(bad.split()[0]) - {*but}
    assert len(names) > 2
    for name in names:
        arguments = f"{name} {NEEDED.get(name, '')} {bad.format(closed=closed_port)}"
        assert run(arguments.split()) == code, name
        printed, said = capsys.readouterr()
        assert (printed, said.count("\n")) == ("", 1), name
        assert said.startswith(f"error: {message.format(closed=closed_port)}"), name


def test_a_bad_variable_is_named_as_the_variable(monkeypatch, capsys):
    monkeypatch.setenv("STREAM_CTR_WINDOW", "5")
    assert run(["tune", *LOGS.split()]) == 2
    assert capsys.readouterr().err.startswith("error: STREAM_CTR_WINDOW (given '5') should be")


@pytest.mark.parametrize("command", ["check", "topics", "simulate", "replay --from 2026-01-01"])
def test_a_kafka_that_is_not_there_is_named(command, closed_port, monkeypatch, capsys):
    monkeypatch.setattr("stream_ctr.sources.kafka.connection.ANSWER_MS", 100)
    assert run([*command.split(), "--kafka", closed_port]) == 1
    assert capsys.readouterr().err.startswith(f"error: Cannot reach Kafka at {closed_port}")


def test_ctrl_c_ends_every_command_with_one_word(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("stream_ctr.config.load_config", interrupt)
    for name in taking("--config"):
        assert run([name, *NEEDED.get(name, "").split()]) == 130, name
        assert capsys.readouterr().err == "Stopped.\n"


@pytest.mark.parametrize(
    "command", [f"check {LOGS} --write-config", f"replay {LOGS} --model b --predictions", "export"]
)
def test_a_file_is_replaced_only_when_asked(command, capsys):
    mine = Path("mine")
    assert run([*command.split(), "mine"]) == 2
    assert "add --overwrite" in capsys.readouterr().err
    assert mine.read_text() == "mine"
    assert run([*command.split(), "mine", "--overwrite"]) == 0
    assert not mine.read_bytes().startswith(b"mine")


@pytest.mark.parametrize("text", ["1\n0\n1\n", "2026-01-31\n", "0.25\n19.9\n", "1234"])
def test_other_numbers_do_not_pass_for_earlier_predictions(text):
    Path("mine").write_text(text)
    assert run(["replay", *LOGS.split(), "--model", "b", "--predictions", "mine"]) == 2
    assert Path("mine").read_text() == text


def test_no_output_takes_the_place_of_the_store_or_a_log(capsys):
    readers = [f"{name} {LOGS} --write-config" for name in ("check", "tune", "select")]
    readers += [f"replay {LOGS} --predictions", f"replay {LOGS} --rejects"]
    for command in (*readers, "export", "report"):
        for file in ["stream-ctr.db", *["shown.jsonl", "clicked.jsonl"] * (command in readers)]:
            assert run([*command.split(), f"folder/../{file}", "--overwrite"]) == 2, command
            assert capsys.readouterr().err.endswith(". Choose another name.\n")


def test_a_url_in_the_wrong_place_is_repeated_without_its_password(capsys):
    for command in ("status", "status --model", "status --config", "export"):
        assert run([*command.split(), "rediss://me:se@cret@127.0.0.1/0?ssl_password=secret"]) == 2
        said = capsys.readouterr().err
        assert "/127.0.0.1" in said
        assert "cret" not in said


def test_a_flag_that_does_nothing_is_named_and_its_variable_is_not(monkeypatch, caplog):
    monkeypatch.setenv("STREAM_CTR_IMPRESSIONS_TOPIC", "shown")
    cli("check", *LOGS.split(), "--clicks-topic", "clicked")
    assert caplog.messages == ["--clicks-topic has no effect with log files."]


def test_a_config_for_labelled_files_serves_kafka_too(closed_port, monkeypatch, capsys):
    monkeypatch.setattr("stream_ctr.sources.kafka.connection.ANSWER_MS", 100)
    Path("rows.toml").write_text('events.label = "y"')
    for command in ("check", "replay --from 2026-01-01"):
        run([*command.split(), "--kafka", closed_port, "--config", "rows.toml"])
        assert "Cannot reach Kafka" in capsys.readouterr().err


def test_check_gives_its_figures_the_names_that_a_model_does():
    with Path("shown.jsonl").open("a") as log:
        log.write("no JSON\n")
    checked, learned = (cli_json(name, *LOGS.split()) for name in ("check", "replay"))
    counts = "impressions clicks duplicates late rejected rejected_impressions rejected_clicks"
    assert [checked[name] for name in counts.split()] == [learned[name] for name in counts.split()]
    assert checked["rejected"] == 1


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "stream_ctr", "status"]
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("command", "spared"),
    [("--help", "numpy pydantic rich"), ("status", "numba pyarrow kafka redis rich scipy")],
)
def test_quick_commands_load_nothing_slow(command, spared):
    script = f"from stream_ctr.cli.app import *; assert not run([{command!r}]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]
    assert not {*spared.split()} & {*loaded.split()}
