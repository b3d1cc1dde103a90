"""Settings for the process, or for one thread inside a `with` block."""

import gc
import math
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager, suppress
from functools import cache
from numbers import Integral, Real
from typing import Any, Generic, ParamSpec, Self, TypeVar

from polars_ml.errors import InputError, warn

P = ParamSpec("P")
R = TypeVar("R")

# A fit holds the collected columns and one working copy, and Polars needs room to read.
_SHARE_OF_AVAILABLE_MEMORY = 0.25


class _Thread(threading.local):
    def __init__(self) -> None:
        self.blocks: list[Config] = []


# Each Config is a layer, and the last to give a setting wins. Leaving a block removes its own
# layer and restores nothing, so blocks may end in any order.
_process: list["Config"] = []
_thread = _Thread()


class Config(ContextDecorator):
    """Change settings from now on, or only inside a `with` block, like `pl.Config`.

    A plain call holds for the whole process. A block holds for its own thread, and for the lazy
    queries that the thread builds or collects inside it.

    Parameters
    ----------
    threads
        How many threads the math runs on. The default is one per core that the process, or its
        container, may use. Results do not depend on it. Polars' own pool is set by
        `POLARS_MAX_THREADS`.
    memory_limit
        The size of data, in bytes or as text such as `"2GB"`, above which a fit on a
        LazyFrame streams. The default is a quarter of the available memory.
    progress
        Whether work that runs past two seconds shows a bar. By default it does in a
        terminal or a notebook, and never in a log.
    strict
        Whether doubtful input, such as a totals row or a code for "no answer", is refused.
        It is by default; False turns those refusals into warnings.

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
        strict: bool | None = None,
    ) -> None:
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise InputError(f"`threads` must be a whole number of at least 1, got {threads!r}")
        for name, flag in (("progress", progress), ("strict", strict)):
            if flag not in (None, True, False):
                raise InputError(f"`{name}` must be True or False, got {flag!r}")
        given = {
            "threads": threads,
            "memory_limit": None if memory_limit is None else _bytes(memory_limit),
            "progress": progress,
            "strict": strict,
        }
        self._changes: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        _process.append(self)

    def __enter__(self) -> Self:
        self._leave_process()
        self._blocks = _thread.blocks
        self._blocks.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        # A generator may enter its block on one thread and leave it on another.
        blocks = _thread.blocks if self in _thread.blocks else self._blocks
        del blocks[max(place for place, block in enumerate(blocks) if block is self)]

    def __call__(self, function: Any) -> Any:
        """Decorate a function, so that the settings hold only while it runs."""
        self._leave_process()
        return super().__call__(function)

    def _leave_process(self) -> None:
        with suppress(ValueError):
            _process.remove(self)


def _setting(name: str, default: Any = None) -> Any:
    for layer in reversed([*_process, *_thread.blocks]):
        if name in layer._changes:
            return layer._changes[name]
    return default


class Carried(Generic[P, R]):
    """A function that keeps this thread's settings, on whichever thread or worker it is called.

    Those are the blocks open now, and over them the blocks that this thread has open at the time
    of the call: a lazy query is often built before the block in which it is collected.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._opened = list(_thread.blocks)
        self._open = _thread.blocks

    def __call__(self, *arguments: P.args, **options: P.kwargs) -> R:
        own = _thread.blocks
        _thread.blocks = [*self._opened, *self._open, *own]
        try:
            return self._function(*arguments, **options)
        finally:
            _thread.blocks = own

    def __getstate__(self) -> dict[str, Any]:
        """Only `strict` goes to another process, which has cores and memory of its own."""
        strict = Config.__new__(Config)
        layers = [*_process, *self._opened, *self._open]
        strict._changes = {k: v for x in layers for k, v in x._changes.items() if k == "strict"}
        return {"_function": self._function, "_opened": [strict], "_open": []}


def doubt(message: str, hint: str) -> None:
    """Refuse input that is probably a mistake, or only warn under `Config(strict=False)`."""
    if _setting("strict", True):
        raise InputError(
            message, f"{hint}\nIf the data is right as it is, use `pml.Config(strict=False)`."
        )
    warn(f"{message}\n\nHint: {hint}", kind=sys._getframe(1).f_code)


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
    if (threads := _setting("threads")) is not None:
        return int(threads)
    return min(_usable_cores(), _container_cores())


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _container_cores() -> int:
    import proclimits

    return math.ceil(proclimits.get_cpu_limit() or sys.maxsize)


def available_memory() -> int:
    """The bytes that this process can still take, within its container's limit if it has one."""
    import proclimits
    import psutil

    available = psutil.virtual_memory().available
    budget = proclimits.get_memory_budget()
    return available if budget is None else min(available, budget.available)


def memory_limit() -> int:
    """The bytes of data above which a fit on a LazyFrame streams."""
    if (limit := _setting("memory_limit")) is not None:
        return int(limit)
    return int(available_memory() * _SHARE_OF_AVAILABLE_MEMORY)


def progress_setting() -> bool | None:
    """Whether bars were switched on or off; None leaves it to where output goes."""
    setting: bool | None = _setting("progress")
    return setting


@contextmanager
def gc_paused() -> Iterator[None]:
    """Look for no garbage while importing or compiling, which make many objects that last."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
