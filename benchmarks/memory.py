"""Whether replay's peak memory grows with its input."""

from benchmarks import product, replay
from benchmarks.data.criteo import CRITEO
from benchmarks.data.logs import generate
from benchmarks.report import Row, Table

EVENTS = replay.EVENTS


def run(events: int) -> Table:
    # Compiling takes more memory than learning.
    product.replay(generate(CRITEO, replay.FEW_EVENTS))
    rows: list[Row] = []
    for size in (events, 10 * events):
        logs = generate(CRITEO, size, suffix=".zst", joined=False)
        rows.append({"events": size, "clicks": logs.positives, **product.replay(logs).cells(size)})
        rows[-1]["memory_ratio"] = rows[-1]["peak_rss_mb"] / rows[0]["peak_rss_mb"]
    return Table(
        "Peak memory in replay",
        rows,
        "One run each. Every id is distinct, and every event was learned.",
    )
