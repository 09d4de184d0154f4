"""Writes a first config from what `check` found."""

import re
from typing import Any

import numpy as np

from stream_ctr.analysis.check.study import Checked
from stream_ctr.analysis.config_file import config_text, model_document
from stream_ctr.backfill.profile import FieldProfile
from stream_ctr.config import Config, parse_duration

_QUANTILES = np.linspace(0, 1, 17)[1:-1]
_FEW_VALUES = 16  # a whole number with no more is better left a category
_LOOKS_LIKE = {
    "id": r"(impression|imp|request|req|event|view).?id$|^u?uid$|^id$",
    "time": r"time|date|(^|[._])(ts|at)$",
}


def starter_config(config: Config, checked: Checked, numbers: str | None) -> str:
    """The settings in use, less the addresses, plus what the sample suggests."""
    report, notes = checked.report, []
    document = model_document(config)
    events = document.setdefault("events", {})
    for setting, role, listed in (
        ("id", "id", "fields"),
        ("ts", "time", "fields"),
        ("click_id", "id", "click_fields"),
        ("click_ts", "time", "click_fields"),
    ):
        if not config.events.label and (guess := _guess(report.get(listed, []), role)):
            events[setting] = guess
            notes.append(
                f"events.{setting} is a guess from its name. Run `check` again with this file."
            )

    window = report.get("suggested_window")
    if window and parse_duration(window) > config.join.window:
        document.setdefault("join", {})["window"] = window
        notes.append("The window is long enough for 99% of the sampled clicks.")

    fields = document.setdefault("features", {}).setdefault("fields", {})
    for suspect in report["suspects"]:
        if suspect["kind"] in ("leak", "unique"):
            fields[suspect["field"]] = {"kind": "ignore"}
            why = (
                "seems to leak the label" if suspect["kind"] == "leak" else "is unique to each row"
            )
            notes.append(f"{suspect['field']!r} is ignored because it {why}.")
    for field in filter(_is_quantity, checked.fields) if numbers else ():
        fields.setdefault(field.name, _edges(field) if numbers == "quantiles" else _linear(field))
    if not fields:
        del document["features"]["fields"]
    notes.insert(0, "A starter config from `stream-ctr check`. Use it with --config.")
    return config_text(document, notes)


def _guess(paths: list[dict[str, Any]], role: str) -> str | None:
    if any(path["role"] == role for path in paths):
        return None
    likely = [path for path in paths if path["role"] == "unused" and path["presence"] > 0.9]
    return next((p["name"] for p in likely if re.search(_LOOKS_LIKE[role], p["name"], re.I)), None)


def _is_quantity(field: FieldProfile) -> bool:
    if field.kind == "whole number":
        return field.distinct > _FEW_VALUES and not re.search(
            r"(^|[._ ])(id|code|zip)$", field.name
        )
    return field.kind == "decimal" and field.distinct > 1 and len(field.numbers) > 1


def _edges(field: FieldProfile) -> dict[str, Any]:
    edges = {_rounded(edge) for edge in np.quantile(field.numbers, _QUANTILES)}
    return {"kind": "number", "edges": sorted(edges)}


def _linear(field: FieldProfile) -> dict[str, Any]:
    # Outliers would set the scale, and squeeze all other values together.
    usual = field.numbers.clip(*np.quantile(field.numbers, [0.01, 0.99]))
    scale = _rounded(usual.std()) or 1.0
    return {"kind": "linear", "mean": _rounded(usual.mean()), "scale": scale, "clip": 5.0}


def _rounded(value: Any) -> float:
    return float(f"{value:.6g}")
