from pathlib import Path
from typing import Annotated

from stream_ctr.cli import options
from stream_ctr.cli.options import setting
from stream_ctr.errors import ConfigError
from stream_ctr.http.settings import ServeSettings, read_token

_EXTRA = {"gunicorn", "starlette", "swagger_ui_bundle", "uvicorn", "uvloop", "zttp"}


def serve(
    port: Annotated[int, setting("port", "N", "The port to listen on; 0 for any free one.")],
    host: Annotated[
        str, setting("host", "ADDRESS", "Default: 127.0.0.1, for this machine only.")
    ] = ServeSettings.host,
    workers: Annotated[
        int, setting("workers", "N", "Processes, at most one for each core. Default: 1.")
    ] = ServeSettings.workers,
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    shadow: Annotated[
        str | None, setting("shadow", "NAME", "A challenger to compare with, in /v1/stats.")
    ] = None,
    cache: Annotated[
        Path | None, setting("cache", "FILE", "A copy to start from when the store is away.")
    ] = None,
    strict: Annotated[
        bool, setting("strict", "", "Refuse requests whose fields differ from the logged ones.")
    ] = False,
    wait: Annotated[
        str, setting("wait", "TIME", "How long to wait for a model at the start. Default: 0s.")
    ] = "0s",
    token_file: Annotated[
        Path | None,
        setting("token-file", "FILE", "Holds the bearer token for /v1/*. Or set STREAM_CTR_TOKEN."),
    ] = None,
    max_body_bytes: Annotated[
        int, setting("max-body-bytes", "N", "The longest request. Default: 4 MiB.")
    ] = ServeSettings.max_body_bytes,
    max_items: Annotated[
        int, setting("max-items", "N", "The most items in a request. Default: 10,000.")
    ] = ServeSettings.max_items,
    archive: Annotated[
        Path | None, setting("archive", "FOLDER", "Keep a sample of requests and answers here.")
    ] = None,
    archive_rate: Annotated[
        float, setting("archive-rate", "SHARE", "The share of requests to keep. Default: 0.01.")
    ] = ServeSettings.archive_rate,
    log_format: options.LogFormat = None,
) -> None:
    """Score and rank over HTTP, for rankers in other languages."""
    try:
        from stream_ctr.http import server
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        raise ConfigError("serve needs the http extra. In a clone: pip install '.[http]'") from None
    from stream_ctr.config import DEFAULT_STORE, SECOND, load_config
    from stream_ctr.config.durations import parse_duration
    from stream_ctr.scoring.scorer import Scorer

    chosen = load_config(config, {"store": store, "model": model})
    try:
        wait_seconds = parse_duration(wait) / SECOND
    except ValueError as error:
        raise ConfigError(f"--wait {error}") from None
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
            chosen.store or DEFAULT_STORE,
            chosen.model,
            cache=cache,
            strict=strict,
            wait=wait_seconds,
            shadow=shadow,
        ),
    )
