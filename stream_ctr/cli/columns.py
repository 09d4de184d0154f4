"""Lines of aligned columns."""

from collections.abc import Sequence

from stream_ctr.cli.output import printable


def columns(rows: Sequence[Sequence[str]], *, left: int = 1) -> list[str]:
    """The first `left` columns are aligned left, and the rest right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
