"""Compile kernels with numba, on their first call.

Every import of numba starts here. Threads that enter a package by different submodules at once
can leave it half imported for good, so one thread imports each package from its top.
"""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, overload

from polars_ml.config import gc_paused
from polars_ml.errors import InputError, PolarsMLError

with gc_paused():
    import numpy.random  # noqa: F401

    # isort: split
    import numba
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import CPUDispatcher, cpu_target

    from polars_ml.numerics.cache import KernelCache
    from polars_ml.numerics.pipeline import EntryCompiler, InnerCompiler

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "fastmath": False,  # Or it would be that of whichever caller happened to compile first.
}


def _vector_bytes() -> int:
    """The size of a `simd.Lanes` value: six of them and their operands fill the registers."""
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    size = os.environ.get("POLARS_ML_VECTOR_BYTES") or ("256" if "+avx512f" in features else "64")
    if size not in ("64", "256"):
        raise InputError(f"POLARS_ML_VECTOR_BYTES must be 64 or 256, got {size!r}")
    return int(size)


VECTOR_BYTES = _vector_bytes()


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function on its first call. It releases the GIL and checks no bounds.

    Options are those of `numba.njit`, as in `@kernel(fastmath={"reassoc", "contract"})`. Each new
    combination of argument types compiles again, and read-only arrays are a type of their own.
    """
    if function is None:
        return lambda function: _Kernel(function, options)
    return _Kernel(function, options)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """A function that compiles to machine code for Python, and to LLVM code for other kernels."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, {}, {**_OPTIONS, **options}, EntryCompiler)
        ordered = {key: sorted(x) if isinstance(x, set) else x for key, x in options.items()}
        self._cache = KernelCache(function, (ordered, VECTOR_BYTES))
        self.typingctx._remove_global(self)  # So that callers ask for `_numba_type_`.

    @cached_property
    def _inner(self) -> Any:
        options = {**self.targetoptions, "no_cpython_wrapper": True}
        return CPUDispatcher(self.py_func, {}, options, InnerCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self._inner._numba_type_

    def compile(self, signature: Any) -> Any:
        if numba.config.DISABLE_JIT:
            raise PolarsMLError(
                "NUMBA_DISABLE_JIT is set, but this call needs compiled code",
                "unset NUMBA_DISABLE_JIT for this process.",
            )
        with global_compiler_lock, gc_paused():
            return super().compile(signature)
