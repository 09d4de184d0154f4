from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any

import orjson
import typer

from stream_ctr.cli import options, studies
from stream_ctr.cli.output import print_json, printable
from stream_ctr.cli.progress import progress_bar
from stream_ctr.errors import ConfigError


def explain(
    logs: options.Logs = None,
    context: Annotated[
        str | None, typer.Option(metavar="JSON", help="With no LOG: the context's fields.")
    ] = None,
    item: Annotated[
        list[str] | None,
        typer.Option(
            metavar="JSON|COL,COL",
            help="With no LOG: an item's fields. With logs: the columns that describe the item.",
        ),
    ] = None,
    identity: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="The impression. Repeat it for an id's parts."),
    ] = None,
    first: Annotated[
        int, typer.Option(metavar="N", min=1, help="With no --id: how many impressions.")
    ] = 3,
    top: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many contributions. --json has all.")
    ] = 15,
    outcome: studies.Outcome = None,
    clicks: options.Clicks = None,
    label: options.Label = None,
    ignore: options.Ignore = None,
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Show each feature's part in the score of an item, or of logged impressions."""
    from stream_ctr.config import DEFAULT_STORE, load_config

    is_inline = context is not None or any(text.lstrip().startswith("{") for text in item or ())
    if (logs and is_inline) or (not logs and (identity or not item)):
        raise ConfigError("Give either logs, with or without --id, or --context JSON --item JSON.")
    columns = options.column_settings(label, item, ignore) if logs else {}
    settings = load_config(config, {"store": store, "model": model, **columns})
    shared = _fields("--context", context or "{}")
    cases: list[dict[str, Any]] = [
        {"context": shared, "item": _fields("--item", text)} for text in item or () if not logs
    ]
    from stream_ctr.analysis.impressions import find_impressions
    from stream_ctr.analysis.reading import Logs
    from stream_ctr.analysis.weights import load_served
    from stream_ctr.features.to_json import to_json

    served = load_served(settings.store or DEFAULT_STORE, settings.model)
    if logs:
        with progress_bar() as show:
            files = Logs(settings, logs, clicks or (), lambda at, read: show(at, f"{read:,} read"))
            found = find_impressions(files, served.state.settings.features, identity or ())
            cases = [
                {"where": where, "logged_position": position, "context": shown_to, "item": shown}
                for where, position, shown_to, shown in islice(found, 1 if identity else first)
            ]
    explained = [
        (
            case,
            served.explain(to_json({"context": case["context"], "items": [case["item"]]}), outcome),
        )
        for case in cases
    ]
    if as_json:
        print_json({"explanations": [case | asdict(why) for case, why in explained]})
        return
    blocks = [[*_heading(case, why.position), *why.lines(top)] for case, why in explained]
    print("\n\n".join("\n".join(map(printable, lines)) for lines in blocks))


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
