"""Writes logs in each format, and runs `replay` and `check` on them in this process."""

import contextlib
import csv
import io
import itertools
import logging
import signal
from pathlib import Path
from unittest import mock

import duckdb
import orjson

from stream_ctr.backfill.replay import replay
from stream_ctr.cli.app import app
from stream_ctr.config import Config
from tests.events import assert_all_accounted_for, traffic, write_log

SMALL = {"features": {"bits": 14}}
_names = itertools.count()


def learn(logs, clicks=(), *, store="stream-ctr.db", options=None, **settings):
    config = Config.model_validate({"store": store, **SMALL, **settings})
    listed = [[paths] if isinstance(paths, str) else paths for paths in (logs, clicks)]
    figures = replay(config, *listed, **options or {})
    assert_all_accounted_for(figures)
    return figures


def learn_afresh(logs, clicks=(), **settings):
    return learn(logs, clicks, store=f"fresh-{next(_names)}.db", **settings)


def clean_digest(logs, clicks=(), **settings):
    """Of a new model, which must have learned every event."""
    figures = learn_afresh(logs, clicks, **settings)
    assert figures["learned"] == figures["impressions"] > figures["positives"] > 0
    assert figures["rejected"] == 0
    return figures["digest"]


def native_digest(impressions, clicks, **settings):
    logs = write_log("native.jsonl", impressions), write_log("native-clicks.jsonl", clicks)
    return clean_digest(*logs, **settings)


def labelled_rows(count, **options):
    impressions, clicks = traffic(count, **options)
    clicked = {click["impression_id"] for click in clicks}
    return [
        {"user": row["context"]["user"], "sku": row["item"]["id"], "y": int(row["id"] in clicked)}
        for row in impressions
    ]


def table_text(rows, *, header=True, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n", **dialect})
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def write_text(path, text, encoding="utf-8"):
    Path(path).write_bytes(text.encode(encoding))
    return str(path)


def write_table(path, rows, **dialect):
    return write_text(path, table_text(rows, **dialect))


def write_parquet(path, rows, types, select="*"):
    source = write_log("for-parquet.tmp", rows)
    with duckdb.connect() as connection:
        query = f"SELECT {select} FROM read_json('{source}', format = 'nd', columns = {types!r})"
        connection.execute(f"COPY ({query}) TO '{path}' (FORMAT parquet)")
    return str(path)


def read_rejects(path="stream-ctr.rejects.jsonl"):
    return [orjson.loads(line) for line in Path(path).read_bytes().splitlines()]


def cli(*arguments):
    """Returns what the command printed. Errors that it would print are raised."""
    with (
        mock.patch.object(signal, "signal"),
        mock.patch.object(logging, "basicConfig"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        app(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


def cli_json(*arguments):
    return orjson.loads(cli(*arguments, "--json"))
