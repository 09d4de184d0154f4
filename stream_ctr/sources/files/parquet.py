"""Parquet files as JSON lines."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import parquet, types

from stream_ctr.config import TableSettings
from stream_ctr.errors import InputError
from stream_ctr.features import cells
from stream_ctr.features.cells import CELL, JSON, NUMBER, TEXT, Texts
from stream_ctr.features.shapes import Columns
from stream_ctr.features.text import COMMA, MINUS
from stream_ctr.sources.files import tables
from stream_ctr.sources.files.header import missing_column, no_such_column
from stream_ctr.sources.files.lines import Opened, opening_of
from stream_ctr.sources.files.tables import Column

_BATCH_ROWS, _BATCH_BYTES = 8192, 1 << 21
_JSON_BYTES = 1 << 24  # of a batch, in which keys and repeated values are all written out
_OPENING_ROWS = 500
_ROW_NUMBERS = "__index_level_"  # how pandas saves an index with no name
_ZERO = pa.Array.from_buffers(pa.int32(), 1, [None, pa.py_buffer(bytes(4))])[0]


class ParquetFile:
    is_table = True

    def __init__(self, path: Path, table: TableSettings, required: Sequence[str]) -> None:
        self.path, self._table = path, table
        self.warnings: list[str] = []
        try:
            with self._file() as file:
                schema, self._rows = file.schema_arrow, file.metadata.num_rows
                first = next(_batches(file, _OPENING_ROWS), None)
            start = b"" if first is None else bytes(_json_lines(first, TableSettings()))
        except (pa.ArrowException, OSError, UnicodeError) as error:
            reason = " ".join(str(error).split())[:300]
            raise InputError(
                f"{path} is cut short, or is not Parquet that Arrow reads ({reason})."
            ) from None
        lines = start.splitlines(keepends=True)
        self.opening = opening_of(lines)
        self._batch_rows = min(_BATCH_ROWS, 1 + _JSON_BYTES * len(lines) // max(len(start), 1))
        self.columns: Columns = {
            each.name: _holds_objects(each.type)
            for each in schema
            if not each.name.startswith(_ROW_NUMBERS)
        }
        if missing := missing_column(self.columns, required):
            advice = "Name yours under [events] in the config."
            raise no_such_column(path, missing, schema.names, advice)

    @contextmanager
    def _file(self) -> Iterator[Any]:
        # By default, each row group is read whole and kept.
        with pa.OSFile(bytes(self.path)) as stored:
            yield parquet.ParquetFile(stored, pre_buffer=False, buffer_size=1 << 16)

    @contextmanager
    def open(self) -> Iterator[Opened]:
        rows, size = 0, self.path.stat().st_size

        def batches() -> Iterator[Any]:
            nonlocal rows
            for batch in _batches(file, self._batch_rows):
                rows += len(batch)
                yield batch

        converted = tables.Converted(lambda batch: [_json_lines(batch, self._table)], batches())
        with self._file() as file, closing(converted):
            yield converted, lambda: size * rows // max(self._rows, 1)

    def explain(self, record: bytes) -> str | None:
        return None


def _batches(file: Any, most_rows: int) -> Iterator[Any]:
    """Fewer rows if they are long."""
    group = file.metadata.row_group(0) if file.num_row_groups else None
    if group and group.total_byte_size > 0:
        most_rows = min(most_rows, 64 + _BATCH_BYTES * group.num_rows // group.total_byte_size)
    yield from file.iter_batches(most_rows, use_threads=False)


def _holds_objects(kind: Any) -> bool:
    return bool(types.is_struct(kind) or types.is_map(kind) or isinstance(kind, pa.JsonType))


def _json_lines(batch: Any, table: TableSettings) -> Any:
    lists, columns = {name.casefold() for name in table.lists}, []
    for name, column in zip(batch.schema.names, map(_as_text, batch.columns), strict=True):
        is_list = name.casefold() in lists and column.mode == TEXT
        if not name.startswith(_ROW_NUMBERS):
            columns.append((name, tables.split_lists(column.cells, table) if is_list else column))
    return tables.json_lines(columns)


def _as_text(array: Any) -> Column:
    kind = array.type
    if kind == pa.string():
        return Column(array, TEXT)
    if types.is_integer(kind) or types.is_floating(kind):
        return _numbers(array.cast(pa.float32()) if types.is_float16(kind) else array)
    if types.is_dictionary(kind):
        return _as_text(array.dictionary_decode())
    if isinstance(kind, pa.JsonType):
        return tables.parse_json(array.storage)
    if isinstance(kind, pa.UuidType):
        return _uuids(array.storage)
    if isinstance(kind, pa.BaseExtensionType):
        return _as_text(array.storage)
    if types.is_nested(kind):
        return Column(tables.strings(_nested(array)), JSON)
    if types.is_timestamp(kind):
        return _times(array)
    try:
        return Column(array.cast(pa.string()), CELL if types.is_decimal(kind) else TEXT)
    except pa.ArrowInvalid:  # older writers save text as bytes, and newer ones binary ids
        escaped = tables.rewrite(array, lambda id: id.decode(errors="backslashreplace").encode())
        return Column(escaped, TEXT)


def _numbers(array: Any) -> Column:
    """orjson is three times as quick as Arrow's cast, and spells them as a scorer does."""
    values = _stored(array, array.type.to_pandas_dtype())
    text = np.frombuffer(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)[1:]
    offsets = np.concatenate([[0], np.flatnonzero(text == COMMA) + 1, [len(text)]], dtype=np.int32)
    return Column(tables.strings(Texts(text, offsets), nulls_of=array), NUMBER)


