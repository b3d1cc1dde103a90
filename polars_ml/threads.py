"""Run array work on several threads, with results that do not depend on how many.

Pools are made per call and kernels release the GIL. Numba's `parallel=True` and a
module-level pool both fail under concurrent calls or in a forked child.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

from polars_ml import config

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()
_blas_lock = threading.Lock()
_blas_users = 0
_blas_limit: Any = None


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
            yield from _pooled(function, items, threads)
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
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def stop_if_cancelled() -> None:
    """End the current task if its `parallel_map` was interrupted or has failed."""
    if hasattr(_worker, "cancelled") and _worker.cancelled.is_set():
        raise CancelledError


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep NumPy's BLAS on one thread: its own would compete with ours and reorder sums."""
    global _blas_users, _blas_limit
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit = _blas().limit(limits=1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.restore_original_limits()
