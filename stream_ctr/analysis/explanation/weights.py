"""A stored model's weights by name. It keeps only hashes, so the names come from logs."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.explanation.feature_counts import (
    CROSS,
    MOST_NAMED,
    NUMBER,
    PLAIN,
    Batch,
    Sieve,
    Tally,
)
from stream_ctr.analysis.reading import Logs, read_labelled, saying_things_once
from stream_ctr.analysis.trees.leaf_slots import leaf_slots
from stream_ctr.backfill.logs import Piece
from stream_ctr.config import ModelSettings, fold_case, suggest
from stream_ctr.errors import ConfigError
from stream_ctr.examples import UNLABELLED
from stream_ctr.features.encoder import Encoded
from stream_ctr.features.forest import TREES, read_forest
from stream_ctr.features.plan import lineage
from stream_ctr.features.shapes import SIDES
from stream_ctr.learner.frozen import Frozen
from stream_ctr.learner.logit import LARGEST_LOGIT
from stream_ctr.scoring.naming import Traced, settings_of
from stream_ctr.scoring.served import Served
from stream_ctr.training.session import adopt_settings

_SPARE_SLOTS = 2000  # beyond those asked for, as the sieve lets some rare features through
_MOST_NUMBER_SLOTS = 20_000
_SHARERS_NAMED = 3

Row = dict[str, Any]


@saying_things_once()
def named_weights(
    served: Served,
    logs: Logs,
    *,
    top: int,
    min_support: int,
    fields: Sequence[str] = (),
    most_rows: int | None = None,
    outcome: str | None = None,
) -> dict[str, Any]:
    model = served.of_outcome(outcome)
    features, wanted = served.state.settings.features, _check_fields(served, fields)

    def is_wanted(field: str) -> bool:
        return not wanted or not wanted.isdisjoint(lineage(field))

    def is_category(field: str) -> bool:
        return settings_of(field, features).kind == "category"

    def count(piece: Piece, batch: Batch) -> None:
        encoded = batch.encoded
        parts = encoded.examples.slots, encoded.sightings, encoded.origins, encoded.member_names
        tally.add(batch, Traced(features, piece.raw.data, *parts))

    sieve = Sieve(len(model.weights[0]), min_support, is_wanted, is_category)
    read = _read(served, logs, 0, most_rows or math.inf, lambda _, batch: sieve.add(batch))
    strong, floor = _strongest_slots(model, sieve.holds, 2 * top + _SPARE_SLOTS)
    # A leaf has a value of its own, so its slot's weight does not say how strong it is.
    leaves = leaf_slots(read_forest(features.forest), features.bits)
    strong = np.concatenate([strong, leaves[sieve.holds[leaves] > 0]])
    numbers = np.flatnonzero(sieve.holds & NUMBER)
    tally = Tally(np.concatenate([strong, numbers[:_MOST_NUMBER_SLOTS]]), sieve, model.weights[0])
    _read(served, logs.again(), 1, read["examples"], count)

    rows = [row for row in _rows(model, tally, min_support) if any(map(is_wanted, row["fields"]))]
    # Below the floor, stronger features may lie in slots that were not counted.
    listed = [row for row in rows if row["weight"] and abs(row["weight"]) >= floor]
    listed.sort(key=lambda row: (-abs(row["weight"]), row["name"]))
    notes = []
    if most_rows and read["examples"] == most_rows:
        notes.append(f"Only the first {most_rows:,} examples were read.")
    if floor and len(listed) < top:
        notes.append(f"Weights under {floor:.3g} were not searched. Narrow it with --field.")
    if len(numbers) > _MOST_NUMBER_SLOTS:
        notes.append(f"Only {_MOST_NUMBER_SLOTS:,} buckets were counted. Narrow it with --field.")
    if tally.lost_common:
        notes.append(f"Only {MOST_NAMED:,} common features were counted. Raise --min-support.")
    elif tally.has_unnamed.any():
        notes.append(f"Only the first {MOST_NAMED:,} rare features that share slots were counted.")
    return {
        "model": served.state.model,
        "version": served.version,
        **read,
        "bias": float(model.weights[0][-1]),
        "min_support": min_support,
        "weights": listed[:top],
        "numbers": _by_number(rows),
        "notes": notes,
    }


def _check_fields(served: Served, fields: Sequence[str]) -> set[str]:
    wanted, known = {fold_case(field) for field in fields}, served.vocabulary.known
    if known is None:
        return wanted | {f"{side}.{field}" for field in wanted for side in SIDES}
    possible = {above for name in known | _stand_ins(served) for above in lineage(name)}
    found: set[str] = set()
    for field in sorted(wanted):
        if not (meant := {field} & possible or {f"{side}.{field}" for side in SIDES} & possible):
            advice = suggest(field, sorted(possible))
            raise ConfigError(f"--field: the model has no field {field!r}. {advice}")
        found |= meant
    return found


def _stand_ins(served: Served) -> set[str]:
    """The fields that may have features without being in the model's census."""
    features = served.state.settings.features
    return {"position", *features.fields, *([TREES] if features.forest else [])}


