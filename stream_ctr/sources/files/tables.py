"""Arrow's columns of text as JSON, for CSV and Parquet alike."""

import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from stream_ctr.compiled.machine import Bytes
from stream_ctr.config import TableSettings
from stream_ctr.features.cells import JSON, Layout, Texts, objects, write_values
from stream_ctr.features.hashing import PADDING

_THREADS = min(os.cpu_count() or 1, 4)  # converting is about half of a table's work
# How one starts. To fail to parse another kind of list takes longer than to split it.
_JSON_LIST = re.compile(rb'\[\s*(["\d\[\]{-]|true|false|null)')


class Column(NamedTuple):
    cells: Any  # an Arrow array of strings
    mode: int


def strings(texts: Texts, nulls_of: Any = None) -> Any:
    """`pa.array` would copy them, and import pandas wherever that is installed."""
    is_set, start, size = None, 0, len(texts.offsets) - 1
    if nulls_of is not None:
        is_set, start, size = nulls_of.buffers()[0], nulls_of.offset, len(nulls_of)
    buffers = [is_set, pa.py_buffer(texts.offsets), pa.py_buffer(texts.data)]
    return pa.Array.from_buffers(pa.string(), size, buffers, offset=start)


def to_json(
    layout: Layout, columns: Sequence[Any], bounds: NDArray[np.int32] | None = None
) -> Texts:
    """A value for each row, or for the rows between each two `bounds`."""
    cells = pa.concat_arrays([*columns, strings(Texts.of([bytes(PADDING)]))])
    is_set, offsets, data = cells.buffers()
    if bounds is None:
        bounds = np.arange(len(columns[0]) + 1, dtype=np.int32)
    return write_values(
        layout,
        Texts(np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int32)),
        np.frombuffer(is_set or bytearray(b"\xff" * (len(cells) // 8 + 1)), np.uint8),
        bounds,
    )


def json_lines(columns: Sequence[tuple[str, Column]], nulls: Sequence[str] = ()) -> Bytes:
    """Empty cells are left out, so a row of them becomes a blank line."""
    names, modes = [name for name, _ in columns], [column.mode for _, column in columns]
    layout = objects(names, modes, nulls, as_lines=True)
    data, offsets = to_json(layout, [column.cells for _, column in columns])
    return data[: offsets[-1]]


def rewrite(cells: Any, change: Callable[[bytes], bytes]) -> Any:
    """In Python, so only once for each different cell."""
    coded = cells.cast(pa.binary()).dictionary_encode()
    return strings(Texts.of(map(change, coded.dictionary.to_pylist()))).take(coded.indices)


def parse_json(cells: Any, nulls: Sequence[str] = ()) -> Column:
    """What is not JSON is text."""
    empty = {b"", *map(str.encode, nulls)}

    def parse(cell: bytes) -> bytes:
        return b"" if cell in empty else _one_line(cell) or _quoted(cell)

    return Column(rewrite(cells, parse), JSON)


def split_lists(cells: Any, table: TableSettings) -> Column:
    """Cells such as `red,sale`, `["red", "sale"]` or `['red', 'sale']`."""
    empty = {b"", *map(str.encode, table.nulls)}

    def split(cell: bytes) -> bytes:
        if cell in empty:
            return b""
        separator, padding = table.list_separator, " "
        if cell.startswith(b"[") and cell.endswith(b"]"):
            if _JSON_LIST.match(cell) and (valid := _one_line(cell)):
                return valid
            separator, padding = ",", " []'\""
        parts = cell.decode(errors="replace").split(separator)
        return orjson.dumps([part.strip(padding) for part in parts])

    return Column(rewrite(cells, split), JSON)


def _one_line(cell: bytes) -> bytes | None:
    """The cell itself if it is JSON, as writing it anew would round long numbers."""
    try:
        orjson.loads(cell)
    except ValueError:
        return None
    return cell.replace(b"\n", b" ")


def _quoted(cell: bytes) -> bytes:
    return orjson.dumps(cell.decode(errors="replace"))


class Converted:
    """A table's parts as a stream of bytes. Threads convert a few ahead of its reader."""

    def __init__(self, convert: Callable[[Any], list[Any]], parts: Iterator[Any]) -> None:
        self._blocks, self._block = _convert_ahead(convert, parts), memoryview(b"")

    def readinto1(self, buffer: memoryview) -> int:
        while not self._block:
            if (block := next(self._blocks, None)) is None:
                return 0
            self._block = memoryview(block)
        count = min(len(buffer), len(self._block))
        buffer[:count], self._block = self._block[:count], self._block[count:]
        return count

    def close(self) -> None:
        self._blocks.close()


def _convert_ahead(convert: Callable[[Any], list[Any]], parts: Iterator[Any]) -> Generator[Any]:
    """In order, so damage to the file is raised after all that came before it."""
    pending: deque[Future[list[Any]]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        while True:
            try:
                pending.append(pool.submit(convert, next(parts)))
            except Exception as end:
                for converted in pending:
                    yield from converted.result()
                if isinstance(end, StopIteration):
                    return
                raise
            if len(pending) > _THREADS:
                yield from pending.popleft().result()
