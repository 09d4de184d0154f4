"""One set of events gives one model, in every format and however a table is written."""

import math
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import orjson
import pyarrow as pa
import pyarrow.parquet
import pytest

from stream_ctr import Scorer
from stream_ctr.config import TableSettings
from stream_ctr.errors import ConfigError, InputError
from stream_ctr.sources.files import blocks, parquet
from stream_ctr.sources.files.formats import open_log
from stream_ctr.sources.files.lines import Mark, read_chunks
from tests.events import START_MS, click, impression, write_log
from tests.logs import (
    clean_digest,
    labelled_rows,
    learn,
    learn_afresh,
    native_digest,
    read_rejects,
    table_text,
    write_parquet,
    write_table,
    write_text,
)

CONTEXT = {
    "user": ("VARCHAR", ["007", "7", "0", "12345678901234567890", "12345678901234567891"]),
    "device": ("UBIGINT", [12345678901234567890, 12345678901234567891, None]),
    "query": (
        "VARCHAR",
        ["Zoë 東京 🙂", 'a "b", c', "two\nlines", "a\tb\\c", None, "68e10", "x;y"],
    ),
    "member": ("BOOLEAN", [True, False, None, True]),
}
ITEM = {
    "price": ("DOUBLE", [19.9, 1e-05, -0.5, 3.0, None, 2.5e22, 1234.5]),
    "views": ("INTEGER", [0, 3, 4500, -12, None]),
    "tags": ("VARCHAR[]", [["red", "on sale"], [], None, ["007", "é"]]),
}
TYPES = {"id": "VARCHAR", "ts": "BIGINT", "position": "INTEGER", "y": "BOOLEAN"}
FLAT_TYPES = TYPES | {name: kind for name, (kind, _) in (CONTEXT | ITEM).items()}


def _values(side, index):
    return {name: values[index % len(values)] for name, (_, values) in side.items()}


def _struct(side):
    return f"STRUCT({', '.join(f'{name} {kind}' for name, (kind, _) in side.items())})"


NESTED = [
    impression(
        f"00{n}",
        START_MS + n,
        context=_values(CONTEXT, n),
        item=_values(ITEM, n),
        position=n % 3 + 1,
        y=n % 11 < 3,
    )
    for n in range(150)
]
CLICKS = [click(event["id"], event["ts"] + 5) for event in NESTED if event["y"]]
FLAT = [
    {name: event[name] for name in TYPES} | event["context"] | event["item"] for event in NESTED
]


def as_cells(rows):
    def cell(value):
        return orjson.dumps(value).decode() if isinstance(value, list | dict) else value

    return [{name: cell(value) for name, value in row.items()} for row in rows]


def write_as(kind, name, rows, types):
    path = f"{name}.{kind}"
    if kind == "parquet":
        return write_parquet(path, rows, types)
    if kind == "jsonl":
        return write_log(path, rows)
    return write_table(path, as_cells(rows), delimiter="," if kind == "csv" else "\t")


@pytest.mark.parametrize("labelled", [True, False], ids=["labelled", "joined"])
@pytest.mark.parametrize("flat", [True, False], ids=["flat", "nested"])
@pytest.mark.parametrize("kind", ["jsonl", "csv", "tsv", "parquet"])
def test_every_format_gives_the_native_digest_and_fields(kind, flat, labelled):
    types = FLAT_TYPES if flat else TYPES | {"context": _struct(CONTEXT), "item": _struct(ITEM)}
    shown = write_as(kind, "shown", FLAT if flat else NESTED, types)
    clicks = write_as(kind, "clicks", CLICKS, {"impression_id": "VARCHAR", "ts": "BIGINT"})
    events = {"label": "y"} if labelled else {"ignore": ["y"]}
    settings = {"events": events | {"item": [*ITEM]}, "table": {"lists": ["tags"]}}
    figures = learn(shown, () if labelled else clicks, **settings if flat else {"events": events})
    assert (figures["digest"], figures["rejected"]) == (native_digest(NESTED, CLICKS), 0)

    learn("native.jsonl", "native-clicks.jsonl", store="native.db")
    context, items = NESTED[0]["context"], [event["item"] for event in NESTED[:8]]
    with Scorer.open("stream-ctr.db", strict=True) as scorer, Scorer.open("native.db") as native:
        assert scorer.score(context, items).tolist() == native.score(context, items).tolist()


