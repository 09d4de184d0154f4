"""Fills the page's template."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stream_ctr.analysis.report.model_charts import delay_chart, quality_charts, weight_chart
from stream_ctr.analysis.report.studies import Selection, Tuning
from stream_ctr.analysis.report.study_charts import selection_chart, tuning_charts
from stream_ctr.config import describe_time
from stream_ctr.features.forest import read_forest
from stream_ctr.text import printable
from stream_ctr.training.stored import StoredModel


def render(model: StoredModel, tuning: Tuning | None, selection: Selection | None) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
    )
    templates.filters |= {
        "counted": _counted,
        "number": _number,
        "share": _share,
        "time": _time,
        "visible": printable,
    }
    state, figures = model.state, model.report()
    return templates.get_template("page.html").render(
        model=figures,
        state=state,
        slots=len(model.table),
        trees=len(read_forest(state.settings.features.forest).owners),
        last_time=max((point["time"] or 0 for point in figures["curve"]), default=0),
        fields=sorted(state.fields.items(), key=lambda field: (-field[1], field[0])),
        rules=state.settings.features.model_dump(mode="json", exclude_defaults=True).get(
            "fields", {}
        ),
        charts=[*quality_charts(model), delay_chart(model)],
        weight_chart=weight_chart(model),
        tuning=tuning,
        tuning_charts=tuning and tuning_charts(tuning),
        selection=selection,
        selection_chart=selection and selection_chart(selection),
    )


def _number(value: Any, spec: str = ",") -> str:
    return "\N{EN DASH}" if value is None else format(value, spec)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _share(part: int, whole: int) -> str:
    """Never rounds a few to none, or most to all."""
    text = f"{part / max(whole, 1):.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text) if 0 < part < whole else text


def _time(time: int) -> str:
    return describe_time(time).replace("T", " ").replace("Z", " UTC")
