"""Where batches come from. Every fit reads its data through `Source.reduce`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

import polars as pl

from polars_ml.data.blocks import slices
from polars_ml.data.features import pick
from polars_ml.progress import track
from polars_ml.threads import parallel_map

S = TypeVar("S")


@dataclass(frozen=True)
class Pass(Generic[S]):
    """One reading of the data, reduced to a summary. It may be sent to other machines."""

    label: str
    columns: list[str]
    rows: int  # Per batch.
    read: Callable[[pl.DataFrame, int], Any]  # From a batch and its number to arrays.
    summarize: Callable[[Any], S]  # On worker threads: no Polars.
    merge: Callable[[S, S], S]  # Earlier rows first.

    def summaries(self, batches: Iterable[pl.DataFrame], first: int = 0) -> Iterator[S]:
        """Summarize each batch, in order."""
        arrays = (self.read(batch, number) for number, batch in enumerate(batches, first))
        return parallel_map(self.summarize, arrays)

    def run(self, batches: Iterable[pl.DataFrame], n_rows: int | None) -> S:
        """Reduce at least one batch to one summary, showing progress."""
        total = None if n_rows is None else -(-n_rows // self.rows)
        return reduce(self.merge, track(self.summaries(batches), self.label, total))


class Source(ABC):
    """Rows that can be read any number of times, though not always in the same order."""

    @abstractmethod
    def reduce(self, task: Pass[S]) -> S:
        """Read every row once and return the merged summary. There is at least one batch."""

    @abstractmethod
    def peek(self, columns: list[str]) -> pl.DataFrame:
        """Some of the rows, enough to judge what a column holds."""

    def sample(self, columns: list[str]) -> pl.DataFrame | None:
        """A uniform sample of the rows, if an earlier pass has kept one."""
        return None


@dataclass(frozen=True)
class FrameSource(Source):
    """A DataFrame in memory."""

    frame: pl.DataFrame

    def reduce(self, task: Pass[S]) -> S:
        if self.frame.height <= task.rows:  # Small groups are fitted by the thousand.
            return task.summarize(task.read(self.peek(task.columns), 0))
        return task.run(slices(self.peek(task.columns), task.rows), self.frame.height)

    def peek(self, columns: list[str]) -> pl.DataFrame:
        return pick(self.frame, columns)
