"""A damaged model through each of its readers.

Raw damage must be an error. Damage under a recomputed checksum may also load, but then as a model
that is safe to use: kernels index its table without checks.
"""

import random
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stream_ctr.errors import CorruptModelError
from stream_ctr.learner.formulas import feature_values, table_rows
from stream_ctr.scoring.cache import read_cache
from stream_ctr.scoring.served import Draft
from stream_ctr.store.frames import damage_reported
from stream_ctr.store.history import load
from stream_ctr.training.model import Model
from tests.fuzz.damage import Choices, edit_bytes, edit_under_checksum
from tests.fuzz.stored_model import CACHE, NAME, OneRecord, make_stored

WORDS = ()
_REPORTED_BITS = 16  # a report reads the whole table, which is slow for larger ones


def _assert_usable(state, table):
    assert len(table) == table_rows(state.settings.features.bits)
    assert np.isfinite(feature_values(*state.warm_up)).all()
    assert abs(state.reference_position) < 2**15
    assert np.isfinite(table[: table_rows(_REPORTED_BITS)]).all()
    return table


def as_trainer(stored):
    _, model = load(OneRecord(stored), NAME, Model)
    table = _assert_usable(model.state, model.table)
    model.start_training()
    if model.state.settings.features.bits <= _REPORTED_BITS:
        model.report()
    return table


def as_scorer(stored):
    _, draft = load(OneRecord(stored), NAME, Draft, served_only=True)
    with damage_reported():
        served = draft.finish(None)
    return _assert_usable(served.state, served.weights.T)


def _from_cache(stored):
    with TemporaryDirectory() as folder:
        Path(folder, CACHE).write_bytes(stored[CACHE])
        served = read_cache(Path(folder, CACHE))[0]
    return _assert_usable(served.state, served.weights.T)


def _read(reader, stored):
    try:
        return reader(stored)
    except CorruptModelError:
        return None


def seeds(count=200):
    chance = random.Random(0)
    return [chance.randbytes(24) for _ in range(count)]


def check(data):
    choices, intact = Choices(data), make_stored()
    field, is_raw = choices.pick(list(intact)), choices.pick([True, False, False])
    whole = intact[field]
    if not is_raw:
        damaged = edit_under_checksum(whole, choices)
    elif choices.pick(range(8)):
        damaged = edit_bytes(whole, choices)
    else:
        damaged = choices.pick(list(intact.values()))  # a whole frame, in the wrong place
    if damaged == whole:
        return "undamaged"

    stored = intact | {field: damaged}
    loaded = _read(_from_cache if field == CACHE else as_trainer, stored)
    served = _read(as_scorer, stored)
    if is_raw:
        assert loaded is None
        # A scorer reads only some of the parts.
        assert served is None or np.array_equal(served, as_scorer(intact))
        return "raw, refused"
    return "resealed, refused" if loaded is None else "resealed, loaded"
