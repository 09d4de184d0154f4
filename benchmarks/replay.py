"""Learning from files: stream-ctr with its join, against Vowpal Wabbit on rows already joined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks import product, vowpal
from benchmarks.data import variants
from benchmarks.data.criteo import CRITEO
from benchmarks.data.forms import as_labelled_table, as_tables, gzipped
from benchmarks.data.logs import Logs, Traffic, generate
from benchmarks.data.shop import SHOP, VOWPAL_CROSSES
from benchmarks.report import Row, Table, progress
from benchmarks.timing import REPEATS, best_runs

EVENTS = 3_000_000
OTHER_EVENTS = 1_000_000  # as a million take about a gigabyte of disk for each workload
FEW_EVENTS = 10_000  # where start-up is all that shows


@dataclass(frozen=True)
class Workload:
    about: str
    traffic: Traffic = CRITEO
    form: Callable[[Logs], Logs] = lambda logs: logs
    vowpal_options: tuple[str, ...] = ()
    events: int = OTHER_EVENTS

    def logs(self, events: int) -> Logs:
        return self.form(generate(self.traffic, events))


WORKLOADS = {
    "criteo": Workload("compact JSON Lines of 13 counts and 26 categories", events=EVENTS),
    "spaced": Workload("as Python's json.dumps writes them", variants.SPACED),
    "chinese": Workload(r"spaced, with 2 to 4 \u escapes for each category", variants.CHINESE),
    "floats": Workload("floats of 2 to 17 decimals for the counts", variants.FLOATS),
    "lists": Workload("22 of the fields in four lists", variants.LISTS),
    "nested": Workload("the fields two objects deeper", variants.NESTED),
    "mapped": Workload("another shape, with every field renamed by a config", variants.MAPPED),
    "shuffled": Workload("the keys in another order in every event", variants.SHUFFLED),
    "crossed": Workload(
        "a shop's 10 context and 6 item fields, all crossed", SHOP, vowpal_options=VOWPAL_CROSSES
    ),
    "gzip": Workload("criteo, gzipped for both programs", form=gzipped),
    "csv": Workload("criteo, in two tables", form=partial(as_tables, suffix=".csv")),
    "csv-label": Workload("in one, already joined", form=partial(as_labelled_table, suffix=".csv")),
    "csv-gzip": Workload(
        "csv, gzipped for both programs", form=lambda logs: gzipped(as_tables(logs, ".csv"))
    ),
    "parquet": Workload("criteo, in two tables", form=partial(as_tables, suffix=".parquet")),
    "parquet-label": Workload(
        "in one, already joined", form=partial(as_labelled_table, suffix=".parquet")
    ),
}
NOTE = f"""Whole processes with saving, best of {REPEATS}, warm caches. Both learned every event.
Losses are progressive, at each program's default learning rates.
{vowpal.NAME} gets the same rows in its own text, labelled and without ids or times: a category
as its bare value in UTF-8, a count as a letter and its digits, a float as letter:value. So its
text is the same however the JSON is laid out. For crossed it gets two namespaces and -q ci."""


def compare(name: str, events: int) -> Row:
    workload = WORKLOADS[name]
    logs = workload.logs(events)
    progress(f"  {name}, {events:,} events")
    product.replay(workload.logs(FEW_EVENTS))  # so that Numba has compiled all that it needs
    logs.warm_page_cache()
    ours, theirs = best_runs(
        {
            product.NAME: lambda: product.replay(logs),
            vowpal.NAME: lambda: vowpal.replay(logs, *workload.vowpal_options),
        }
    ).values()
    return {
        "workload": name,
        "events": events,
        **ours.cells(events),
        "vw_seconds": theirs.seconds,
        "vw_rss_mb": theirs.peak_mb,
        "vw_log_loss": theirs.log_loss,
        "speed_ratio": theirs.seconds / ours.seconds,
    }


def run(events: int | None, names: Sequence[str]) -> Table:
    rows = [
        compare(name, size)
        for name in names
        for size in ([events] if events else [FEW_EVENTS, WORKLOADS[name].events])
    ]
    about = [f"{name}: {WORKLOADS[name].about}." for name in names]
    return Table(f"Replay, beside {vowpal.NAME}", rows, "\n".join([NOTE, *about]))
