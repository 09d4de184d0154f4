"""Feeds a text file's lines to DuckDB through a pipe."""

import io
import os
import threading
from contextlib import suppress
from itertools import islice

UNDECODED = "\x01undecoded"  # an extra cell that marks a row with bytes outside its encoding
_BATCH_LINES = 2048


class Pump:
    """Writes a file's rows into a pipe, as UTF-8, on a thread of its own."""

    def __init__(self, text: io.TextIOWrapper, skip: int, delimiter: str) -> None:
        self.output, self._input = os.pipe()
        self.damage: Exception | None = None
        self.is_terminated = True
        self._is_closed = False
        self._lines, self._delimiter = islice(text, skip, None), delimiter
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        while os.read(self.output, 1 << 16):  # lets a blocked write finish
            pass
        self._thread.join()
        os.close(self.output)

    def _run(self) -> None:
        with suppress(OSError), os.fdopen(self._input, "wb") as pipe:
            while not (self._is_closed or self.damage):
                lines: list[str] = []
                try:
                    lines.extend(islice(self._lines, _BATCH_LINES))
                except Exception as error:  # each decompressor has its own kinds
                    self.damage = error
                if not lines:
                    return
                self.is_terminated = lines[-1].endswith("\n")
                try:
                    pipe.write("".join(lines).encode())
                except UnicodeEncodeError:
                    pipe.write(b"".join(map(self._encode_or_mark, lines)))

    def _encode_or_mark(self, line: str) -> bytes:
        try:
            return line.encode()
        except UnicodeEncodeError:
            return f"{line.rstrip()}{self._delimiter}{UNDECODED}\n".encode(errors="replace")
