"""Looks at the start of a log for signs that it is being misread."""

import logging
from dataclasses import replace
from datetime import datetime

import numpy as np

from stream_ctr.backfill.logs import Log
from stream_ctr.config import SECOND, EventSettings, FeatureSettings
from stream_ctr.errors import InputError
from stream_ctr.examples import NO_TIME, Records
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.problems import BAD_TIME, MISSING_ZONE
from stream_ctr.features.records import RawRecords

logger = logging.getLogger(__name__)

# By the number of digits. Longer ones, as epoch times, are centuries ahead and so are rejected.
_DATE_FORMATS = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M", "%y%m%d%H%M%S")}
_LOOKED_AT = 100


class Preflight:
    """Keeps one replay's warnings."""

    def __init__(self, events: EventSettings, *, needs_times: bool) -> None:
        self.warnings: list[str] = []
        self._events, self._needs_times = events, needs_times
        self._has_seen_times = False

    def warn(self, *warnings: str | None) -> None:
        for warning in filter(None, warnings):
            logger.warning("%s", warning)
            self.warnings.append(warning)

    def check_times(self, log: Log, raw: RawRecords, rows: Records) -> None:
        """Of a log's first records."""
        doubt = dates_as_digits(log, rows, self._events)
        if doubt and self._needs_times:
            raise InputError(doubt)
        if len(rows) and not self._has_seen_times:
            self._has_seen_times = True
            self.warn(doubt or unread_times(log, raw, rows))


def dates_as_digits(log: Log, rows: Records, events: EventSettings) -> str | None:
    """14102100 is a valid epoch time, in 1970, but a log full of such numbers means dates."""
    known = rows["ts"][rows["ts"] != NO_TIME]
    if events.time_format or not len(known):
        return None
    times = np.unique(known[:: max(len(known) // _LOOKED_AT, 1)]).tolist()
    unit = 1000 if 10**14 <= times[0] < 10**15 else SECOND  # 12 digits are read as ms
    if any(time % unit for time in times):
        return None
    spelt = [str(time // unit) for time in times]
    for pattern in _DATE_FORMATS.get(len(spelt[0]), ()):
        if all(_is_date(digits, pattern) for digits in spelt):
            return (
                f"Times in {log.name}, such as {spelt[0]}, look like dates rather than epoch times. "
                f'Under [events] in the config, set time_format = "{pattern}" and a time_zone; or '
                'time_format = "epoch" if that is what they are.'
            )
    return None


def unread_times(log: Log, raw: RawRecords, rows: Records) -> str | None:
    """Labelled rows need no time, so one that cannot be read would otherwise go unnoticed."""
    if not log.shape.ts or not len(rows) or (rows["ts"] != NO_TIME).any():
        return None
    encoder = Encoder(FeatureSettings(crosses=()), replace(log.shape, label=None, ids=()))
    found = next(encoder.encode_all(raw.head(_LOOKED_AT))).problems
    for problem in (MISSING_ZONE, BAD_TIME):
        if problem in found:
            return (
                f"The times in {log.name} are not read: {encoder.explain(problem, b'')}. "
                "They matter only to --leave-out, and for going on from Kafka."
            )
    return None


def _is_date(digits: str, pattern: str) -> bool:
    try:
        parsed = datetime.strptime(digits, pattern)
    except ValueError:
        return False
    return parsed.year >= 2000 and parsed.strftime(pattern) == digits
