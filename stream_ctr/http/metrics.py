"""Counts requests, and adds up the counts of all workers, dead ones included.

Each worker writes its own to a shared folder a few times a second. Totals come from the files alone,
so they never go back, whichever worker is asked.
"""

import asyncio
import logging
import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import orjson
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

from stream_ctr.http.archive import Archive
from stream_ctr.monitoring.exposition import cumulative_buckets, model_metrics
from stream_ctr.scoring.scorer import Scorer
from stream_ctr.scoring.usage import add_up

logger = logging.getLogger(__name__)

REQUESTS = "stream_ctr_http_requests_total"
SECONDS = "stream_ctr_http_request_seconds"
ARCHIVED = "stream_ctr_http_archived_total"

_BOUNDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0)
_SHARE_SECONDS = 0.1
_SCORER_COUNTS = ("usage", "calls_with_unknown_fields", "calls_with_missing_fields")

Figures = dict[str, Any]


class Metrics:
    def __init__(self, scorer: Scorer, archive: Archive | None, shared: Path) -> None:
        self._scorer, self._archive = scorer, archive
        self._file = shared / f"{os.urandom(8).hex()}.json"
        self._written = b""
        self._is_failing = False
        self._paths: defaultdict[str, Figures] = defaultdict(
            lambda: {"statuses": Counter(), "counts": [0] * (len(_BOUNDS) + 1), "sum": 0.0}
        )

    def count(self, path: str, status: int, seconds: float) -> None:
        tally = self._paths[path]
        tally["statuses"][status] += 1
        tally["counts"][bisect_left(_BOUNDS, seconds)] += 1
        tally["sum"] += seconds

    @asynccontextmanager
    async def sharing(self) -> AsyncIterator[None]:
        async def keep_sharing() -> None:
            while True:
                self._share()
                await asyncio.sleep(_SHARE_SECONDS)

        task = asyncio.create_task(keep_sharing())
        yield
        task.cancel()
        self._share()

    async def stats(self) -> Figures:
        """The scorer's, with the counts of all workers."""
        own = await asyncio.to_thread(self._scorer.stats)  # a shadow's report can take a second
        return own | _scorer_totals(await self._gather())

    async def exposition(self) -> bytes:
        workers = await self._gather()
        stats = self._scorer.stats(with_shadow=False) | _scorer_totals(workers)
        families = [*model_metrics(stats), *_http_metrics(workers)]
        collector: Any = SimpleNamespace(collect=lambda: families)
        return generate_latest(collector)

    async def _gather(self) -> list[Figures]:
        def others() -> list[Path]:
            return [file for file in self._file.parent.glob("*.json") if file != self._file]

        if others():
            await asyncio.sleep(2 * _SHARE_SECONDS)  # for them to tell of all they have answered
        return [orjson.loads(part) for part in (self._share(), *map(Path.read_bytes, others()))]

    def _share(self) -> bytes:
        stats = self._scorer.stats(with_shadow=False)
        figures = {
            "scorer": {key: stats[key] for key in _SCORER_COUNTS},
            "paths": self._paths,
            "archived": self._archive.outcomes if self._archive else {},
        }
        content = orjson.dumps(figures, option=orjson.OPT_NON_STR_KEYS)
        if content != self._written:
            try:
                self._file.parent.mkdir(mode=0o700, exist_ok=True)  # old folders get cleaned away
                (draft := self._file.with_suffix(".new")).write_bytes(content)
                draft.replace(self._file)
                self._written, self._is_failing = content, False
            except OSError as error:
                if not self._is_failing:
                    logger.error("Cannot share this worker's counts, so totals lag: %s", error)
                self._is_failing = True
        return content


def _scorer_totals(workers: list[Figures]) -> Figures:
    return dict(add_up(worker["scorer"] for worker in workers))


def _http_metrics(workers: list[Figures]) -> Iterator[Metric]:
    requests = CounterMetricFamily(REQUESTS, "Requests answered.", labels=["path", "status"])
    seconds = HistogramMetricFamily(SECONDS, "Time from headers to answer.", labels=["path"])
    for path in sorted({path for worker in workers for path in worker["paths"]}):
        tallies = [worker["paths"][path] for worker in workers if path in worker["paths"]]
        statuses = sum((Counter(tally["statuses"]) for tally in tallies), Counter())
        for status, count in sorted(statuses.items()):
            requests.add_metric([path, status], count)
        counts, total = (add_up(tally[key] for tally in tallies) for key in ("counts", "sum"))
        seconds.add_metric([path], cumulative_buckets(_BOUNDS, counts), total)
    archived = CounterMetricFamily(ARCHIVED, "Sampled requests.", labels=["outcome"])
    for outcome, count in add_up(worker["archived"] for worker in workers).items():
        archived.add_metric([outcome], count)
    yield from (requests, seconds, archived)
