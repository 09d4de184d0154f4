"""Scores and ranks candidates in the caller's process."""

import os
import time
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_ctr.config import SECOND
from stream_ctr.errors import RequestError
from stream_ctr.features.problems import MAX_REQUEST_ITEMS
from stream_ctr.features.to_json import to_json
from stream_ctr.monitoring.figures import state_figures, with_ages
from stream_ctr.scoring.desk import Result
from stream_ctr.scoring.explanation import Explanation
from stream_ctr.scoring.mirror import Mirror
from stream_ctr.scoring.ordering import Order, count_picks, outcome_chances, put_in_order
from stream_ctr.scoring.requests import (
    Fields,
    as_list,
    check_explore,
    check_k,
    check_min_score,
    check_seed,
    insist_on_items,
    read_options,
)
from stream_ctr.scoring.served import Served
from stream_ctr.scoring.shadow import Challenger, Shadow
from stream_ctr.scoring.usage import Usage
from stream_ctr.scoring.vocabulary import Complaints, items_unknown
from stream_ctr.scoring.warm_up import warm_up


@dataclass(slots=True)
class Ranked:
    """One entry of `Scorer.rank`'s result.

    >>> [best] = scorer.rank({"country": "JP"}, [{"id": "sku1"}, {"id": "sku9"}], k=1)
    >>> best.index, best.item
    (1, {'id': 'sku9'})
    """

    index: int  # in the items given
    score: float  # the model's probability of a click, which is what to log
    item: Any
    version: str  # of the model that scored it
    value: float  # what it was ranked by: the score, unless given `worth`, `bids` or `explore`


class Scored(NamedTuple):
    scores: NDArray[np.float64]
    version: str
    order: Order | None  # if ranking
    outcomes: dict[str, NDArray[np.float64]] | None  # if not, and the model has several


