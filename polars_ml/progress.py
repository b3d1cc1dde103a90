"""A progress bar that appears only once work has run for a while."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeVar

from polars_ml import config

T = TypeVar("T")

_DELAY_SECONDS = 2.0
_one_bar = threading.Lock()


class Progress:
    """Count finished units of work, from any thread, inside a `with` block.

    Nothing is imported or drawn for quick work, and only one bar shows at a time.
    """

    def __init__(self, label: str, total: int | None = None) -> None:
        self._label = label
        self._total = total
        self._start = time.monotonic()
        self._done = 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
            _one_bar.release()

    def advance(self, units: int = 1) -> None:
        """Record that more units are finished."""
        self._done += units
        if self._bar is not None:
            self._bar.update(units)
        elif (
            time.monotonic() - self._start > _DELAY_SECONDS
            and _is_wanted()
            and _one_bar.acquire(blocking=False)
        ):
            from tqdm import tqdm

            self._bar = tqdm(desc=self._label, total=self._total, initial=self._done, leave=False)


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, counting each as one unit of work."""
    with Progress(label, total) as progress:
        for item in items:
            yield item
            progress.advance()


def _is_wanted() -> bool:
    setting = config.progress_setting()
    if setting is not None:
        return setting
    return sys.stderr is not None and (
        sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    )