def _read(
    served: Served, logs: Logs, turn: int, most_rows: float, take: Callable[[Piece, Batch], None]
) -> dict[str, Any]:
    """One of the two readings. Fields that the model never saw are left out, as in scoring."""
    known, taken = served.vocabulary.known, {"examples": 0, "positives": 0}
    stand_ins = _stand_ins(served)

    def is_known(field: str) -> bool:
        return known is None or field in known or field in stand_ins

    def on_batch(piece: Piece, encoded: Encoded) -> None:
        labels = encoded.examples.rows["label"]
        is_wanted = labels != UNLABELLED
        is_wanted &= is_wanted.cumsum() <= most_rows - taken["examples"]
        taken["examples"] += int(is_wanted.sum())
        taken["positives"] += int(labels[is_wanted].sum())
        take(piece, Batch.of(encoded, is_wanted, is_known))

    if show := logs.on_progress:
        logs = logs._replace(on_progress=lambda share, read: show((turn + share) / 2, read))
    read = partial(read_labelled, inspect=True, has_enough=lambda: taken["examples"] >= most_rows)
    settings = adopt_settings(served.state.settings, ModelSettings(join=logs.config.join), "")
    return read(logs, settings, on_batch) | taken


def _strongest_slots(
    model: Frozen, holds: NDArray[np.uint8], most: int
) -> tuple[NDArray[np.intp], float]:
    """With the strongest effect that is left out, or 0."""
    (weights,), plain_value, cross_value = model
    slots = np.flatnonzero(holds)
    slots = slots[weights[slots] != 0]
    kinds = holds[slots]
    values = np.maximum(plain_value * (kinds & PLAIN > 0), cross_value * (kinds & CROSS > 0))
    effects = np.abs(weights[slots]) * values
    if len(slots) <= most:
        return slots, 0.0
    order = np.argpartition(-effects, most)
    return slots[order[:most]], float(effects[order[most]])


def _rows(model: Frozen, tally: Tally, min_support: int) -> list[Row]:
    (weights,), plain_value, cross_value = model
    counts = tally.counts[(-tally.counts["support"]).argsort(kind="stable")].tolist()
    in_slot: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for key, slot, _, support, *_ in counts:
        in_slot[slot].append((key, support))
    rows = []
    for key, slot, kind, support, clicks, exact_weights in counts:
        if support < min_support:
            break
        feature = tally.features[key]
        weight = float(weights[slot]) * (cross_value if kind & CROSS else plain_value)
        weight *= feature.value
        commonest = [pair for pair in in_slot[slot][: _SHARERS_NAMED + 1] if pair[0] != key]
        row: Row = {
            "name": feature.name,
            "fields": feature.fields,
            "weight": weight,
            "odds_ratio": _odds_ratio(weight),
            "support": support,
            "click_rate": clicks / support,
            "collisions": len(in_slot[slot]) - 1,
            "has_more_collisions": bool(tally.has_unnamed[slot]),
            "collides_with": [
                {"name": tally.features[other].name, "support": its_support}
                for other, its_support in commonest[:_SHARERS_NAMED]
            ],
        }
        if kind & NUMBER:
            row["low"], row["high"] = feature.span or (-math.inf, math.inf)
            row["with_exact_values"] = _odds_ratio(weight + plain_value * exact_weights / support)
        rows.append(row)
    return rows


def _odds_ratio(weight: float) -> float:
    return math.exp(min(weight, 2 * LARGEST_LOGIT))


def _by_number(rows: list[Row]) -> dict[str, list[Row]]:
    numbers = defaultdict(list)
    buckets = (row for row in rows if "low" in row)
    for row in sorted(buckets, key=lambda row: (row["fields"], row["low"], row["high"])):
        numbers[row["fields"][0]].append(row)
    return dict(numbers)
