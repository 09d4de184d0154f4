"""Finds logged impressions, and turns each into the context and item that a scorer would be given."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import orjson

from stream_ctr.analysis.reading import Logs
from stream_ctr.backfill.file_log import FileLog
from stream_ctr.backfill.logs import Taken
from stream_ctr.config import FeatureSettings
from stream_ctr.errors import ConfigError, InputError
from stream_ctr.examples import NO_ID, NO_POSITION
from stream_ctr.features.encoder import Encoded, Encoder
from stream_ctr.features.hashing import combine, hash_string
from stream_ctr.features.origins import value_json
from stream_ctr.features.problems import BLANK
from stream_ctr.features.records import RawRecords, pack
from stream_ctr.features.shapes import SIDES, impression_shape
from stream_ctr.sources.files.finding import find_logs
from stream_ctr.sources.files.formats import open_log
from stream_ctr.sources.files.lines import Marks

# An encoder insists on a label or a time. A score needs neither, so each record is lent a time.
_LENT = "\0"
_OPENING = b'{"\\u0000":1,'


class Impression(NamedTuple):
    where: str
    position: int | None
    context: dict[str, Any]  # by dotted name, with values as JSON fragments
    item: dict[str, Any]


def find_impressions(
    logs: Logs, features: FeatureSettings, identity: Sequence[str]
) -> Iterator[Impression]:
    """Those whose id has these parts, or with no parts all of them. Raises if there is none."""
    wanted = reduce(lambda hashed, part: combine(hashed, hash_string(part)) or 1, identity, NO_ID)
    encoder_for = lru_cache(1)(partial(Encoder, features.uncrossed()))
    files, read, found, rejected = _open(logs, identity), 0, False, ""
    for done, log in enumerate(files):
        encoder = encoder_for(log.shape)
        for piece in log.pieces(Taken(Marks(set()), {}), from_start=True):
            records = map(piece.raw.record, range(len(piece.raw.starts) - 1))
            raw = pack([record.replace(b"{", _OPENING, 1) for record in records])
            for encoded in encoder.encode_all(raw, inspect=True):
                rows = encoded.examples.rows
                for row in np.flatnonzero(rows["id"] == wanted).tolist():
                    place = piece.position(encoded.first + int(rows["record"][row]))
                    where = ", ".join([log.name, *(f"{unit} {at}" for unit, at in place.items())])
                    found = True
                    yield _impression(where, raw, encoded, row)
                read += len(rows)
                if len(bad := np.flatnonzero(encoded.problems > BLANK)):
                    record = piece.raw.record(encoded.first + bad[-1])
                    why = log.explain(record, encoder.explain(encoded.problems[bad[-1]], record))
                    rejected = f" Some records were rejected, the last in {log.name}: {why}."
            if logs.on_progress:
                logs.on_progress((done + min(piece.progress, 1)) / len(files), read)
    if not found:
        which = f" with the id {' '.join(identity)!r}, among {read:,}" if identity else ""
        raise InputError(f"The logs hold no impression{which}.{rejected}")


def _open(logs: Logs, identity: Sequence[str]) -> list[FileLog]:
    """As for a replay, but a table needs only the columns that are asked for."""
    events, opened = logs.config.events, []
    required = [events.label] if events.label else events.id if identity else ()
    clicks = {path.resolve() for path in find_logs(() if events.type else logs.clicks, ())}
    for path in find_logs(logs.impressions, ()):
        if path.resolve() in clicks:
            continue
        file = open_log(path, logs.config.table, required, clicks=False)
        is_table = file.is_table or events.label or isinstance(events.item, tuple)
        shape = impression_shape(events, file.columns if is_table else None)
        if identity and len(identity) != len(shape.ids):
            parts = ", ".join(shape.ids) or "these logs have none"
            raise ConfigError(f"Give --id once for each part of an id ({parts}).")
        ids, fields = shape.ids if identity else (), (*shape.fields, (_LENT, None))
        shape = replace(shape, ids=ids, fields=fields, label=None, ts=_LENT, time_format=None)
        opened.append(FileLog(file, "impressions", shape))
    return opened


def _impression(where: str, raw: RawRecords, encoded: Encoded, row: int) -> Impression:
    seen = encoded.sightings
    seen = seen[(seen["row"] == row) & (seen["at"] > 0)]
    sides: dict[str, dict[str, list[Any]]] = {side: defaultdict(list) for side in SIDES}
    for member, at in seen[["member", "at"]].tolist():
        side, _, name = encoded.member_names[member].partition(".")
        sides[side][name].append(orjson.Fragment(value_json(raw.data.data, at)))
    context, item = (
        {name: values if len(values) > 1 else values[0] for name, values in sides[side].items()}
        for side in SIDES
    )
    position = int(encoded.examples.rows["position"][row])
    return Impression(where, None if position == NO_POSITION else position, context, item)
