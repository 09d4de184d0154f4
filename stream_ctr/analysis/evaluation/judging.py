"""Frozen models' predictions for the rows of some logs that they have not learned.

Each model reads the logs under its own features. The rows are then matched by their places in the
logs, as a record that one encoding rejects may pass another.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ctr.analysis.dataset import time_order
from stream_ctr.analysis.evaluation.subjects import Subject, scratch_subject
from stream_ctr.analysis.reading import Logs, read_labelled
from stream_ctr.backfill.logs import Piece
from stream_ctr.config import describe_time
from stream_ctr.errors import InputError
from stream_ctr.examples import NO_TIME, UNLABELLED
from stream_ctr.features.encoder import Encoded

_FEWEST_OF_A_LABEL = 10  # among the rows left over from logs that a model has learned
_PAGE_BITS = 16


class Places:
    """Numbers the rows of one reading, in rising order, by their record and place in its page."""

    def __init__(self) -> None:
        self._records = 0

    def of(self, encoded: Encoded) -> NDArray[np.int64]:
        records = encoded.examples.rows["record"].astype(np.int64)
        in_page = np.arange(len(records)) - records.searchsorted(records)
        places = (self._records + records) << _PAGE_BITS | in_page
        self._records += len(encoded.problems)
        return places


class Predicted(NamedTuple):
    places: NDArray[np.int64]
    times: NDArray[np.int64]
    labels: NDArray[np.int8]
    positions: NDArray[np.int16]
    odds: NDArray[np.float64]  # a column for each outcome
    is_learned: NDArray[np.bool_]

    def take(self, chosen: NDArray[Any]) -> "Predicted":
        return Predicted._make(column[chosen] for column in self)


@dataclass
class Judged:
    subjects: list[Subject]
    predictions: list[Predicted]  # each subject's, of the same rows in time order
    left_out: int  # as learned
    logs: Logs  # as the first subject reads them
    read: dict[str, Any]
    notes: list[str]

    def figures(self) -> dict[str, Any]:
        return {
            "scratch": self.subjects[0].memory is None,
            "left_out": self.left_out,
            "duplicates": self.read["duplicates"],
            "rejected": self.read["rejected"],
            "notes": self.notes,
            "warnings": self.read["warnings"],
        }


def judge(logs: Logs, subjects: Sequence[Subject], *, include_learned: bool = False) -> Judged:
    """With no subject, or a single one that has learned these logs, a scratch model stands in."""
    if not subjects:
        return _judge_scratch(logs, None, "The store has no model")
    judged = _judge(logs, subjects, include_learned)
    rarer = np.bincount(judged.predictions[0].labels, minlength=2).min()
    if not judged.left_out or rarer >= _FEWEST_OF_A_LABEL:
        return judged
    learned = f"{judged.left_out:,} of the logs' {judged.read['examples']:,} examples"
    if len(subjects) > 1:
        raise InputError(
            f"One model or both have learned {learned}, which leaves too few for a fair comparison. "
            "Give later logs, or compare versions kept from before these: `stream-ctr models`."
        )
    why = (
        f"The model {subjects[0].name!r} has learned {learned}, going by their files, ids and times"
    )
    return _judge_scratch(judged.logs.again(), subjects[0], why)


def _judge_scratch(logs: Logs, stored: Subject | None, why: str) -> Judged:
    subject = scratch_subject(logs, stored)
    judged = _judge(logs.again(), [subject], include_learned=False)
    note = (
        f"{why}. So a scratch model with {'its' if stored else 'the present'} settings learned the "
        f"earliest {judged.left_out:,} examples, and these figures are of that model on the rest."
    )
    if subject.settings.features.forest:
        note += " It has the same trees, which flatter it if they were fitted on these logs."
    return replace(judged, notes=[note])


def _judge(logs: Logs, subjects: Sequence[Subject], include_learned: bool) -> Judged:
    notes: list[str] = []
    predictions, read, fitted = _predict_fitted(logs, subjects[0], notes.append)
    tables = [predictions]
    for other in subjects[1:]:
        # Both are held to the same labels, so to the first one's window and outcomes.
        settings = subjects[0].settings.model_copy(update={"features": other.settings.features})
        tables.append(
            _predict_fitted(logs.again(), replace(other, settings=settings), notes.append)[0]
        )
        if not np.array_equal(tables[0].places, tables[1].places):
            _, *shared = np.intersect1d(tables[0].places, tables[1].places, return_indices=True)
            tables = [each.take(rows) for each, rows in zip(tables, shared, strict=True)]

    is_learned = np.logical_or.reduce([each.is_learned for each in tables])
    order, learned = time_order(tables[0].times), int(is_learned.sum())
    kept = order if include_learned else order[~is_learned[order]]
    if learned and include_learned:
        notes.append(f"{learned:,} examples were learned already, which flatters these figures.")
    elif learned:
        notes.append(f"Left out {learned:,} examples that were learned already.")
    tables = [each.take(kept) for each in tables]
    for subject in subjects if not include_learned else ():
        notes += _doubts(subject, tables[0].times)
    return Judged(list(subjects), tables, len(order) - len(kept), fitted, read, notes)


def _doubts(subject: Subject, times: NDArray[np.int64]) -> Iterator[str]:
    if (memory := subject.memory) is None:
        return
    if memory.untraceable:
        yield (
            f"No file here is one that {subject.name!r} learned, but without ids or times that it "
            "remembers, rows copied from one would go unnoticed and flatter it."
        )
    if earlier := np.count_nonzero((times != NO_TIME) & (times < memory.learned_to)):
        yield (
            f"{earlier:,} examples are new to {subject.name!r} but older than what it has learned, "
            f"up to {describe_time(memory.learned_to)}. Later logs would be a harder test."
        )


def _predict_fitted(
    logs: Logs, subject: Subject, note: Callable[[str], None]
) -> tuple[Predicted, dict[str, Any], Logs]:
    predicted, read, census = _predict(logs, subject)
    if (fitted := subject.logs_for(logs, census)) is not logs:
        predicted, read, census = _predict(fitted.again(), subject)
    if missing := sorted(subject.always_had - census.keys()):
        note(
            f"The logs lack {', '.join(map(repr, missing[:5]))}{', ...' * (len(missing) > 5)}, which "
            f"{subject.name!r} always had. Are they read as in its training?"
        )
    return predicted, read, fitted


def _predict(logs: Logs, subject: Subject) -> tuple[Predicted, dict[str, Any], Counter[str]]:
    batches, places, memory = [], Places(), subject.memory
    census: Counter[str] = Counter()

    def add(piece: Piece, encoded: Encoded) -> None:
        rows = encoded.examples.rows
        census.update(encoded.census)
        batch = Predicted(
            places.of(encoded),
            rows["ts"],
            rows["label"],
            rows["position"],
            subject.odds(encoded.examples),
            memory.recognizes(piece, encoded.first, rows) if memory else np.zeros(len(rows), bool),
        )
        batches.append(batch.take(rows["label"] != UNLABELLED))

    read = read_labelled(
        logs, subject.settings, add, on_log=memory.start if memory else lambda _: None
    )
    predicted = Predicted._make(map(np.concatenate, zip(*batches, strict=True)))
    held, learned = subject.scratch_rows
    predicted.is_learned[time_order(predicted.times[:held])[:learned]] = True
    return predicted, read, census
