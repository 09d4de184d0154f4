from pathlib import Path
from typing import Annotated

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import duration, setting
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError
from stream_ctr.http.settings import ServeSettings, read_token

_EXTRA = {"gunicorn", "starlette", "swagger_ui_bundle", "uvicorn", "uvloop", "zttp"}


@takes(*shared.MODEL, without="as_json")
def serve(
    flags: Flags,
    port: Annotated[int, setting("port", "N", "The port to listen on; 0 for any free one.")],
    host: Annotated[
        str, setting("host", "ADDRESS", "The address to listen on; 0.0.0.0 for all.")
    ] = ServeSettings.host,
    workers: Annotated[
        int, setting("workers", "N", "Processes, at most one for each core.")
    ] = ServeSettings.workers,
    shadow: Annotated[
        str | None, setting("shadow", "MODEL", "A challenger to compare with, in /v1/stats.")
    ] = None,
    cache: Annotated[
        Path | None, setting("cache", "FILE", "A copy to start from when the store is away.")
    ] = None,
    strict: Annotated[
        bool, setting("strict", "", "Refuse requests whose fields differ from the logged ones.")
    ] = False,
    wait: Annotated[
        str, setting("wait", "DURATION", "How long to wait for a model at the start.")
    ] = "0s",
    token_file: Annotated[
        Path | None,
        setting("token-file", "FILE", "Holds the bearer token for /v1/*. Or set STREAM_CTR_TOKEN."),
    ] = None,
    max_body_bytes: Annotated[
        int, setting("max-body-bytes", "N", "The longest request.")
    ] = ServeSettings.max_body_bytes,
    max_items: Annotated[
        int, setting("max-items", "N", "The most items in a request.")
    ] = ServeSettings.max_items,
    archive: Annotated[
        Path | None, setting("archive", "FOLDER", "Keep a sample of requests and answers here.")
    ] = None,
    archive_rate: Annotated[
        float, setting("archive-rate", "SHARE", "The share of requests to keep.")
    ] = ServeSettings.archive_rate,
) -> None:
    """Score and rank over HTTP, for rankers in other languages."""
    try:
        from stream_ctr.http import server
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        raise ConfigError("serve needs the http extra. In a clone: pip install '.[http]'") from None
    from stream_ctr.config import SECOND
    from stream_ctr.scoring.scorer import Scorer

    wait_seconds = duration("--wait", wait) / SECOND
    address = flags.store_address(may_be_new=bool(wait_seconds or cache))
    settings = ServeSettings(
        port=port,
        host=host,
        workers=workers,
        token=read_token(token_file),
        max_body_bytes=max_body_bytes,
        max_items=max_items,
        archive=archive,
        archive_rate=archive_rate,
    )
    server.serve(
        settings,
        lambda: Scorer.open(
            address,
            flags.settings.model,
            cache=cache,
            strict=strict,
            wait=wait_seconds,
            shadow=shadow,
        ),
    )
