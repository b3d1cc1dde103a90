"""Threads for many short rounds of work."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import count

from polars_ml import config
from polars_ml.threads import R, T, _worker, parallel_map, single_threaded_blas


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
    places, cancelled = count(), threading.Event()

    def work() -> None:
        _worker.cancelled = cancelled
        try:
            while not cancelled.is_set() and (place := next(places)) < len(items):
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
        helping = [_worker.helpers[0].submit(work) for _ in range(threads - 1)]
        try:
            work()
            for future in helping:
                future.result()
        finally:
            cancelled.set()
            wait(helping)
    return [results[place] for place in range(len(items))]