def _uuids(array: Any) -> Column:
    digits = np.frombuffer(_stored(array, "V16").tobytes().hex().encode(), np.uint8)
    text = np.insert(digits.reshape(-1, 32), [8, 12, 16, 20], MINUS, axis=1)
    offsets = np.arange(len(text) + 1, dtype=np.int32) * text.shape[1]
    return Column(tables.strings(Texts(text.ravel(), offsets), nulls_of=array), TEXT)


def _stored(array: Any, kind: Any) -> Any:
    """Its values, after any that come before them in the buffer."""
    return np.frombuffer(array.buffers()[1], kind, array.offset + len(array))


def _times(array: Any) -> Column:
    """The zone is put on as text, as Arrow takes over a microsecond to look it up."""
    from pyarrow import compute

    text = array.view(pa.timestamp(array.type.unit)).cast(pa.string())
    no_fraction = "." + "0" * {"ms": 3, "us": 6, "ns": 9}.get(array.type.unit, 1)
    text = compute.replace_substring(text, no_fraction, "")
    if array.type.tz:
        text = compute.binary_replace_slice(text, start=99, stop=99, replacement="Z")
    return Column(text, TEXT)


def _nested(array: Any) -> Texts:
    if types.is_struct(array.type):
        texts, modes = zip(*map(_as_text, array.flatten()), strict=True)
        return tables.to_json(cells.objects(array.type.names, modes), texts)
    if is_map := types.is_map(array.type):
        entry = pa.struct([array.type.key_field, array.type.item_field])
        array = array.cast(pa.list_(entry))  # a view would lose the length of a column of nulls
    lengths = array.value_lengths().cast(pa.int32()).fill_null(_ZERO)
    bounds = np.concatenate([[0], np.from_dlpack(lengths).cumsum()], dtype=np.int32)
    values = array.flatten() if bounds[-1] else array.values[:0]  # flatten fails on no UUIDs
    if not is_map:
        elements = _as_text(values)
        return tables.to_json(cells.lists(elements.mode), [elements.cells], bounds)
    keys, values = values.flatten()
    names = keys.cast(pa.string()) if types.is_primitive(keys.type) else _as_text(keys).cells
    members = _as_text(values)
    return tables.to_json(cells.maps(members.mode), [names, members.cells], bounds)
