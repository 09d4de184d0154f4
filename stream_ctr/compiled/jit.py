"""Decorators for compiled code.

Kernels run without the GIL and without fastmath, so results do not depend on the optimiser. They
allocate nothing, which lets Numba drop reference counting. With NUMBA_DISABLE_JIT=1 they all run
as plain Python.
"""

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.extending import overload, register_jitable

from stream_ctr.compiled.cache import KernelCache
from stream_ctr.compiled.shortcuts import PartCompiler

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_PART = {"pipeline_class": PartCompiler, **OPTIONS}
# Where the code and constants are that kernels take from files other than their own.
_KERNEL_SOURCES = (
    "analysis/trees/conversion.py",
    "compiled/*.py",
    "config/durations.py",
    "config/inputs.py",
    "examples.py",
    "features/*.py",
    "join/*.py",
    "learner/*.py",
)


@functools.cache
def _source_digest() -> str:
    """Numba alone would miss a change to a function that a kernel calls from another file."""
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for pattern in _KERNEL_SOURCES:
        for path in sorted(Path(__file__).parent.parent.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _cache_folder() -> str:
    """One of the user's, as the package's own may be read-only."""
    base = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("stream-ctr")
    return str(Path(base, f"kernels-{_source_digest()}"))


def kernel(function: F) -> F:
    """Compile an entry point that Python calls, on first use, and cache it on disk."""
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        # The setting is global and read right here; the host program's own kernels keep theirs.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _cache_folder()
        with suppress(RuntimeError):  # nowhere is writable: compile in every process
            compiled._cache = KernelCache(function, _source_digest())
        numba.config.CACHE_DIR = theirs
    return cast(F, compiled)


def inline(function: F) -> F:
    """A part of a kernel, merged into its callers. Python can still call it, uncompiled."""
    return cast(F, register_jitable(forceinline=True, **_PART)(function))


def routine(function: F) -> F:
    """A part of a kernel that is long or rarely reached, and so stays a call."""
    return cast(F, register_jitable(forceinline=False, **_PART)(function))


def compile_as(function: F, instead: F) -> None:
    """Let kernels call a function of arrays, by giving them one of numbers to merge in."""
    overload(function, jit_options={"forceinline": True, **_PART}, strict=False)(lambda *_: instead)


def bind(compiled: F) -> F:
    """A kernel for a caller that always passes the same types, which are then checked only once.

    Numba works out the types of all arguments in each call, and that can cost more than the call.
    """
    entry = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        if entry is None:
            entry = cast(Any, compiled).compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    return compiled if numba.config.DISABLE_JIT else cast(F, call)
