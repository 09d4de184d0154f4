"""Skips work that Numba does for any program, and that the parts of our kernels do not need.

It overrides parts of Numba that are not documented, which is why its version is pinned.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


class _PartLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is only ever linked into other code."""

    codegen = SimpleNamespace(set_env=lambda *_: None)  # it has no address to be given one at

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class PartCompiler(compiler.Compiler):  # type: ignore[misc]
    """Leaves a part of a kernel to be optimised and turned into machine code with the kernel.

    Numba would do both for each part too, and again for each part that calls it.
    """

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _PartLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
