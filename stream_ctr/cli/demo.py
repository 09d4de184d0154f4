import logging
import sys
from typing import TYPE_CHECKING, Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import number, setting, switch
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.output import logs_json, print_json
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from stream_ctr.simulation.judging import ClickRates
    from stream_ctr.simulation.trial import LossSpan, Outcome, Ranking

_EVENTS = 200_000
_BAR_WIDTH = 24
_START_SERVICES = 'eval "$(scripts/services up)"'


@takes("kafka", without="config")
def demo(
    flags: Flags,
    live: Annotated[
        bool, switch("live", "Run through Kafka and Redis, and clean up afterwards.")
    ] = False,
    store: Annotated[str | None, setting("store", "URL", "With --live: a Redis URL.")] = None,
    events: Annotated[int, number("Impressions to learn from.", 10_000, 5_000_000)] = _EVENTS,
    seed: shared.Seed = 0,
) -> None:
    """Watch it learn from a simulated shop, and rank.

    It needs no servers, and keeps nothing.
    """
    kafka = flags.kafka
    if live and not (kafka and store):
        raise ConfigError(
            "--live needs --kafka HOST:PORT and --store redis://HOST:PORT/0. "
            f"In a clone, this starts both and sets their variables: {_START_SERVICES}"
        )
    if not live and flags.typed & {"kafka", "store"}:
        raise ConfigError("The demo uses --kafka and --store only with --live.")
    from rich.console import Console

    outcome = _run(seed, events, (kafka, store) if live and kafka and store else None)
    if flags.as_json:
        print_json(_figures(outcome))
    else:
        console = Console(highlight=False)
        with console.capture() as page:  # Rich would exit with a code of its own on a closed pipe
            _show(console, outcome, live=live)
        print(page.get(), end="")


def _run(seed: int, events: int, servers: tuple[str, str] | None) -> "Outcome":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    from stream_ctr.cli.signals import stoppable_runtime

    runtime = stoppable_runtime()
    logging.getLogger("stream_ctr").setLevel(logging.WARNING)
    console = Console(stderr=True, highlight=False, quiet=logs_json())
    through = ", through Kafka and Redis" if servers else ""
    console.print(f"Learning from {events:,} impressions of a simulated shop{through}.")
    console.print("The first run on a machine also compiles, which takes longer.", style="dim")
    with Progress(
        "{task.description:<10}",
        BarColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task("Starting", total=events + 1)  # a full bar stops its clock
        from stream_ctr.simulation.trial import run_trial
        from stream_ctr.simulation.venues import in_temporary_folder, on_servers

        def on_progress(stage: str, done: int) -> None:
            progress.update(task, description=stage, completed=done)

        with on_servers(*servers) if servers else in_temporary_folder() as venue:
            return run_trial(venue, seed, events, on_progress, runtime)


def _figures(outcome: "Outcome") -> dict[str, Any]:
    return {
        **outcome.training,
        "losses": [span._asdict() for span in outcome.losses],
        "rankings": [
            {"context": context, "top": [pick._asdict() for pick in top]}
            for context, top in outcome.rankings
        ],
        "click_rates": outcome.click_rates._asdict(),
    }


def _show(console: "Console", outcome: "Outcome", *, live: bool) -> None:
    from rich.padding import Padding

    from stream_ctr.simulation.trial import CANDIDATES, REQUESTS

    def section(title: str, table: "Table") -> None:
        console.print(f"\n[bold]{title}[/]")
        console.print(Padding(table, (0, 0, 0, 2), expand=False))

    section("1. Its log loss falls as it learns, one event at a time", _loss_table(outcome.losses))
    section(
        f"2. It ranks the same {CANDIDATES} items differently for each user",
        _ranking_table(outcome.rankings),
    )
    section(
        f"3. Its top pick gets more clicks (true rates, over {REQUESTS:,} fresh requests)",
        _rate_table(outcome.click_rates),
    )
    console.print("\n[bold]Try next[/]")
    for purpose, commands in _next_steps(live=live):
        console.print(f"   # {purpose}", style="dim")
        for command in commands:
            console.print(f"   {command}", style="cyan", markup=False, soft_wrap=True)


def _table(*headings: str, figures: tuple[int, ...]) -> "Table":
    from rich.table import Table

    table = Table(box=None, header_style="dim", show_header=any(headings))
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index in figures else "left", no_wrap=True)
    return table


def _bar(share: float, colour: str) -> str:
    block = "■" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return f"[{colour}]{block * round(_BAR_WIDTH * share)}[/]"


def _loss_table(spans: "list[LossSpan]") -> "Table":
    table = _table("impressions", "expected loss", "best possible", "gap", "", figures=(0, 1, 2, 3))
    gaps = [span.expected_loss - span.best_possible for span in spans]
    for span, gap in zip(spans, gaps, strict=True):
        losses = (f"{loss:.4f}" for loss in (span.expected_loss, span.best_possible, gap))
        table.add_row(f"{span.until:,}", *losses, _bar(gap / max(gaps), "yellow"))
    return table


def _ranking_table(rankings: "list[Ranking]") -> "Table":
    table = _table("user", "item", "category", "price", "predicted", "true", figures=(3, 4, 5))
    for context, top in rankings:
        for place, (item, predicted, true) in enumerate(top):
            table.add_row(
                "" if place else f"{context['user']}, a {context['segment']}",
                item["id"],
                item["category"],
                f"{item['price']:.2f}",
                f"{predicted:.1%}",
                f"{true:.1%}",
            )
    return table


def _rate_table(rates: "ClickRates") -> "Table":
    table = _table("", "", "", figures=(1,))
    names = ("random", "most popular", "stream-ctr", "best possible")
    for name, rate in zip(names, rates, strict=True):
        ours = name == "stream-ctr"
        bar = _bar(rate / rates.best_possible, "green" if ours else "dim")
        table.add_row(name, f"{rate:.1%}", bar, style="bold" if ours else "")
    return table


def _next_steps(*, live: bool) -> list[tuple[str, list[str]]]:
    on_files = [
        "stream-ctr simulate --out shop",
        "stream-ctr replay shop/impressions.jsonl --clicks shop/clicks.jsonl",
    ]
    in_real_time = [
        "stream-ctr simulate --click-delay 200ms --events 10000",
        "stream-ctr train --window 6s --grace 2s --until-caught-up",
    ]
    return [
        ("Make logs, see what the events look like, and train a model to keep", on_files),
        ("Publish ten seconds of traffic to Kafka, and train a model to keep", in_real_time)
        if live
        else ("The same demo on a real Kafka and Redis (in a clone)", ["scripts/demo --live"]),
    ]
