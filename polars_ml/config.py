"""Settings that hold for the whole process."""

import os
import re
from contextlib import ContextDecorator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from polars_ml.errors import InputError

# A fit holds the collected columns and one working copy, and Polars needs room to read.
_SHARE_OF_AVAILABLE_MEMORY = 0.25
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class _Settings:
    threads: int | None = None
    memory_limit: int | None = None
    progress: bool | None = None


_settings = _Settings()


class Config(ContextDecorator):
    """Change settings from now on, or only inside a `with` block, like `pl.Config`.

    Parameters
    ----------
    threads
        How many threads the math runs on. The default is one per usable core. Results do
        not depend on it. Polars' own pool is set by `POLARS_MAX_THREADS`.
    memory_limit
        The size of data, in bytes or as text such as `"2GB"`, above which a fit on a
        LazyFrame streams. The default is a quarter of the available memory.
    progress
        Whether work that runs past two seconds shows a bar. By default it does in a
        terminal or a notebook, and never in a log.

    Examples
    --------
    >>> with pml.Config(threads=1, memory_limit="500MB"):
    ...     model = pl.LazyFrame({"spend": [10, 20, 30]}).ml.fit(pml.Standardize())
    """

    def __init__(
        self,
        *,
        threads: int | None = None,
        memory_limit: int | float | str | None = None,
        progress: bool | None = None,
    ) -> None:
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise InputError(f"`threads` must be a whole number of at least 1, got {threads!r}")
        given = {
            "threads": threads,
            "memory_limit": None if memory_limit is None else _bytes(memory_limit),
            "progress": progress,
        }
        self._changes: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        self._before = _use(replace(_settings, **self._changes))

    def __enter__(self) -> Self:
        _use(replace(_settings, **self._changes))
        return self

    def __exit__(self, *exception: object) -> None:
        _use(self._before)

    def __call__(self, function: Any) -> Any:
        """Decorate a function, so that the settings hold only while it runs."""
        _use(self._before)
        return super().__call__(function)

    def _recreate_cm(self) -> "Config":
        return Config(**self._changes)


def _use(settings: _Settings) -> _Settings:
    global _settings
    before, _settings = _settings, settings
    return before


def _bytes(size: int | float | str) -> int:
    if isinstance(size, Real) and 0 <= float(size) < float("inf"):
        return int(size)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if match is None:
        raise InputError(f"`memory_limit` must be bytes or a size such as '2GB', got {size!r}")
    number, unit, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(unit or " "))


def thread_count() -> int:
    """How many threads the math may use."""
    if _settings.threads is not None:
        return _settings.threads
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_memory() -> int:
    """The bytes that this process can still take, within its container's limit if it has one."""
    import psutil

    available = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(available, int(limit)) if limit.isdigit() else available


def memory_limit() -> int:
    """The bytes of data above which a fit on a LazyFrame streams."""
    if _settings.memory_limit is not None:
        return _settings.memory_limit
    return int(available_memory() * _SHARE_OF_AVAILABLE_MEMORY)


def progress_setting() -> bool | None:
    """Whether bars were switched on or off; None leaves it to where output goes."""
    return _settings.progress
