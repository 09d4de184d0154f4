"""What a request must pass before it is scored: its token, its type and its size."""

import asyncio
import hmac

from starlette.types import Receive, Scope

from stream_ctr.http.refusals import RefusedError

BODY_SECONDS = 15

# Besides JSON's own, the types that `curl -d` and `fetch` give a body when they are not told one.
_JSON_TYPES = {b"", b"application/json", b"application/x-www-form-urlencoded", b"text/plain"}


def check_token(scope: Scope, token: bytes) -> None:
    scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    if not hmac.compare_digest(given.strip(), token) or scheme.lower() != b"bearer":
        raise RefusedError(
            401,
            "Send the service's token, as `Authorization: Bearer TOKEN`.",
            "Authorization",
            {"www-authenticate": "Bearer"},
        )


async def read_body(scope: Scope, receive: Receive, most_bytes: int) -> bytes:
    headers = dict(scope["headers"])
    _check_format(headers)
    if int(headers.get(b"content-length", 0)) > most_bytes:
        raise _too_long(most_bytes)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                chunks.append(message.get("body", b""))
                size += len(chunks[-1])
                if size > most_bytes:
                    raise _too_long(most_bytes)
                if not message.get("more_body"):
                    return b"".join(chunks)
    except TimeoutError:
        raise RefusedError(408, f"The body took over {BODY_SECONDS} s to come.", "body") from None
    raise RefusedError(400, "The connection closed before the body's end.", "body")


def _check_format(headers: dict[bytes, bytes]) -> None:
    media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if media_type not in _JSON_TYPES and not media_type.endswith(b"+json"):
        raise RefusedError(415, "Send the body as application/json.", "Content-Type")
    if headers.get(b"content-encoding", b"").lower() not in (b"", b"identity"):
        raise RefusedError(415, "Send the body uncompressed.", "Content-Encoding")


def _too_long(most_bytes: int) -> RefusedError:
    return RefusedError(
        413, f"The body is over the limit of {most_bytes:,} bytes. Send fewer items.", "body"
    )
