"""Spots, from its first cells, a column of text that is probably being misread."""

import re

from stream_ctr.sources.files.header import Header

DECIMAL_COMMA = r"-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]\d+)?"
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]\d+)?", re.ASCII)
# With a spreadsheet's errors, such as #DIV/0!
_OTHER_NULL = re.compile(r"(?i)#?n/?a|<na>|none|nil|null|\(null\)|--?|\?|-?inf(inity)?|#[\w/]+[!?]")
# With a sign, spaces, grouped digits, a currency or no leading zero.
_DRESSED_NUMBER = re.compile(
    r"(?=.*\d)[-+\u2212($€£\s]*(\d{1,3}([,.'\u2019\s]\d{3})+|\d*)([.,]\d+)?[-)$€£%\s]*"
)
_LIST = re.compile(r"\[.*\]|[^\s,|;]+( ?[,|;] ?[^\s,|;]+)+")


def doubt(cells: list[str], header: Header) -> str | None:
    """The rest of a sentence about the column. `cells` are neither empty nor null."""
    in_a_row = len(header.names) - 1
    if any("\n" in cell and cell.count(header.delimiter) >= in_a_row for cell in cells):
        return (
            'seems to have whole rows inside quotes. If quotes are only text, set table.quote = "".'
        )
    odd = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
    if 0 < len(odd) < len(cells) and all(map(_OTHER_NULL.fullmatch, odd)):
        return f"has {odd[0]!r} among numbers. If that means no value, add it to table.nulls."
    if header.decimal == ",":
        dotted = [cell for cell in cells if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell)]
        if dotted:
            return (
                f"has {dotted[0]!r}, which is read as a decimal. If it means thousands, save it "
                "without grouping digits."
            )
        cells = [cell for cell in cells if not re.fullmatch(DECIMAL_COMMA, cell)]
    if numbers := [cell for cell in cells if "," in cell and re.fullmatch(r"-?[\d,.]+", cell)]:
        return (
            f"has {numbers[0]!r}, which is read as text. For decimal commas set table.decimal = "
            '","; for lists, name it in table.lists; or save it without grouping digits.'
        )
    odd = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
    if odd and all(_DRESSED_NUMBER.fullmatch(cell) for cell in odd):
        return (
            f"has {odd[0]!r}, which is read as text. If it is a quantity, save it as a plain "
            "number, such as -1234.5."
        )
    if joined := [cell for cell in cells if _LIST.fullmatch(cell)]:
        return (
            f"has {joined[0][:40]!r}, which is read as one value. If it is a list, name the column "
            "in table.lists, and its separator as table.list_separator."
        )
    return None
