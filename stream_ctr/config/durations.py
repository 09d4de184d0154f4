"""Durations and times, held in microseconds."""

import re
from datetime import UTC, datetime

from stream_ctr.errors import ConfigError

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000}


def parse_duration(text: object) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*", str(text))
    if match is None:
        raise ValueError('should be a duration with its unit, such as "500ms", "30s" or "10m"')
    duration = round(float(match[1]) * _UNITS[match[2]] / 1000) * 1000
    if duration > 365 * DAY:
        raise ValueError("should be at most 365d")
    return duration


def format_duration(duration: int) -> str:
    """The exact duration, in the largest unit that divides it."""
    unit = next((unit for unit, size in _UNITS.items() if duration % size == 0), "ms")
    return f"{duration // _UNITS[unit]}{unit}" if duration else "0s"


def describe_duration(duration: float) -> str:
    """The duration to about two digits, for people to read."""
    unit = next((unit for unit, size in _UNITS.items() if abs(duration) >= size), "ms")
    return f"{round(duration / _UNITS[unit], 1):g}{unit}"


def parse_time(text: str) -> int:
    """ISO 8601, in UTC unless it says otherwise; or epoch seconds or ms."""
    if re.fullmatch(r"[0-9]{10}|[0-9]{13}", text):
        return int(text.ljust(16, "0"))
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(f"{text!r} is not a time. Write one like 2026-01-31T09:00:00Z.") from None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * SECOND)


def parse_span(text: str) -> tuple[int, int]:
    times = [parse_time(part) for part in text.split("/")]
    if len(times) != 2 or times[0] >= times[1]:
        raise ConfigError(
            "--leave-out takes START/END, such as 2026-01-31T09:00Z/2026-01-31T11:30Z."
        )
    return times[0], times[1]


def describe_time(time: int) -> str:
    return f"{datetime.fromtimestamp(time // SECOND, UTC):%Y-%m-%dT%H:%M:%SZ}"
