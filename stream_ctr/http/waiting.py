"""Answers on the service's port while its model is awaited: alive, but not ready."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import Receive, Scope, Send

from stream_ctr.http.refusals import Json, RefusedError

_DRAIN_SECONDS = 2


async def _answer(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"] == "/healthz":
        await Json({"status": "ok"})(scope, receive, send)
    else:
        waiting = "The service is waiting for its model. Its log says why."
        refusal = RefusedError(503, waiting, "service", {"retry-after": "1"})
        await refusal.response(body_was_read=False)(scope, receive, send)


@contextmanager
def answering_probes(listener: socket.socket, options: dict[str, Any]) -> Iterator[None]:
    """With Uvicorn's `options`. Nothing of it is left afterwards, for a fork to copy."""
    config = uvicorn.Config(
        _answer, loop="asyncio", lifespan="off", timeout_graceful_shutdown=_DRAIN_SECONDS, **options
    )
    config.load()  # here, as two threads that import at once can deadlock
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
