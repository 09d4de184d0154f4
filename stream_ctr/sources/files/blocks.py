"""Cuts a delimited file's text into blocks of whole rows, for Arrow to parse one at a time.

Given the file itself, Arrow would let a quote that never closes swallow the rows after it, and
would lose the rows before any damage.
"""

import re
from collections.abc import Iterator
from itertools import islice

from stream_ctr.features.problems import MAX_RECORD_BYTES

BLOCK_SIZE = 1 << 21
# Unicode noncharacters, left in a row's text so that the row is set aside in its turn.
BAD_QUOTE, BAD_BYTES = "\ufdd0", "\ufdd1"
_UNDECODED = re.compile("[\ud800-\udfff]+")


def read_blocks(lines: Iterator[str], delimiter: str, quote: str, escape: str) -> Iterator[bytes]:
    """In UTF-8. Damage to the file is raised after the rows before it."""
    sound_rows, rest = _sound_rows(delimiter, quote, escape), ""
    while True:
        text, damage = _take(lines)
        is_last = damage is not None or len(text) < BLOCK_SIZE
        text, rest = rest + text, ""
        if quote and quote in text:
            text, rest = _whole_rows(text, sound_rows, quote, is_last)
        try:
            block = text.encode()
        except UnicodeEncodeError:
            block = _UNDECODED.sub(BAD_BYTES, text).encode()
        if block:
            yield block
        if damage:
            raise damage
        if is_last:
            return


def _take(lines: Iterator[str]) -> tuple[str, Exception | None]:
    parts: list[str] = []
    size = 0
    while size < BLOCK_SIZE:
        taken: list[str] = []
        try:
            taken.extend(islice(lines, 256))
        except Exception as error:  # each decompressor has its own kinds
            return "".join(parts + taken), error
        if not taken:
            break
        parts.append("".join(taken))
        size += len(parts[-1])
    return "".join(parts), None


def _sound_rows(delimiter: str, quote: str, escape: str) -> re.Pattern[str]:
    """Matches rows for as long as each quoted cell closes where it ends."""
    d, q, e = map(re.escape, (delimiter, quote or '"', escape or '"'))
    plain = f"[^{q}]*+" if e == q else f"[^{q}{e}]*+"
    escaped = q + q if e == q else f"{e}."
    quoted = rf"{q}{plain}(?:{escaped}{plain})*+{q}(?![^{d}\n ])"
    stray = rf"(?<=[^{d}\n]){q}"  # as in 27" screen
    return re.compile(rf"(?:[^{q}\n]*+(?:(?:{stray}|{quoted})[^{q}\n]*+)*+(?:\n|\Z))*+", re.DOTALL)


def _whole_rows(
    text: str, sound_rows: re.Pattern[str], quote: str, is_last: bool
) -> tuple[str, str]:
    """The rows, and the rest of the text from one whose quote may yet close.

    A quote that never does costs only its own line, where a parser would swallow the next too.
    """
    parts, at = [], 0
    while at < len(text):
        end = match.end() if (match := sound_rows.match(text, at)) else at
        parts.append(text[at:end])
        if end == len(text) or (not is_last and len(text) - end <= MAX_RECORD_BYTES):
            return "".join(parts), text[end:]
        at = text.find("\n", end) + 1 or len(text)
        parts.append(BAD_QUOTE + text[end:at].replace(quote, ""))
    return "".join(parts), ""
