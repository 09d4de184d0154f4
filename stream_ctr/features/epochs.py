"""Epoch numbers of any unit, in plain Python: kernels compile it, and producers need no compiler."""

UNREADABLE = -1
YEAR_2000 = 946_684_800
# Digits such as 20131021192300738 would pass for an epoch time, but only centuries ahead.
YEAR_2200 = 7_258_118_400


def from_epoch(value: float) -> int:
    """In microseconds. The unit is told by size: each covers the years from 1973 on."""
    if value >= 1e17:
        value /= 1e3
    else:
        value *= 1e6 if value < 1e11 else 1e3 if value < 1e14 else 1.0
    return int(value + 0.5) if 0 <= value < YEAR_2200 * 1e6 else UNREADABLE
