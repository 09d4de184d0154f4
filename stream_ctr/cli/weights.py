from collections.abc import Iterator
from typing import Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import listed, number, option
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.studies import studying
from stream_ctr.cli.takes import takes

_WIDEST_NAME = 60  # longer ones push their own line's remarks along


@takes(*shared.LABELLED_LOGS, *shared.MODEL)
def weights(
    flags: Flags,
    logs: shared.Logs,
    top: Annotated[int, number("How many weights to list.", 1, 20_000)] = 20,
    min_support: Annotated[int, number("Leave out features of fewer examples.", 1)] = 20,
    field: Annotated[
        list[str] | None, option("FIELD,FIELD", "Only these, those under them, and their crosses.")
    ] = None,
    outcome: shared.Outcome = None,
    rows: shared.Rows = None,
) -> None:
    """List a model's strongest weights, and the effect of each number.

    A model keeps only hashes, so the names come from the logs.
    """
    with studying(flags, logs) as (studied, _):
        from stream_ctr.analysis.explanation.served import load_served
        from stream_ctr.analysis.explanation.weights import named_weights

        found = named_weights(
            load_served(flags.store_address(), flags.settings.model),
            studied,
            top=top,
            min_support=min_support,
            fields=listed(field),
            most_rows=rows,
            outcome=outcome,
        )
    flags.print(found, _lines(found))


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
