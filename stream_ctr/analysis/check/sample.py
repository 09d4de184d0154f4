"""The start of some logs, encoded, with the reasons for what was rejected."""

import functools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from stream_ctr.backfill.log_reader import find_rejects
from stream_ctr.backfill.logs import Log, Piece, Taken
from stream_ctr.backfill.preflight import dates_as_digits, unread_times
from stream_ctr.config import Config
from stream_ctr.examples import EXAMPLE
from stream_ctr.features.encoder import Encoded, Encoder
from stream_ctr.features.records import RawRecords
from stream_ctr.sources.files.lines import DamagedFileError, Marks

_RAW_RECORDS = 1000


class Sample:
    def __init__(self, config: Config, logs: Sequence[Log], limit: int, *, inspect: bool) -> None:
        self.batches: list[Encoded] = []
        self.records: list[bytes] = []
        self.reasons: Counter[str] = Counter()
        self.warnings = [warning for log in logs[:1] for warning in log.warnings]
        self.is_whole, self._room = True, limit
        self._config, self._inspect = config, inspect
        encoder_for = functools.lru_cache(1)(
            functools.partial(
                Encoder, config.features.uncrossed(), outcomes=config.learner.outcomes
            )
        )
        for log in logs:
            try:
                for piece in log.pieces(Taken(Marks(set()), {}), from_start=True):
                    self._add(log, piece, encoder_for(log.shape))
                    if not self.is_whole:
                        break
            except DamagedFileError as error:
                self.warnings.append(str(error))
            if not self.is_whole:
                break
        parts = (encoded.examples.rows for encoded in self.batches)
        self.rows = np.concatenate([np.empty(0, EXAMPLE), *parts], dtype=EXAMPLE)

    def _add(self, log: Log, piece: Piece, encoder: Encoder) -> None:
        raw = RawRecords(piece.raw.data, piece.raw.starts[: self._room + 1])
        count = len(raw.starts) - 1
        self.is_whole, self._room = count == len(piece.raw.starts) - 1, self._room - count
        self.records += map(raw.record, range(min(_RAW_RECORDS - len(self.records), count)))
        for encoded in encoder.encode_all(raw, inspect=self._inspect):
            if not self.batches:
                rows = encoded.examples.rows
                doubt = dates_as_digits(log, rows, self._config.events)
                self.warnings += filter(None, [doubt or unread_times(log, raw, rows)])
            self.batches.append(encoded)
            for reject in find_rejects(log, piece, encoded, encoder):
                self.reasons[reject.reason.partition(": line ")[0]] += 1
