from collections.abc import Iterator
from typing import Annotated, Any

import typer

from stream_ctr.cli import options, studies
from stream_ctr.cli.output import print_json, printable
from stream_ctr.cli.progress import progress_bar

_WIDEST_NAME = 60  # longer ones push their own line's remarks along


def weights(
    logs: studies.Files,
    clicks: options.Clicks = None,
    label: options.Label = None,
    item: options.Item = None,
    ignore: options.Ignore = None,
    top: Annotated[
        int, typer.Option(metavar="N", min=1, max=20_000, help="How many weights to list.")
    ] = 20,
    min_support: Annotated[
        int, typer.Option(metavar="N", min=1, help="Leave out features of fewer examples.")
    ] = 20,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this field, those under it, and their crosses."),
    ] = None,
    outcome: studies.Outcome = None,
    rows: studies.Rows = None,
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    no_guard: options.NoGuard = False,
    as_json: options.Json = False,
) -> None:
    """List a model's strongest weights, and the effect of each number, by the names in some logs."""
    with progress_bar() as show:
        files = studies.study_logs(
            logs,
            clicks,
            label,
            item,
            ignore,
            config,
            None,
            no_guard,
            show,
            store=store,
            model=model,
        )
        from stream_ctr.analysis.weights import load_served, named_weights
        from stream_ctr.config import DEFAULT_STORE

        served = load_served(files.config.store or DEFAULT_STORE, files.config.model)
        fields = [name.strip() for names in field or () for name in names.split(",")]
        found = named_weights(
            served,
            files,
            top=top,
            min_support=min_support,
            fields=fields,
            most_rows=rows,
            outcome=outcome,
        )
    if as_json:
        print_json(found)
    else:
        print("\n".join(map(printable, _lines(found))))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Model {found['model']}, version {found['version']}, on {found['examples']:,} examples, "
        f"{found['positives'] / max(found['examples'], 1):.2%} clicked."
    )
    yield f"Features of fewer than {found['min_support']:,} examples are left out."
    yield ""
    if found["weights"]:
        yield from _table("strongest weights", found["weights"], as_buckets=False)
    else:
        yield "No such feature has a weight. Try a lower --min-support, or `stream-ctr check`."
    for field, buckets in found["numbers"].items():
        yield ""
        yield from _table(field, buckets, as_buckets=True)
    if found["notes"]:
        yield ""
        yield from (f"Note: {note}" for note in found["notes"])


def _table(title: str, rows: list[dict[str, Any]], *, as_buckets: bool) -> Iterator[str]:
    ratios = {"odds_ratio": "odds ratio"}
    if as_buckets and any(row["with_exact_values"] != row["odds_ratio"] for row in rows):
        ratios["with_exact_values"] = "with exact"
    width = min(max(len(row["name"]) for row in rows), _WIDEST_NAME)
    yield f"{'  '.join(ratios.values())}      support  clicked  {title}"
    for row in rows:
        figures = "  ".join(f"{row[ratio]:10.3f}" for ratio in ratios)
        figures += f"  {row['support']:11,}  {row['click_rate']:7.2%}"
        yield f"{figures}  {row['name']:{width}}{_collision(row)}".rstrip()


def _collision(row: dict[str, Any]) -> str:
    is_cut = row["has_more_collisions"]
    if not row["collisions"]:
        return "  ! shares its slot with other features" if is_cut else ""
    commonest, others = row["collides_with"][0], row["collisions"] - 1
    more = f" and {others:,}{'+' * is_cut} more" if others or is_cut else ""
    return f"  ! shares its slot with {commonest['name']} ({commonest['support']:,}){more}"
