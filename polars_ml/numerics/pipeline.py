"""Numba's compiler, less the work that our kernels do not need.

By default every function is optimized three times and turned into machine code, and then all
that is done again inside each of its callers. Here a kernel that another calls stays LLVM code,
and is optimized once, with the kernel that Python calls.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _EntryLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _InnerLibrary(_EntryLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class EntryCompiler(Compiler):  # type: ignore[misc]
    """Compiles a kernel for Python to call."""

    def __init__(self, *arguments: Any) -> None:
        import scipy.linalg  # noqa: F401  # Numba is about to enter it by a submodule.

        super().__init__(*arguments)

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _EntryLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class InnerCompiler(Compiler):  # type: ignore[misc]
    """Compiles a kernel for other kernels to call."""

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx = self.state.targetctx.subtarget()
        context.get_executable = lambda *_: [].clear  # A key to the code, of the type numba wants.
        self.state.library = _InnerLibrary(context.codegen(), function.__qualname__)
        return super().compile_extra(function)
