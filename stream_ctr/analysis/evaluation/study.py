"""One frozen model on logs, or two side by side: overall, and by the values of a field."""

from collections.abc import Sequence
from typing import Any

from stream_ctr.analysis.evaluation.groups import read_column
from stream_ctr.analysis.evaluation.judging import judge
from stream_ctr.analysis.evaluation.subjects import Subject, chance_of_any
from stream_ctr.analysis.intervals import CONFIDENCE, FIGURES, compare
from stream_ctr.analysis.reading import Logs, saying_things_once


def evaluate(
    logs: Logs, subjects: Sequence[Subject], by: str | None, seed: int, *, include_learned: bool
) -> dict[str, Any]:
    with saying_things_once():
        settings = subjects[0].settings if subjects else logs.config
        # First, as `by` may be wrong.
        column = read_column(logs, by, settings.learner) if by else None
        judged = judge(logs, subjects, include_learned=include_learned)
    rows = judged.predictions[0]
    predictions = [chance_of_any(each.odds) for each in judged.predictions]
    overall = compare(predictions, rows.labels, seed)
    for subject, figures in zip(judged.subjects, overall["models"], strict=True):
        figures |= {"model": subject.name, "version": subject.version}
    groups = [
        {"value": value}
        | compare([each[chosen] for each in predictions], rows.labels[chosen], seed)
        for value, chosen in (column.groups(rows.places) if column else ())
    ]
    return {
        **{name: overall["models"][0][name] for name in ("model", "version", *FIGURES)},
        **overall,
        "confidence": CONFIDENCE,
        "by": column.name if column else None,
        "groups": groups,
        **judged.figures(),
    }
