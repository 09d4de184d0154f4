"""One worker's routes. A request's bytes go to the scorer as they came."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from swagger_ui_bundle import swagger_ui_path

from stream_ctr.errors import RequestError
from stream_ctr.http import openapi
from stream_ctr.http.admission import check_token, read_body
from stream_ctr.http.archive import Archive
from stream_ctr.http.metrics import Metrics
from stream_ctr.http.refusals import Json, RefusedError, diagnose
from stream_ctr.http.settings import ServeSettings
from stream_ctr.scoring.scorer import Scorer

logger = logging.getLogger(__name__)

_RANK, _SCORE = "/v1/rank", "/v1/score"
# A longer body is scored in a thread, so that the loop stays free. For a shorter one, changing threads
# would cost about as much as the scoring.
_INLINE_BYTES = 32 << 10


class _PageAssets(StaticFiles):
    """Only what our page uses: Swagger's folder also has pages that fetch from other hosts."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        if path not in openapi.ASSETS:
            raise HTTPException(404)
        return await super().get_response(path, scope)


class Service:
    """An ASGI application. `shared` is a folder in which the workers pool their counts."""

    def __init__(self, settings: ServeSettings, scorer: Scorer, shared: Path) -> None:
        self._settings, self._scorer = settings, scorer
        self._archive = (
            Archive(settings.archive, settings.archive_rate) if settings.archive else None
        )
        self._metrics = Metrics(scorer, self._archive, shared)
        # Few, as the scorer keeps buffers for each that are many times the size of a body.
        self._threads = ThreadPoolExecutor(2, "stream-ctr scoring")
        routes = [
            Route(_RANK, self._answer, methods=["POST"]),
            Route(_SCORE, self._answer, methods=["POST"]),
            Route("/v1/stats", self._stats),
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/metrics", self._scrape),
            Route("/openapi.json", Json(openapi.describe(settings)), methods=["GET"]),
            Route("/docs", HTMLResponse(openapi.PAGE), methods=["GET"]),
        ]
        self._paths = [route.path for route in routes]
        self._routed = Starlette(
            routes=[*routes, Mount("/docs", _PageAssets(directory=swagger_ui_path))],
            exception_handlers={HTTPException: self._no_route},
            lifespan=self._lifespan,
        )
        self._routed.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._routed(scope, receive, send)
        start, path = time.perf_counter(), scope["path"]

        def send_and_count(message: Message) -> Awaitable[None]:
            if "status" in message:
                label = path if path in self._paths else "other"
                self._metrics.count(label, message["status"], time.perf_counter() - start)
            return send(message)

        handle: ASGIApp = self._routed
        try:
            if self._settings.token and path.startswith("/v1/"):
                check_token(scope, self._settings.token)
            # Past the router and its middleware, which take half as long as scoring 100 items.
            if path in (_RANK, _SCORE) and scope["method"] == "POST":
                handle = await self._answer(Request(scope, receive))
        except RefusedError as refusal:
            handle = refusal.response(body_was_read=False)
        except Exception:
            logger.exception("A request to %s failed.", path)
            failure = RefusedError(500, "The service failed. Its log says why.", "service")
            handle = failure.response(body_was_read=False)
        await handle(scope, receive, send_and_count)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        async with self._metrics.sharing():
            yield
            if self._archive:
                self._archive.close()

    async def _answer(self, request: Request) -> Response:
        body = await read_body(request.scope, request.receive, self._settings.max_body_bytes)
        path = request.scope["path"]
        if len(body) <= _INLINE_BYTES:
            return self._score(path, body)
        return await asyncio.wrap_future(self._threads.submit(self._score, path, body))

    def _score(self, path: str, body: bytes) -> Response:
        try:
            scores, version, order, outcomes = self._scorer.score_json(
                body, ranking=path == _RANK, most_items=self._settings.max_items
            )
        except RequestError as error:
            return diagnose(error, body).response(body_was_read=True)
        if order is None:
            several = {"outcomes": outcomes} if outcomes else {}
            response = Json({"version": version, "scores": scores, **several})
        else:
            best = zip(order.indexes.tolist(), scores[order.indexes].tolist(), strict=True)
            ranked = [{"index": index, "score": score} for index, score in best]
            if order.values is not scores:
                for each, value in zip(ranked, order.values[order.indexes].tolist(), strict=True):
                    each["value"] = value
            response = Json({"version": version, "ranked": ranked})
        if self._archive:
            self._archive.offer(path, body, bytes(response.body))
        return response

    async def _stats(self, _: Request) -> Response:
        return Json(await self._metrics.stats())

    async def _health(self, _: Request) -> Response:
        return Json({"status": "ok"})

    async def _readiness(self, _: Request) -> Response:
        """Ready even if stale, as an outage of the store would fail every replica at once.

        The problem's text names the store, so it is left to /v1/stats, behind the token.
        """
        stats = self._scorer.stats(with_shadow=False)
        status = "stale" if stats["store_problem"] else "ok"
        return Json({"status": status, **{key: stats[key] for key in ("model", "version", "age")}})

    async def _scrape(self, _: Request) -> Response:
        return Response(await self._metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _no_route(self, _: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        if error.status_code == 405:
            allowed = (error.headers or {}).get("Allow", "GET, HEAD")
            refusal = RefusedError(405, f"This path takes {allowed}.", "method", {"allow": allowed})
        else:
            refusal = RefusedError(404, f"The paths are {', '.join(self._paths)}.", "path")
        return refusal.response(body_was_read=False)