def test_columns_named_with_their_side_keep_it():
    rows = [
        {name: event[name] for name in TYPES}
        | {f"{side}.{k}": v for side in ("context", "item") for k, v in event[side].items()}
        for event in NESTED
    ]
    settings = {"events": {"label": "y"}, "table": {"lists": ["item.tags"]}}
    found = clean_digest(write_table("log.csv", as_cells(rows)), **settings)
    assert found == native_digest(NESTED, CLICKS)


def test_parquets_own_types_read_as_their_json_would():
    select = """* REPLACE (id::BLOB AS id, to_timestamp(ts / 1000) AS ts, position::DOUBLE AS position,
        encode(query) AS query, coalesce(views::FLOAT, 'nan') AS views,
        device::DECIMAL(22, 2) AS device, to_json(tags) AS tags)"""
    shown = write_parquet("shown.parquet", FLAT, FLAT_TYPES, select)
    events = {"item": [*ITEM], "ignore": ["y"]}
    expected = native_digest(NESTED, CLICKS)
    assert clean_digest(shown, "native-clicks.jsonl", events=events) == expected


def read_rows(path, **table):
    file = open_log(Path(path), TableSettings(**table), (), clicks=False)
    records = (chunk.raw for chunk in read_chunks(file, Mark(0)))
    lines = [raw.record(at) for raw in records for at in range(len(raw.starts) - 1)]
    return [orjson.loads(line) if line.strip() else {} for line in lines]


