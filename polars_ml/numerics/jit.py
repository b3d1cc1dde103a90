"""Compile kernels with numba, and keep the machine code between runs."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function on its first call. It releases the GIL and checks no bounds.

    Options go to `numba.njit`, as in `@kernel(fastmath={"reassoc", "contract"})`. Each new
    combination of argument types compiles again, and read-only arrays are a type of their own.
    """

    def compile_(function: F) -> F:
        compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
            function
        )
        _enable_caching(compiled)
        return cast(F, compiled)

    return compile_ if function is None else compile_(function)


def _enable_caching(compiled: Any) -> None:
    try:
        compiled.enable_caching()
    except RuntimeError:
        # Neither the install folder nor the home folder is writable, as in many containers.
        with suppress(OSError, RuntimeError):
            before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_private_folder())
            try:
                compiled.enable_caching()
            finally:
                numba.config.CACHE_DIR = before


def _private_folder() -> Path:
    """A temporary folder that no one else can write to: the cache holds code that we run."""
    if not hasattr(os, "getuid"):
        raise PermissionError
    folder = Path(tempfile.gettempdir()) / f"polars_ml-kernels-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(folder)
    return folder
