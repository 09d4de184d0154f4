"""Opens the store for the commands that only read or arrange its models."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stream_ctr.store.base import Store


@contextmanager
def opened(
    config: Path | None, store: str | None, model: str | None = None
) -> Iterator[tuple["Store", str | None]]:
    """The store, and the model's name if the flags, variables or config give one."""
    from stream_ctr.config import DEFAULT_STORE, load_config
    from stream_ctr.store import open_store

    settings = load_config(config, {"store": store, "model": model})
    with open_store(settings.store or DEFAULT_STORE) as found:
        yield found, settings.model
