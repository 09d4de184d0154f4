"""Finding and reading logs, and learning none of them twice."""

import gzip
import shutil
from pathlib import Path

import orjson
import pytest
from xopen import xopen

from stream_ctr.errors import ConfigError, InputError
from stream_ctr.features.problems import MAX_RECORD_BYTES
from stream_ctr.sources.files import lines
from tests.events import traffic, write_log
from tests.logs import (
    clean_digest,
    labelled_rows,
    learn,
    native_digest,
    read_rejects,
    table_text,
    write_parquet,
    write_table,
    write_text,
)

IMPRESSIONS, CLICKS = traffic(600)
ROWS = labelled_rows(1500)
LABELLED = {"events": {"label": "y", "item": ["sku"]}}
TYPES = {"user": "VARCHAR", "sku": "VARCHAR", "y": "INTEGER"}
WRITERS = {
    "jsonl": write_log,
    "csv": write_table,
    "parquet": lambda path, rows: write_parquet(path, rows, TYPES),
}


def compress(path, to):
    with xopen(to, "wb", threads=0) as file:
        file.write(Path(path).read_bytes())
    return to


def write_parts(folder, names):
    Path(folder).mkdir()
    for index, name in enumerate(names):
        write_log(f"{folder}/{name}", IMPRESSIONS[200 * index :][:200])


@pytest.mark.parametrize("suffix", ["gz", "zst"])
def test_compressed_logs_give_the_plain_digest_whatever_their_names(suffix):
    expected = native_digest(IMPRESSIONS, CLICKS)
    shown = compress("native.jsonl", f"shown.jsonl.{suffix}")
    clicked = shutil.move(compress("native-clicks.jsonl", f"clicks.{suffix}"), "part-0000")
    assert clean_digest(shown, clicked) == expected


@pytest.mark.parametrize("argument", ["logs", "logs/*", "**/part-*.jsonl"])
def test_folders_and_globs_are_read_in_natural_order_without_their_markers(argument):
    write_parts("logs", ["part-2.jsonl", "part-9.jsonl", "part-10.jsonl"])
    for marker in ("_committed", ".part-2.crc", "notes.md"):
        write_text(f"logs/{marker}", "not a log\n")
    write_text("logs/part-3.jsonl", "")
    clicks = write_log("logs/clicks.jsonl", CLICKS)
    assert clean_digest(argument, clicks) == native_digest(IMPRESSIONS, CLICKS)


def test_a_click_log_that_the_shell_listed_among_the_impressions_is_only_clicks():
    expected = native_digest(IMPRESSIONS, CLICKS)
    assert clean_digest(["native-clicks.jsonl", "native.jsonl"], "native-clicks.jsonl") == expected
    with pytest.raises(ConfigError, match="tells them apart"):
        learn("native.jsonl", "native.jsonl")


def test_a_path_that_names_nothing_is_an_error():
    with pytest.raises(ConfigError, match=r"No log file is at logs/\*.gz"):
        learn("logs/*.gz", **LABELLED)


@pytest.mark.parametrize("chunk", [37, 1000])
def test_chunk_size_a_bom_crlf_and_blank_lines_change_nothing(monkeypatch, chunk):
    expected = native_digest(IMPRESSIONS[:150], CLICKS)
    text = "\ufeff" + Path("native.jsonl").read_text().replace("\n", "\r\n\r\n").rstrip()
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk)
    assert clean_digest(write_text("windows.jsonl", text), "native-clicks.jsonl") == expected


