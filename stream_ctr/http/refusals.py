"""Every way of saying no: a status, what is wrong, and where in the request."""

import asyncio
from contextlib import suppress
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stream_ctr.errors import RequestError, TooLargeError

_LINGER_SECONDS = 1.0


class RefusedError(Exception):
    def __init__(
        self, status: int, what: str, where: str, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(what)
        self.status, self.where, self.headers = status, where, headers or {}

    def response(self, *, body_was_read: bool) -> Response:
        kind = Json if body_was_read else _LastJson
        return kind({"error": str(self), "where": self.where}, self.status, self.headers)


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


class _LastJson(Json):
    """Closes the connection, as the server would otherwise read the rest of any body.

    Closing on a client that is still sending would reset the connection and lose it the answer. So
    the answer goes first, and what comes is thrown away for a moment.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [*self.raw_headers, (b"connection", b"close")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


def diagnose(error: RequestError, body: bytes) -> RefusedError:
    """The scanner knows what is wrong but not where, so a refused body is parsed again."""
    if isinstance(error, TooLargeError):
        return RefusedError(413, str(error), "items")
    try:
        request = orjson.loads(body)
    except orjson.JSONDecodeError as syntax:
        where = f"line {syntax.lineno}, column {syntax.colno}"
        return RefusedError(400, f"The body is not valid JSON: {syntax.msg}.", where)
    if not isinstance(request, dict):
        return RefusedError(422, 'The body should be a JSON object with "items".', "body")
    return RefusedError(422, str(error), error.where or _first_misshapen(request))


def _first_misshapen(request: dict[str, Any]) -> str:
    if not isinstance(request.get("context"), dict | None):
        return "context"
    if not isinstance(items := request.get("items"), list):
        return "items"
    wrong = (index for index, item in enumerate(items) if not isinstance(item, dict))
    return next((f"items[{index}]" for index in wrong), "body")
