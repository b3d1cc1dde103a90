"""Short tasks on all threads, with a progress bar."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from polars_ml.progress import Progress
from polars_ml.threads import share_out

S = TypeVar("S")
T = TypeVar("T")


def tracked_share_out(
    work: Callable[[T], S], items: Sequence[T], label: str, *, threaded: bool = True
) -> list[S]:
    """`share_out`, counting each item as a unit of work."""
    if len(items) < 2:
        return list(map(work, items))
    with Progress(label, len(items)) as progress:

        def counted(item: T) -> S:
            result = work(item)
            progress.advance()
            return result

        return share_out(counted, items) if threaded else list(map(counted, items))
