"""Remembers how the logs spell categories, which a dataset holds only as hashes."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.matrix import MOST_CATEGORIES
from stream_ctr.backfill.logs import Piece
from stream_ctr.features.encoder import Encoded
from stream_ctr.features.origins import value_text

_LONGEST_LABEL = 60
_MOST_LABELS = 4 * MOST_CATEGORIES  # of one field, unless it is the router


class Labels:
    def __init__(self, router: str | None) -> None:
        self.texts: dict[str, dict[int, str]] = defaultdict(dict)  # by field and key
        self._router = router

    def add(self, piece: Piece, encoded: Encoded) -> None:
        seen, names = encoded.sightings, encoded.member_names
        has_room = np.zeros(max(names, default=0) + 1, np.bool_)
        for member, field in names.items():
            has_room[member] = field == self._router or len(self.texts[field]) <= _MOST_LABELS
        places = np.flatnonzero(has_room[seen["member"]] & (seen["at"] > 0))
        members, keys = seen["member"][places].astype(np.int64), seen["key"][places] >> 32
        pairs, firsts = np.unique(members << 32 | keys.astype(np.uint32), return_index=True)
        for pair, at in zip(pairs.tolist(), seen["at"][places[firsts]].tolist(), strict=True):
            member, key = divmod(pair, 1 << 32)
            if key not in (texts := self.texts[names[member]]):
                texts[key] = value_text(piece.raw.data, at)[:_LONGEST_LABEL]

    def of(self, field: str, keys: NDArray[np.uint32]) -> list[str]:
        return [self.texts[field].get(key, f"#{key:08x}") for key in keys.tolist()]
