"""A scorer's copy of its model on disk, to start from while the store is away."""

import os
import tempfile
from pathlib import Path

import numpy as np

from stream_ctr.scoring.served import Served
from stream_ctr.scoring.tables import Tables
from stream_ctr.store.frames import Sections, damage_reported, decode_frame, encode_frame
from stream_ctr.store.serving import Serving
from stream_ctr.store.state import parse_state, state_sections


def write_cache(path: Path, served: Served, serving: Serving) -> None:
    """Atomically, as other processes may share the file."""
    if path.is_file():
        with path.open("rb") as old:
            if (start := old.read(32)).strip(b"\0") and b'{"format":' not in start[8:]:
                raise FileExistsError("another kind of file is there. Move it, or name another.")
    sections: Sections = {
        **state_sections(served.state, whole=True),
        "serving": serving.dump(),
        "served": served.weights,
        "evidence": served.tables.evidence,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}") as folder:
        with Path(folder, path.name).open("wb") as file:
            file.write(encode_frame(served.version, "", sections))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(path)


def read_cache(path: Path) -> tuple[Served, Serving]:
    frame = decode_frame(path.read_bytes())
    with damage_reported():
        state, weights = parse_state(frame.sections), frame.array("served", "<f4")
        if not np.isfinite(weights).all():
            raise ValueError("a weight is out of range")
        tables = Tables.empty(state)
        tables.weights[:] = weights.reshape(tables.weights.shape)
        tables.evidence[:] = frame.array("evidence", "u1").reshape(tables.evidence.shape)
        served = Served(frame.version, state, tables, None)
        return served, Serving.parse(frame.sections["serving"])
