"""Looks at the start of a log for signs that it is being misread."""

from datetime import datetime

import numpy as np

from stream_ctr.config import SECOND, EventSettings
from stream_ctr.errors import InputError
from stream_ctr.examples import Records

# By the number of digits. Longer ones, as epoch times, are centuries ahead and so are rejected.
_DATE_FORMATS = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M", "%y%m%d%H%M%S")}
_LOOKED_AT = 100


def refuse_dates_as_digits(source: str, rows: Records, events: EventSettings) -> None:
    """14102100 is a valid epoch time, in 1970, but a log full of such numbers means dates."""
    if events.time_format or not len(rows):
        return
    times = np.unique(rows["ts"][:: max(len(rows) // _LOOKED_AT, 1)]).tolist()
    for unit in (SECOND, 1000):
        spelt = [str(time // unit) for time in times]
        is_in_unit = all(time % unit == 0 for time in times) and (len(spelt[0]) == 12) == (
            unit == 1000
        )
        for pattern in _DATE_FORMATS.get(len(spelt[0]), ()) if is_in_unit else ():
            if all(_is_date(digits, pattern) for digits in spelt):
                raise InputError(
                    f"Times in {source}, such as {spelt[0]}, look like dates rather than epoch times. "
                    f'Under [events] in the config, set time_format = "{pattern}" and a time_zone; or '
                    'time_format = "epoch" if that is what they are.'
                )


def _is_date(digits: str, pattern: str) -> bool:
    try:
        parsed = datetime.strptime(digits, pattern)
    except ValueError:
        return False
    return parsed.year >= 2000 and parsed.strftime(pattern) == digits
