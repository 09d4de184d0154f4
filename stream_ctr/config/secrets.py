"""Secrets that are kept in files, as orchestrators mount them."""

from pathlib import Path

from stream_ctr.errors import ConfigError


def read_secret(path: Path, setting: str) -> str:
    """The file's text, less its line ending. Errors leave out the path, which may be the secret."""
    try:
        secret = path.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not text in UTF-8"
        raise ConfigError(f"Cannot read the file that {setting} names: {reason}.") from None
    if not secret:
        raise ConfigError(f"The file that {setting} names is empty.")
    return secret
