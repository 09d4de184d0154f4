"""Turns a choice of fields and crosses into a model's settings."""

from collections.abc import Iterable, Sequence
from typing import Any

from stream_ctr.analysis.config_file import config_text, model_document
from stream_ctr.config import Config, FeatureSettings, FieldSettings
from stream_ctr.features.plan import lineage
from stream_ctr.features.shapes import SIDES


def keeping_only(
    features: FeatureSettings,
    selected: Sequence[str],
    crosses: Iterable[Sequence[str]],
    seen: Iterable[str],
) -> FeatureSettings:
    """Both sides are ignored but for `selected`, so a field that turns up later is ignored too."""
    ignored, rules = FieldSettings(kind="ignore"), features.fields
    fields = dict.fromkeys(SIDES, ignored)
    for name in selected:
        inherited = next(
            (rules[above] for above in lineage(name) if above in rules), FieldSettings()
        )
        fields[name] = rules.get(name) or inherited.model_copy(update={"missing": False})
    # A name covers the fields under it.
    for name in (*seen, *rules):
        if name not in fields and any(above in selected for above in lineage(name)):
            fields[name] = ignored
    chosen = {"crosses": tuple(map(tuple, crosses)), "fields": fields}
    return FeatureSettings.model_validate(dict(features) | chosen)


def selected_config(config: Config, report: dict[str, Any]) -> str:
    seen = [entry["field"] for entry in report["evidence"]]
    features = keeping_only(config.features, report["selected"], report["crosses"], seen)
    notes = [
        "The fields and crosses that `stream-ctr select` chose. Use it with --config.",
        "Any other field is ignored, even one that turns up later.",
    ]
    return config_text(model_document(config.model_copy(update={"features": features})), notes)
