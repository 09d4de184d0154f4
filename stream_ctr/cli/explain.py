from dataclasses import asdict, replace
from itertools import islice
from typing import Annotated, Any

import orjson

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import number, option
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.studies import studying
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError


@takes("clicks", "label", "ignore", *shared.MODEL)
def explain(
    flags: Flags,
    logs: shared.OptionalLogs = None,
    context: Annotated[str | None, option("JSON", "With no LOG: the context's fields.")] = None,
    item: Annotated[
        list[str] | None,
        option(
            "JSON|COL,COL",
            "With no LOG: an item's fields. With logs: the columns that describe the item.",
        ),
    ] = None,
    identity: Annotated[
        list[str] | None,
        option("ID", "Find this impression, in any row. Repeat it for an id's parts.", "--id"),
    ] = None,
    rows: Annotated[int, shared.ROWS] = 3,
    top: Annotated[int, number("How many contributions to list. --json has all.", 1)] = 15,
    outcome: shared.Outcome = None,
) -> None:
    """Show each feature's part in a score.

    The score is of an item given as JSON, or of logged impressions.
    """
    is_inline = context is not None or any(text.lstrip().startswith("{") for text in item or ())
    if (logs and is_inline) or (not logs and (identity or not item)):
        raise ConfigError("Give either logs, with or without --id, or --context JSON --item JSON.")
    if not logs:
        flags.warn_unused(("clicks", "label", "ignore"), "without logs")
        flags = replace(flags, label=None, item=None, ignore=None)
    shown_to = _fields("--context", context or "{}")
    cases: list[dict[str, Any]] = [
        {"context": shown_to, "item": _fields("--item", text)} for text in item or () if not logs
    ]
    address = flags.store_address()
    from stream_ctr.analysis.explanation.impressions import find_impressions
    from stream_ctr.analysis.explanation.served import load_served
    from stream_ctr.features.to_json import to_json

    served = load_served(address, flags.settings.model)
    if logs:
        with studying(flags, logs, labelled=False) as (studied, _):
            found = find_impressions(studied, served.state.settings.features, identity or ())
            keys = "where", "logged_position", "context", "item"
            cases = [
                dict(zip(keys, each, strict=True))
                for each in islice(found, 1 if identity else rows)
            ]
    explanations, lines = [], []
    for case in cases:
        why = served.explain(
            to_json({"context": case["context"], "items": [case["item"]]}), outcome
        )
        explanations.append(case | asdict(why))
        lines += ["", *_heading(case, why.position), *why.lines(top)]
    flags.print({"explanations": explanations}, lines[1:])


def _fields(flag: str, text: str) -> orjson.Fragment:
    """Passed on as it was typed, as parsing would round a long id."""
    try:
        is_object = isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError as error:
        raise ConfigError(f"{flag} is not valid JSON: {error}.") from None
    if not is_object:
        raise ConfigError(f"""{flag} should be a JSON object, such as '{{"id": "sku9"}}'.""")
    return orjson.Fragment(text.replace("\n", " "))


def _heading(case: dict[str, Any], scored_at: int | None) -> list[str]:
    if "where" not in case:
        return []
    shown_at = case["logged_position"]
    if None in (shown_at, scored_at) or shown_at == scored_at:
        return [case["where"]]
    return [f"{case['where']} (shown in position {shown_at}, scored for position {scored_at})"]
