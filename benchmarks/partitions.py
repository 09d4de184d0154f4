"""Whether a live trainer's time and peak memory grow with its topics' partitions."""

from functools import partial

from benchmarks import broker, live
from benchmarks.data.criteo import CRITEO
from benchmarks.data.logs import generate
from benchmarks.readers import READERS
from benchmarks.report import Row, Table
from benchmarks.timing import REPEATS, best_runs

EVENTS = 1_000_000
FEW, MANY = broker.PARTITIONS, 10 * broker.PARTITIONS


def run(events: int) -> Table:
    logs = generate(CRITEO, events, joined=False)
    with broker.own_services() as services:
        backlogs = [
            broker.publish_backlog(
                services, broker.Topics(logs, f"impressions-{n}", f"clicks-{n}", n)
            )
            for n in (FEW, MANY)
        ]
        runs = best_runs(
            {
                (client, str(topics.partitions)): partial(live.train, services, topics, client)
                for client in READERS
                for topics in backlogs
            }
        )
    rows: list[Row] = [
        {
            "client": client,
            "partitions": int(partitions),
            **best.cells(events),
            "time_ratio": best.seconds / runs[client, str(FEW)].seconds,
            "memory_ratio": (best.peak_mb or 0) / (runs[client, str(FEW)].peak_mb or 1),
        }
        for (client, partitions), best in runs.items()
    ]
    return Table(
        f"The same live backlog of {events:,} Criteo-shaped events in more partitions",
        rows,
        f"Whole processes, best of {REPEATS}. Kafka and Redis share the machine.",
    )
