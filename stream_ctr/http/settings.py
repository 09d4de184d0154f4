"""What an operator can set. It loads fast, as the command line's help takes its defaults."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from stream_ctr.errors import ConfigError

TOKEN_VARIABLE = "STREAM_CTR_TOKEN"


@dataclass(frozen=True)
class ServeSettings:
    port: int
    host: str = "127.0.0.1"
    workers: int = 1
    token: bytes | None = field(default=None, repr=False)
    max_body_bytes: int = 4 << 20
    max_items: int = 10_000
    archive: Path | None = None
    archive_rate: float = 0.01

    def __post_init__(self) -> None:
        from stream_ctr.features.problems import MAX_REQUEST_BYTES, MAX_REQUEST_ITEMS

        for flag, value, least, most in (
            ("--port", self.port, 0, 65_535),
            ("--workers", self.workers, 1, 256),
            ("--max-body-bytes", self.max_body_bytes, 1, MAX_REQUEST_BYTES),
            ("--max-items", self.max_items, 1, MAX_REQUEST_ITEMS),
            ("--archive-rate", self.archive_rate, 0, 1),
        ):
            if not least <= value <= most:
                raise ConfigError(f"{flag} should be from {least} to {most:,}, not {value:,}.")
        if not self.host:  # to the system, that would mean every interface
            raise ConfigError("--host is empty. Give 0.0.0.0 to listen on every interface.")


def read_token(file: Path | None) -> bytes | None:
    """An empty token is refused: a secret that failed to mount must not open the service."""
    from stream_ctr.config.secrets import read_secret

    token = read_secret(file, "--token-file") if file else os.environ.get(TOKEN_VARIABLE)
    if token is None:
        return None
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise ConfigError(
            f"The token in {file or TOKEN_VARIABLE} should be printable ASCII with no spaces, "
            "and not empty."
        )
    return token.strip().encode()
