"""Numba's cache of kernels on disk, made quick to load, and such that its faults only cost time.

Like `shortcuts.py`, it overrides parts of Numba that are not documented.
"""

import functools
import logging
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from crc32c import crc32c
from numba.core import caching, serialize

logger = logging.getLogger(__name__)


@functools.cache
def _log_once(level: int, message: str) -> None:
    logger.log(level, message)


class _Checksummed(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Damaged machine code would crash the process, or give wrong results."""

    def reduce(self, compiled: Any) -> tuple[bytes, int]:
        pickled = serialize.dumps(super().reduce(compiled))
        return pickled, crc32c(pickled)

    def rebuild(self, context: Any, stored: tuple[bytes, int]) -> Any:
        pickled, checksum = stored
        if crc32c(pickled) != checksum:
            return None
        return super().rebuild(context, pickle.loads(pickled))


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Checksummed

    def __init__(self, function: Any, source_digest: str) -> None:
        super().__init__(function)
        # If our folder cannot be written, Numba takes one of its own, which any source shares.
        own_source = Path(function.__code__.co_filename).read_bytes()
        self._cache_file._source_stamp = source_digest, crc32c(own_source)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without first importing the compiler and SciPy, which triples the time."""
        try:
            if loaded := self._load_overload(signature, context):
                return loaded
        except Exception:  # a power cut can leave a file half written, and unpickling raises any
            with suppress(OSError):
                self.flush()
        _log_once(logging.INFO, "Compiling for this machine, which only a first run needs.")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            self._save_overload(signature, compiled)
        except Exception as error:  # it reads the index first, which may still be damaged
            reason = getattr(error, "strerror", None) or "its files are damaged"
            _log_once(
                logging.WARNING,
                f"Compiled code cannot be kept in its cache ({reason}), so the next run compiles "
                "again. NUMBA_CACHE_DIR can name another folder.",
            )
