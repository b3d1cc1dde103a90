"""Keep machine code between runs, under a digest of everything that it was made from.

Numba's own cache looks only at a kernel's file, so it misses a change in what the kernel calls,
and it writes among the installed files, where pip leaves it behind.
"""

import hashlib
import os
import pickle
import re
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^ *from (polars_ml[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_chosen: list[Path] = []
_STARTED = time.time()
_TOOLS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)


class KernelCache(NullCache):  # type: ignore[misc]
    """One file for each signature of a kernel. A file that cannot be used is compiled afresh."""

    def __init__(self, function: Any, options: object) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._sources = _digest_of_sources(function.__module__)
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        self._identity = (function.__qualname__, function.__code__.co_firstlineno, closure, options)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled kernel, or None."""
        name = self._file_name(signature, context)
        for folder in folders(with_environment=True) if self._sources else ():
            try:
                payload = zlib.decompress(folder.joinpath(name).read_bytes())  # Has a checksum.
            except (OSError, zlib.error):
                continue
            rtsys.initialize(context)  # The rest of the compiler takes a quarter second to load.
            return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write a compiled kernel to the first folder that takes it, if any does."""
        if not self._sources or compiled.library.has_dynamic_globals:
            return
        name = self._file_name(signature, compiled.target_context)
        payload = zlib.compress(dumps(compiled._reduce()), level=1)
        for folder in folders():
            draft = folder / f"{os.urandom(8).hex()}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(payload)
                draft.replace(folder / name)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()

    def _file_name(self, signature: Any, context: Any) -> str:
        processor = context.codegen().magic_tuple()
        switches = (numba.config.OPT, numba.config.BOUNDSCHECK, numba.config.LOOP_VECTORIZE)
        key = (self._sources, self._identity, str(signature), processor, _TOOLS, switches)
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.nbc"


def use_only(folder: Path) -> None:
    """Read and write nowhere else, from now on."""
    _chosen[:] = [folder]


def folders(*, with_environment: bool = False) -> Iterator[Path]:
    """Where kernels are kept, in order of preference.

    Only `warm` writes to the Python environment, which every user of an image can read.
    """
    if _chosen or numba.config.CACHE_DIR:
        yield _chosen[0] if _chosen else Path(numba.config.CACHE_DIR)
        return
    if with_environment:
        yield Path(sys.prefix, "share", "polars_ml", "kernels")
    if (own := Path(user_cache_dir("polars_ml", appauthor=False))).is_absolute():
        yield own
    # Many containers have no home to write to. The cache holds code that we run, so a temporary
    # folder serves only if no one else can write there.
    with suppress(OSError, AttributeError):
        private = Path(tempfile.gettempdir(), f"polars_ml-kernels-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield private


@cache
def _digest_of_sources(module: str) -> str | None:
    """A digest of a module and of all that it imports from this package, however indirectly.

    It is None if a file may not hold the code that this process is running.
    """
    digests: dict[str, bytes | None] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in digests:
            digests[name], imports = _read(name)
            waiting += imports
    if not digests[module] or None in digests.values():
        return None
    found = sorted(item for item in digests.items() if item[1])
    return hashlib.sha256(repr(found).encode()).hexdigest()


@cache
def _read(module: str) -> tuple[bytes | None, list[str]]:
    """A module's digest, which is empty if there is no such file, and the names that it imports."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    try:
        source = path.read_bytes()
    except OSError:
        return b"", []
    if _STARTED < path.stat().st_mtime <= time.time():
        return None, []
    imports = []
    for package, names in _IMPORT.findall(source):
        imports.append(package.decode())
        imports += [f"{package.decode()}.{name.decode()}" for name in re.findall(rb"\w+", names)]
    return hashlib.sha256(source).digest(), imports
