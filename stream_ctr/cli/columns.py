"""Lines of aligned columns."""

from collections.abc import Sequence

from stream_ctr.cli.output import printable


def columns(rows: Sequence[Sequence[str]], sides: str = "<") -> list[str]:
    """`sides` has a < or a > for each of the first columns. The rest are aligned right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = list(zip(sides.ljust(len(widths), ">"), widths, strict=True))
    return [
        "  ".join(
            f"{cell:{side}{width}}" for cell, (side, width) in zip(row, layout, strict=True)
        ).rstrip()
        for row in rows
    ]