LONG = "東京 \x01" * 20 + '"'
NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
MEMBERS = pa.struct([("n", pa.int8()), ("l", pa.list_(pa.float64()))])
# A type, its values, and what they are in JSON. None stands for a key that is left out.
ARROW_TYPES = [
    (pa.large_string(), [LONG, "", "null"], [LONG, None, "null"]),
    (pa.dictionary(pa.int8(), pa.string()), ["a", "b", "a"], ["a", "b", "a"]),
    (pa.binary(), [b"a", b"\xff"], ["a", "\\xff"]),
    (pa.uuid(), [UUID(int=7).bytes], [str(UUID(int=7))]),
    (pa.json_(), ['{"a":\n1}', '1,"y":1'], [{"a": 1}, '1,"y":1']),
    (pa.null(), [None], [None]),
    (pa.uint64(), [2**64 - 1, 0], [2**64 - 1, 0]),
    (pa.float64(), [1735689600000.0, 1e-7, 10.05, -math.inf], [1735689600000, 1e-7, 10.05, None]),
    (pa.float32(), [19.9, math.nan], [19.9, None]),
    (pa.float16(), [1.5], [1.5]),
    (pa.decimal128(12, 8), [Decimal("-1.5"), Decimal("1e-8")], ["-1.50000000", 1e-8]),
    (pa.date32(), [NOON.date()], ["2026-01-31"]),
    (pa.timestamp("ms"), [NOON], ["2026-01-31 12:00:00"]),
    (
        pa.timestamp("ns", "Asia/Tokyo"),
        [NOON, NOON.replace(microsecond=5)],
        ["2026-01-31 12:00:00Z", "2026-01-31 12:00:00.000005000Z"],
    ),
    (pa.list_(pa.string()), [['"a"', None], []], [['"a"', ""], []]),
    (pa.large_list(pa.list_(pa.bool_())), [[[True], []]], [[["true"], []]]),
    (pa.list_view(pa.int8()), [[1, 2], [3]], [[1, 2], [3]]),
    (pa.list_(pa.float32(), 2), [[0.5, math.nan]], [[0.5, ""]]),
    (MEMBERS, [{"n": 1, "l": [2.5]}, {"l": [1.0]}], [{"n": 1, "l": [2.5]}, {"l": [1]}]),
    (pa.list_(MEMBERS), [[{"n": 1, "l": []}] * 2], [[{"n": 1, "l": []}] * 2]),
    (pa.map_(pa.string(), pa.int32()), [{"a": 1, "": None}, {}], [{"a": 1, "": ""}, {}]),
    (pa.map_(pa.int64(), pa.string()), [{7: "a"}], [{"7": "a"}]),
    (
        pa.map_(pa.string(), pa.struct([("none", pa.null()), ("n", pa.int8())])),
        [{"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 3}}],
        [{"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 3}}],
    ),
]


@pytest.mark.parametrize(
    ("kind", "values", "expected"), ARROW_TYPES, ids=[str(case[0]) for case in ARROW_TYPES]
)
def test_each_of_arrows_types_has_one_form_in_json(kind, values, expected, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 7)
    table = pa.table({"a": pa.array([*values, None] * 9, kind)})
    pyarrow.parquet.write_table(table, "log.parquet", row_group_size=10)
    found = [row.get("a") for row in read_rows("log.parquet")]
    nulls = slice(len(values), None, len(values) + 1)
    assert all(null in (None, [], {}, {"l": []}) for null in found[nulls])
    del found[nulls]
    assert repr(found) == repr(expected * 9)


def test_ids_may_be_decimals_with_a_scale():
    rows = [{"id": n, **row} for n, row in enumerate(labelled_rows(50), 1)]
    types = {"id": "DECIMAL(38, 10)", "sku": "VARCHAR", "y": "INT"}
    assert clean_digest(write_parquet("log.parquet", rows, types), events={"label": "y"})


def test_a_batch_is_sized_by_its_json_which_can_be_far_larger_than_what_is_stored(monkeypatch):
    monkeypatch.setattr(parquet, "_JSON_BYTES", 100_000)
    pyarrow.parquet.write_table(pa.table({"a": ["x" * 1000] * 1000}), "log.parquet")
    with open_log(Path("log.parquet"), TableSettings(), (), clicks=False).open() as (stream, _):
        assert 90_000 < stream.readinto1(memoryview(bytearray(1 << 20))) < 110_000


ROWS = [
    {"note": ["a, b", "Köln", "", 'a 5" c'][n % 4], "price": [19.9, 1234.5, 2][n % 3], **row}
    for n, row in enumerate(labelled_rows(120))
]
EVENTS = {"label": "y", "item": ["sku", "price"]}
TEXT = table_text(ROWS)
SEMICOLONS = table_text(ROWS, delimiter=";")


def clean():
    return clean_digest(write_log("clean.jsonl", ROWS), events=EVENTS)


def replaced(column, change):
    return [row | {column: change(row[column])} for row in ROWS]


COMMAS = replaced("price", lambda price: str(price).replace(".", ","))
WRITINGS = {
    "decimal commas": (table_text(COMMAS, delimiter=";"), {}),
    "grouped digits": (SEMICOLONS.replace("1234.5", "1.234,50"), {}),
    "bom": ("\ufeff" + TEXT, {}),
    "crlf": (TEXT.replace("\n", "\r\n"), {}),
    "cr": (TEXT.replace("\n", "\r"), {}),
    "blank rows": (TEXT.replace("1\n", "1\n\n,,,,\n  \n"), {}),
    "title": ('Clicks, "January"\n\n' + TEXT, {}),
    "upper case": (TEXT.replace("note,price,user,sku,y", "Note,PRICE,User,SKU,Y"), {}),
    "all quoted": (table_text(ROWS, quoting=1), {}),
    "pipes": (table_text(ROWS, delimiter="|"), {}),
    "padded": (table_text(ROWS, delimiter="|", quoting=3, quotechar=None).replace("|", " | "), {}),
    "trailing delimiter": (TEXT.replace("\n", ",\n"), {}),
    "unnamed index": (table_text([{"": n, **row} for n, row in enumerate(ROWS)]), {}),
    "stray quotes": (table_text(ROWS, delimiter="\t", quoting=3, quotechar=None), {}),
    "hive nulls": (table_text(replaced("note", lambda note: note or "\\N")), {}),
    "nulls": (table_text(replaced("note", lambda note: note or "NA")), {"nulls": ["NA"]}),
    "columns": (table_text(ROWS, header=False), {"columns": [*ROWS[0]]}),
    "delimiter": (table_text(ROWS, delimiter="\x01"), {"delimiter": "\x01"}),
    "thorn": (table_text(ROWS, delimiter="þ", quoting=2), {"delimiter": "þ"}),
    "space before quotes": (table_text(ROWS, delimiter="|", quoting=1).replace("|", "| "), {}),
    "space after quotes": (TEXT.replace('b",', 'b" ,'), {}),
    "rows end in a delimiter": (TEXT.replace("1\n", "1,\n").replace("0\n", '0,"",\n'), {}),
    "quote": (table_text(ROWS, quotechar="'"), {"quote": "'"}),
    "escape": (table_text(ROWS, quoting=1, doublequote=False, escapechar="\\"), {"escape": "\\"}),
    "decimal": (table_text(COMMAS), {"decimal": ","}),
    "cp1252": (TEXT, {"encoding": "cp1252"}),
    "utf-16": (TEXT, {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("name", WRITINGS)
def test_other_ways_to_write_a_table_give_the_clean_digest(name):
    text, table = WRITINGS[name]
    log = write_text("log.csv", text, table.get("encoding", "utf-8"))
    assert clean_digest(log, events=EVENTS, table=table) == clean()


@pytest.mark.parametrize(
    ("no", "yes"),
    [("0", "1"), ("-1", "1"), ("0.0", "1.0"), ("false", "true"), ("False", "TRUE"), ("No", "yes")],
)
def test_every_spelling_of_a_label_gives_one_digest(no, yes):
    log = write_table("log.csv", replaced("y", lambda label: yes if label else no))
    assert clean_digest(log, events=EVENTS) == clean()


def test_without_a_quote_setting_quotes_are_text():
    rows = replaced("note", lambda note: '"')
    log = write_table("log.tsv", rows, delimiter="\t", quoting=3, quotechar=None)
    expected = clean_digest(write_log("log.jsonl", rows), events=EVENTS)
    assert clean_digest(log, events=EVENTS, table={"quote": ""}) == expected
    assert "table.quote" in "".join(learn(log, events=EVENTS)["warnings"])


@pytest.mark.parametrize(
    ("cell", "separator"), [("red,7", ","), ("red | 7", "|"), ("['red', '7']", ",")]
)
def test_a_list_in_a_cell_is_pointed_out_and_read_with_a_setting(cell, separator):
    log = write_table("log.csv", replaced("note", lambda note: note and cell))
    listed = write_log("log.jsonl", replaced("note", lambda note: note and ["red", 7]))
    table = {"lists": "note", "list_separator": separator}
    assert clean_digest(log, events=EVENTS, table=table) == clean_digest(listed, events=EVENTS)
    assert "table.lists" in "".join(learn(log, events=EVENTS)["warnings"])


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        ("NA", "table.nulls"),
        ("#DIV/0!", "table.nulls"),
        ("\uff11\uff19", "plain number"),
        ("19,9", "table.decimal"),
        ("$19.90", "plain number"),
        (" 19.9", "plain number"),
    ],
)
def test_a_likely_misreading_of_numbers_is_pointed_out(cell, advice):
    log = write_table("log.csv", replaced("price", lambda price: cell if price == 19.9 else price))
    [warning] = [found for found in learn(log, events=EVENTS)["warnings"] if "'price'" in found]
    assert all(part in warning for part in (cell, advice))


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"a,1,u1", "fewer cells"),
        (b'"a\nb",1,u1', "fewer cells"),
        (b"a,1,u1,a,1,9,9,9,9", "more cells"),
        (b"a,1,u1,a,2", '"y" should be'),
        (b"a,1,u1,a,", '"y" should be'),
        (b"K\xf6ln,1,u1,a,1", "table.encoding"),
        (b'"a,1,u1,a,1', "quote is not closed"),
        (b'a,1,u1,a,"1', "quote is not closed"),
        (b"x" * 5_000_000 + b",1,u1,a,1", "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_is_set_aside_alone(row, reason):
    lines = TEXT.encode().splitlines()
    figures = learn(write_log("log.csv", [*lines[:8], row, *lines[8:]]), events=EVENTS)
    [reject] = read_rejects()
    assert (figures["digest"], reject["source"], reject["row"]) == (clean(), "log.csv", 8)
    assert reason in reject["reason"]


def test_an_open_quote_is_seen_in_a_row_that_starts_with_an_unnamed_column():
    text = table_text([{"": n, **row} for n, row in enumerate(ROWS)]) + '120,"a,1,u1,a,1\n'
    assert learn(write_text("log.csv", text), events=EVENTS)["digest"] == clean()


def test_a_stray_byte_order_mark_is_text_at_the_start_of_a_block_too():
    assert read_rows(write_text("log.csv", "a\n\ufeff")) == [{"a": "\ufeff"}]


def test_a_backslash_escapes_only_inside_quotes():
    log = write_text("log.csv", "a,b,c,y\n" + 'C:\\dir,\\N,"\\\\ \\" \\d",1\n')
    assert read_rows(log, escape="\\") == [{"a": "C:\\dir", "c": '\\ " \\d', "y": "1"}]


def test_cells_with_newlines_survive_the_cuts_between_blocks(monkeypatch):
    rows = [{"note": "a\n" * (n % 50) + '"', **row} for n, row in enumerate(labelled_rows(200))]
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 100)
    found = clean_digest(write_table("log.csv", rows), events={"label": "y"})
    assert found == clean_digest(write_log("log.jsonl", rows), events={"label": "y"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table_text(ROWS, header=False).encode(), "table.columns"),
        (b"Title\n" + TEXT.replace(",y", ",yy").encode(), "no column 'y'. Did you mean 'yy'"),
        (TEXT.replace("note", "USER").encode(), "two columns named 'user'"),
        (TEXT.encode("cp1252"), "table.encoding"),
        (TEXT.encode("utf-16"), "table.encoding"),
    ],
    ids=["no header", "other name", "repeated name", "cp1252", "utf-16"],
)
def test_a_table_that_cannot_be_read_names_the_cause(content, message):
    Path("log.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        learn("log.csv", events=EVENTS)


def test_a_misspelt_column_is_named():
    events = {"label": "y", "item": ["sku", "prise"]}
    with pytest.raises(ConfigError, match=r"'prise'. Did you mean 'price'"):
        learn(write_text("log.csv", TEXT), events=events)
    [warning] = learn(write_log("log.jsonl", ROWS), events=events)["warnings"]
    assert "'prise'. Did you mean 'price'" in warning


def test_headerless_impressions_and_clicks_each_have_their_columns():
    shown = write_table("shown.csv", as_cells(FLAT), header=False)
    clicks = write_table("clicks.csv", CLICKS, header=False)
    table = {"columns": [*FLAT[0]], "click_columns": [*CLICKS[0]], "lists": ["tags"]}
    found = clean_digest(shown, clicks, events={"item": [*ITEM], "ignore": "y"}, table=table)
    assert found == native_digest(NESTED, CLICKS)


def test_in_labelled_rows_an_id_named_as_the_items_is_a_feature_and_no_key():
    log = write_table("log.csv", [{"id": row["sku"], "y": row["y"]} for row in ROWS])
    figures = learn_afresh(log, events={"label": "y", "item": ["id"]})
    assert (figures["learned"], figures["fields"]) == (len(ROWS), ["item.id"])


def test_the_unnamed_index_that_pandas_saves_is_no_feature():
    import pandas

    frame = pandas.DataFrame({"user": [f"u{n % 7}" for n in range(90)], "click": [0, 0, 1] * 30})
    frame.to_parquet("plain.parquet")
    frame.set_axis([n * n for n in range(90)]).to_parquet("indexed.parquet")
    settings = {"events": {"label": "click"}}
    assert clean_digest("indexed.parquet", **settings) == clean_digest("plain.parquet", **settings)