def test_bad_lines_are_set_aside_with_source_line_and_reason_and_the_rest_is_learned():
    bad = {
        b'{"id": "a", "ts":': "not valid JSON",
        b'{"id": "\xff", "ts": 1}': "not valid JSON",
        b"[1, 2]": "should be a JSON object",
        b'{"ts": 1767225600}': '"id" is missing',
        b'{"id": "a", "ts": "noon"}': '"ts" should be a time',
        b'{"id": "' + b"x" * 5 * MAX_RECORD_BYTES + b'"}': "over the limit",
    }
    shown = write_log("shown.jsonl", [*IMPRESSIONS[:10], b"", *bad, *IMPRESSIONS[10:]])
    clicks = write_log("clicks.jsonl", [b"oops", *CLICKS])
    figures = learn(shown, clicks)
    assert (figures["digest"], figures["rejected"]) == (native_digest(IMPRESSIONS, CLICKS), 7)
    assert learn(shown, clicks)["rejected"] == 7

    click, *others = read_rejects()
    assert (click["source"], click["line"], click["record"]) == (clicks, 1, "oops")
    assert [(r["source"], r["line"]) for r in others] == [(shown, n) for n in range(12, 18)]
    assert all(reason in r["reason"] for r, reason in zip(others, bad.values(), strict=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (orjson.dumps(ROWS[:9], option=orjson.OPT_INDENT_2), "one event on each line"),
        (orjson.dumps(ROWS[:9]), "one event on each line"),
        ('{"y": 1}\n'.encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04", "zip archive"),
        (b"PAR1 and no more", "cut short"),
        (b"", "no impression to learn"),
        (b'{"label": 1}\n' * 30, 'Every record of log.json is rejected.*"y" should be'),
    ],
    ids=["indented", "array", "utf-16", "zip", "cut parquet", "empty", "other label"],
)
def test_a_file_that_is_no_log_is_named_with_the_cause(content, message):
    Path("log.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        learn("log.json", **LABELLED)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("first", [20, 1000])
def test_a_file_replayed_again_renamed_or_grown_is_learned_once(kind, first):
    write, name = WRITERS[kind], f"log.{kind}"
    once = learn(write(name, ROWS[:first]), **LABELLED)
    older = shutil.copy(name, f"older.{kind}")
    assert learn([name, older], **LABELLED)["version"] == once["version"]
    grown = learn(write(name, ROWS), **LABELLED)
    assert (grown["learned"], grown["digest"]) == (len(ROWS), clean_digest(name, **LABELLED))
    assert learn([older, name], **LABELLED)["version"] == grown["version"]


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_rotated_and_compressed_log_is_recognised(kind):
    name = WRITERS[kind](f"log.{kind}", ROWS)
    version = learn(name, **LABELLED)["version"]
    assert learn(compress(name, "log.1.gz"), **LABELLED)["version"] == version


def test_tables_that_share_a_very_wide_header_are_different_files():
    wide = {f"a_column_with_a_long_name_{index}": "" for index in range(300)}
    days = [write_table(f"{day}.csv", [wide | row for row in ROWS[day:300:2]]) for day in (0, 1)]
    assert learn(days, **LABELLED)["learned"] == 300


@pytest.mark.parametrize("count", [20, 1500])
def test_a_table_read_again_with_other_settings_is_not_learned_twice(count):
    name = write_table("log.csv", [{"age": "NA", **row} for row in ROWS[:count]])
    learn(name, **LABELLED)
    with pytest.raises(InputError, match=r"log.csv starts like a file.*\[table\] settings"):
        learn(name, table={"nulls": ["NA"]}, **LABELLED)


def test_of_a_mended_log_with_ids_only_the_mended_event_is_learned():
    clicks = write_log("clicks.jsonl", CLICKS)
    learn(write_log("shown.jsonl", [*IMPRESSIONS[:300], b"oops", *IMPRESSIONS[301:]]), clicks)
    figures = learn(write_log("shown.jsonl", IMPRESSIONS), clicks)
    assert (figures["learned"], figures["positives"]) == (600, len(CLICKS))


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_last_line_cut_short_is_named_and_learned_once_it_is_finished(kind):
    name = WRITERS[kind](f"log.{kind}", ROWS)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[:-5])
    assert [learn(name, **LABELLED)["learned"] for _ in range(2)] == [len(ROWS) - 1] * 2
    [reject] = read_rejects()
    assert reject["row" if kind == "csv" else "line"] == len(ROWS)
    assert "cut short" in reject["reason"]
    Path(name).write_bytes(whole)
    assert learn(name, **LABELLED)["digest"] == clean_digest(name, **LABELLED)


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_whole_last_line_without_a_newline_is_learned_once_as_the_file_grows(kind):
    name = WRITERS[kind](f"log.{kind}", ROWS)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: whole.index(b"\n", 5000)])
    assert learn(name, **LABELLED)["rejected"] == 0
    Path(name).write_bytes(whole)
    assert learn(name, **LABELLED)["digest"] == clean_digest(name, **LABELLED)


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_truncated_gzip_keeps_what_was_whole_and_a_whole_copy_adds_the_rest(kind):
    name = WRITERS[kind](f"log.{kind}", ROWS)
    text = Path(name).read_bytes()
    stored = gzip.compress(text, compresslevel=0)  # so that the cut's place in the text is known
    cut = text.index(b"\n", len(text) // 2) + 3
    Path("cut.gz").write_bytes(stored[: stored.index(text[:100]) + cut])
    whole_rows = text[:cut].count(b"\n") - (kind == "csv")

    figures = learn("cut.gz", **LABELLED)
    [damage] = figures["damaged_files"]
    assert figures["learned"] == whole_rows
    assert damage.startswith("cut.gz is cut short")
    assert f" {whole_rows:,} " in damage
    assert learn(name, **LABELLED)["digest"] == clean_digest(name, **LABELLED)


def test_a_large_truncated_gzip_loses_little_and_a_whole_copy_adds_the_rest():
    rows = [row | {"note": "x" * 1000} for row in ROWS]
    name = write_log("log.jsonl", rows)
    stored = gzip.compress(Path(name).read_bytes(), compresslevel=0)
    Path("cut.gz").write_bytes(stored[: len(stored) // 2])
    figures = learn("cut.gz", **LABELLED)
    assert len(rows) // 2 - 130 <= figures["learned"] < len(rows) // 2 + 1
    assert f" {figures['learned']:,} " in figures["damaged_files"][0]
    assert learn(name, **LABELLED)["digest"] == clean_digest(name, **LABELLED)


def test_a_truncated_click_log_stops_the_replay_before_any_wrong_label():
    expected = native_digest(IMPRESSIONS, CLICKS)
    Path("cut.gz").write_bytes(gzip.compress(Path("native-clicks.jsonl").read_bytes())[:400])
    with pytest.raises(InputError, match=r"cut.gz is cut short.*Nothing was learned"):
        learn("native.jsonl", "cut.gz")
    assert learn("native.jsonl", "native-clicks.jsonl")["digest"] == expected


def test_a_table_with_only_its_header_is_passed_over_until_it_has_rows():
    empty = write_text("today.csv", "user,sku,y\n")
    assert learn([empty, write_table("log.csv", ROWS[:700])], **LABELLED)["learned"] == 700
    assert learn(write_text(empty, table_text(ROWS[700:])), **LABELLED)["learned"] == len(ROWS)
