"""What a sample of encoded impressions says of each field, and which fields look wrong."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.examples import Records
from stream_ctr.features.encoder import Encoded
from stream_ctr.learner.metrics import Metrics

ENOUGH_ROWS = 200
_ENOUGH_OF_A_LABEL = 10
_LEAKING_AUC = _LEAKING_SHARE = 0.95
NO_FIELDS = (
    "No field is read as a feature, as the events have no `context` or `item` object. Name the "
    "item's fields with --item, or say where both are as events.context and events.item."
)


class FieldProfile(NamedTuple):
    name: str
    kind: str
    presence: float
    distinct: int
    is_unique: bool
    auc: float | None  # of this field alone, on rows that it was not fitted to
    numbers: NDArray[np.float64]
    means_click: bool  # where it is there, and not 0, the row is all but sure to be clicked


class Suspect(NamedTuple):
    kind: str
    field: str | None
    message: str


def profile_fields(batches: list[Encoded], labels: NDArray[np.int8]) -> list[FieldProfile]:
    """`batches` were encoded with `inspect`. Rows with a negative label are left out."""
    parts: defaultdict[str, list[Records]] = defaultdict(list)
    first_row = 0
    for encoded in batches:
        seen = encoded.sightings.take(np.argsort(encoded.sightings["member"], kind="stable"))
        seen["row"] += first_row
        first_row += len(encoded.examples.rows)
        seen = seen.compress((labels[seen["row"]] >= 0) & (seen["at"] > 0))
        members, starts = np.unique(seen["member"], return_index=True)
        for member, part in zip(members.tolist(), np.split(seen, starts[1:]), strict=False):
            parts[encoded.member_names[member]].append(part)
    return [_profile(name, np.concatenate(found), labels) for name, found in parts.items()]


def _profile(name: str, seen: Records, labels: NDArray[np.int8]) -> FieldProfile:
    rows, present = np.count_nonzero(labels >= 0), _count_distinct(seen["row"])
    is_number = ~np.isnan(seen["number"])
    numbers = seen["number"][is_number]
    is_decimal = bool((numbers != np.floor(numbers)).any())
    kind = "decimal" if is_decimal else "whole number"
    kind = "text" if not len(numbers) else kind if len(numbers) == len(seen) else "mixed"
    # A decimal's key is its bucket, so the number itself tells values apart.
    distinct = _count_distinct(seen["key"] ^ seen["number"].view(np.int64))
    is_unique = (
        not is_decimal and present >= max(ENOUGH_ROWS, rows / 2) and distinct >= 0.99 * len(seen)
    )

    # Rows fall into groups by this field: absent, each text, and each range of numbers.
    ranges = np.floor(2 * np.log2(np.abs(np.nan_to_num(seen["number"])) + 1e-9)).astype(np.int64)
    groups = np.full(len(labels), np.iinfo(np.int64).min)
    groups[seen["row"]] = np.where(is_number, ranges, seen["key"])
    auc = _held_out_auc(groups[labels >= 0], labels[labels >= 0])
    when_set = labels[np.bincount(seen["row"][seen["number"] != 0], minlength=len(labels)) > 0]
    is_telling = (
        len(when_set) >= 2 * _ENOUGH_OF_A_LABEL and np.count_nonzero(labels == 1) < rows / 2
    )
    means_click = bool(is_telling and when_set.mean() >= _LEAKING_SHARE)
    listed = f"list of {kind}" if len(seen) > present else kind
    return FieldProfile(
        name,
        listed,
        present / rows,
        distinct,
        is_unique,
        auc,
        numbers[np.isfinite(numbers)],
        means_click,
    )


def _count_distinct(values: NDArray[Any]) -> int:
    return len(np.unique_counts(values).counts)  # which sorts, where `unique` slowly hashes


def _held_out_auc(groups: NDArray[np.int64], labels: NDArray[np.int8]) -> float | None:
    if np.bincount(labels, minlength=2).min() < _ENOUGH_OF_A_LABEL:
        return None
    is_present = groups != np.iinfo(np.int64).min
    index = np.unique(groups, return_inverse=True)[1]
    halves = np.random.default_rng(0).random(len(labels)) < 0.5
    predicted = np.empty(len(labels))
    for fitted in (halves, ~halves):
        # A value not seen in this half gets the rate of all rows that have the field.
        prior = (labels[fitted & is_present].sum() + 0.5) / ((fitted & is_present).sum() + 1)
        clicks = np.bincount(index[fitted], labels[fitted], index.max() + 1)
        shown = np.bincount(index[fitted], minlength=index.max() + 1)
        predicted[~fitted] = ((clicks + prior) / (shown + 1))[index[~fitted]]
    metrics = Metrics()
    metrics.add(predicted, labels)
    return metrics.figures()["auc"]


def find_suspects(fields: list[FieldProfile]) -> list[Suspect]:
    suspects = []
    for field in fields:
        name = field.name
        column = name if name.endswith(".id") else name.partition(".")[2]
        leave_out = f'Leave it out: --ignore {column}, or kind = "ignore" in the config.'
        if field.means_click or (field.auc and field.auc >= _LEAKING_AUC):
            message = (
                f"{name} alone predicts clicks too well (AUC {field.auc or 0:.3f}). If it is "
                f"known only after the click, it leaks the label. {leave_out}"
            )
            suspects.append(Suspect("leak", name, message))
        elif field.is_unique:
            message = f"{name} is unique to each row, so it adds only noise. {leave_out}"
            suspects.append(Suspect("unique", name, message))
        elif field.distinct == 1 and field.presence == 1:
            suspects.append(Suspect("constant", name, f"{name} has one value in the whole sample."))
    if not fields:
        suspects.append(Suspect("no fields", None, NO_FIELDS))
    elif not any(field.name.startswith("item.") for field in fields):
        message = (
            "No field describes the item, so the model will predict clicks but cannot rank. "
            "Name the item's fields with --item, or as events.item in the config."
        )
        suspects.append(Suspect("no item fields", None, message))
    return suspects
