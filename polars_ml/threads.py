"""Run array work on several threads, with results that do not depend on how many.

Pools are made per call and kernels release the GIL. Numba's `parallel=True` and a
module-level pool both fail under concurrent calls or in a forked child.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import chain, count, islice
from typing import Any, TypeVar

import polars as pl

from polars_ml import config

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()
_one_value = pl.Series([True])
_blas_lock = threading.Lock()
_blas_users = 0
_blas_limits: dict[bool, Any] = {}  # By whether SciPy's BLAS was loaded.


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each item, in order, with few results waiting at a time.

    Items are drawn on the calling thread, so producing them may use Polars. `function` must
    not: the caller may be one of Polars' own threads, and then its pool can deadlock.
    Inside a task, a further `parallel_map` runs on that task's thread. Ctrl-C takes effect
    between tasks, so keep each under about half a second or call `stop_if_cancelled` in it.
    """
    items = iter(items)
    head = list(islice(items, 2))
    threads = 1 if len(head) < 2 or hasattr(_worker, "cancelled") else config.thread_count()
    items = chain(iter(head), items)
    del head  # Or the first items would stay in memory to the end.
    with single_threaded_blas():
        if threads > 1:
            yield from _pooled(config.Carried(function), items, threads)
        else:
            for item in items:
                stop_if_cancelled()
                yield function(item)


def _pooled(function: Callable[[T], R], items: Iterator[T], threads: int) -> Iterator[R]:
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_worker, "cancelled", cancelled))
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield _result(waiting.popleft())
        while waiting:
            yield _result(waiting.popleft())
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def kept_threads() -> Iterator[None]:
    """Let this thread's `share_out` calls reuse their helpers, which start only when needed."""
    outermost = not hasattr(_worker, "helpers")
    if outermost:
        _worker.helpers = []
    try:
        yield
    finally:
        if outermost:
            for pool in vars(_worker).pop("helpers"):
                pool.shutdown()


def share_out(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`parallel_map` for rounds of a millisecond: the caller works too, and no task is queued."""
    threads = 1 if hasattr(_worker, "cancelled") else min(config.thread_count(), len(items))
    if threads < 2:
        return list(parallel_map(function, items))
    results: dict[int, R] = {}
    places = count()
    cancelled = threading.Event()

    def work() -> None:
        _worker.cancelled = cancelled
        try:
            while (place := next(places)) < len(items):
                stop_if_cancelled()
                results[place] = function(items[place])
        except CancelledError:
            pass  # Another thread has failed, and its error is the one to raise.
        except BaseException:
            cancelled.set()
            raise
        finally:
            del _worker.cancelled

    with kept_threads(), single_threaded_blas():
        if not _worker.helpers:
            _worker.helpers.append(ThreadPoolExecutor(config.thread_count() - 1))
        helping = [_worker.helpers[0].submit(config.Carried(work)) for _ in range(threads - 1)]
        try:
            work()
            for future in helping:
                _result(future)
        finally:
            cancelled.set()
            wait(helping)
    return [results[place] for place in range(len(items))]


def _result(future: Future[R]) -> R:
    """Wait in short spells, since Ctrl-C does not always wake a thread that waits without end."""
    while not future.done():
        if not wait([future], timeout=0.1).done:
            stop_if_cancelled()
    return future.result()


def stop_if_cancelled() -> None:
    """End the current task if its `parallel_map` was interrupted or has failed."""
    if hasattr(_worker, "cancelled") and _worker.cancelled.is_set():
        raise CancelledError
    if threading.current_thread() is not threading.main_thread():
        # Python hears Ctrl-C only on the main thread, which may be waiting for the query that
        # called us. Polars hears it too, and then any call to it raises KeyboardInterrupt.
        _one_value.is_null()


@cache
def _blas(has_scipy: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS on one thread: its own would compete with ours and reorder sums.

    SciPy brings a BLAS of its own, so enter this again after importing `scipy.linalg`.
    """
    global _blas_users
    with _blas_lock:
        if (has_scipy := "scipy.linalg" in sys.modules) not in _blas_limits:
            _blas_limits[has_scipy] = _blas(has_scipy).limit(limits=1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            while _blas_limits and not _blas_users:
                _blas_limits.popitem()[1].restore_original_limits()