class Scorer:
    """Predicts clicks with a copy of a model, which a background thread keeps up to date.

    Calls never wait on the network, and each sees one whole version. A scorer may be shared between
    threads, and carries on in a forked child.

    >>> with Scorer.open("redis://localhost:6379/0") as scorer:
    ...     best = scorer.rank({"country": "JP"}, [{"id": "sku1"}, {"id": "sku9"}], k=1)
    """

    def __init__(self, mirror: Mirror, shadow: Challenger | None, *, strict: bool) -> None:
        """Use `Scorer.open`."""
        self._mirror, self._complaints, self._usage = mirror, Complaints(strict=strict), Usage()
        self._shadow = shadow and Shadow(shadow)
        self._mirrors = [mirror, shadow] if shadow else [mirror]
        for each in self._mirrors:
            weakref.finalize(self, each.close)

    @classmethod
    def open(
        cls,
        store: str | os.PathLike[str],
        model: str | None = None,
        *,
        cache: str | os.PathLike[str] | None = None,
        strict: bool = False,
        wait: float = 0.0,
        shadow: str | None = None,
    ) -> Self:
        """Load a model, and compile what scoring needs.

        store: a Redis URL or a file's path.
        model: its name; by default the store's served model, whichever is promoted.
        cache: a file in which to keep a copy, to start from when the store is away.
        strict: raise `RequestError` when a call's fields differ from the logged ones.
        wait: how many seconds to wait for the store, and for the model to be fit to serve.
        shadow: a challenger that scores a sample of the calls too; see `stats()["shadow"]`.
            If it cannot be loaded, the scorer starts without it and keeps trying.
        """
        mirror = Mirror(os.fspath(store), model, Path(cache).absolute() if cache else None, wait)
        challenger = Challenger(os.fspath(store), shadow) if shadow else None
        warm_up(mirror.served)
        mirror.start()
        return cls(mirror, challenger, strict=strict)

    def score(self, context: Fields | None, items: Iterable[Fields]) -> NDArray[np.float64]:
        """Each item's probability of a click, if it were shown in the first position."""
        return self._score_all(self._served(), context, items).scores

    def rank(
        self,
        context: Fields | None,
        items: Iterable[Fields],
        k: int | None = None,
        *,
        min_score: float | None = None,
        worth: Mapping[str, ArrayLike] | None = None,
        bids: ArrayLike | None = None,
        explore: bool | float = False,
        seed: int | None = None,
    ) -> list[Ranked]:
        """The best `k` items, or all of them, best first. Ties stay in the order given.

        min_score: leave out the items that score below it, even if that is all of them.
        worth: rank by expected value, given each outcome's worth: a number, or one for each item.
        bids: one for each item, to multiply its score or expected value by.
        explore: give little-known items a chance, by Thompson sampling. True is a strength of 1.
        seed: makes that repeatable. Give each request its own.
        """
        k, min_score = check_k(k), check_min_score(min_score)
        strength, seed = 0.0 if explore is False else check_explore(explore), check_seed(seed)
        served, candidates = self._served(), as_list(items)
        request = to_json({"context": context, "items": candidates})
        is_by_score = min_score is None and worth is None and bids is None and not strength
        picks = count_picks(len(candidates), k) if is_by_score else 0
        result, seconds = self._score(served, request, True, MAX_REQUEST_ITEMS, strength > 0, picks)
        if best := result.best:  # the usual call, which is too short to afford more of NumPy
            scores = values = list(map(result.scores.item, best))
        else:
            names = served.vocabulary.outcomes
            order = put_in_order(result, names, k, min_score, worth, bids, strength, seed)
            best, scores = order.indexes.tolist(), result.scores[order.indexes].tolist()
            values = scores if is_by_score else order.values[order.indexes].tolist()
        self._count(served, request, result, seconds)
        chosen = map(candidates.__getitem__, best)
        return list(map(Ranked, best, scores, chosen, repeat(served.version), values))

    def outcomes(
        self, context: Fields | None, items: Iterable[Fields]
    ) -> dict[str, NDArray[np.float64]]:
        """For "none" and each of the model's outcomes, each item's chance that it is the furthest."""
        served = self._served()
        return outcome_chances(self._score_all(served, context, items), served.vocabulary.outcomes)

    def explain(
        self, context: Fields | None, item: Fields, outcome: str | None = None
    ) -> Explanation:
        """Why an item has the score that `score` gives it: each feature's part of the logit.

        In a model with several outcomes it is the logit of one, by default the first, against none.
        The first call may compile. No call counts in `stats`, and `strict` does not apply.
        """
        if not isinstance(item, Mapping):
            raise RequestError("item should be one candidate's dict of fields.", "item")
        return self._served().explain(to_json({"context": context, "items": [item]}), outcome)

    def score_json(
        self, body: bytes, *, ranking: bool, most_items: int = MAX_REQUEST_ITEMS
    ) -> Scored:
        """Score `{"context": …, "items": […]}` and its options, without making objects of it."""
        served = self._served()
        result, seconds = self._score(served, body, ranking, min(most_items, MAX_REQUEST_ITEMS))
        if not len(result.scores):
            insist_on_items(body)
        names, order, outcomes = served.vocabulary.outcomes, None, None
        if ranking:
            order = put_in_order(result, names, **read_options(body, result.option_starts))
        elif len(names) > 1:
            outcomes = outcome_chances(result, names)
        self._count(served, body, result, seconds)
        return Scored(result.scores, served.version, order, outcomes)

    @property
    def version(self) -> str:
        """The commit being served."""
        return self._served().version

    @property
    def age(self) -> float:
        """Seconds since that commit."""
        return max(time.time() - self._served().state.committed_at / SECOND, 0.0)

    def stats(self, *, with_shadow: bool = True) -> dict[str, Any]:
        """The served model's figures, whether the store is being followed, and this scorer's use.

        with_shadow: include the shadow's report, which first compares the calls that are waiting.
        """
        served = self._served()
        return {
            **with_ages(state_figures(served.state), time.time()),
            "version": served.version,
            "usage": self._usage.figures(),
            "store_problem": self._mirror.problem,
            "pinned": self._mirror.is_pinned,
            "shadow": self._shadow.report() if self._shadow and with_shadow else None,
            **self._complaints.figures(),
        }

    def close(self) -> None:
        """Stop following the store. Calls still work, with the last version."""
        for mirror in self._mirrors:
            mirror.close()
            mirror.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _served(self) -> Served:
        if self._mirror.pid != os.getpid():  # some servers fork without telling Python
            for mirror in self._mirrors:
                mirror.restart_in_child()
        return self._mirror.served

    def _score_all(self, served: Served, context: Fields | None, items: Iterable[Fields]) -> Result:
        request = to_json({"context": context, "items": as_list(items)})
        result, seconds = self._score(served, request, False)
        self._count(served, request, result, seconds)
        return result

    def _score(
        self,
        served: Served,
        request: bytes,
        ranking: bool,
        most_items: int = MAX_REQUEST_ITEMS,
        explores: bool = False,
        picks: int = 0,
    ) -> tuple[Result, float]:
        """With the seconds that it took."""
        started = time.perf_counter()
        result = served.score(request, most_items, explores, picks)
        seconds, check = time.perf_counter() - started, result.check
        if check.unknown or check.missing:
            self._complaints.note(check)
        if ranking and not check.knows_items:
            raise items_unknown(check, served.state.fields)
        return result, seconds

    def _count(self, served: Served, request: bytes, result: Result, seconds: float) -> None:
        """Once nothing can refuse the call any more."""
        self._usage.record(result.scores, seconds)
        if self._shadow:
            self._shadow.offer(request, result.scores, served)
