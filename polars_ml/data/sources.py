"""Where batches come from. Every fit reads its data through `Source.reduce`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

import polars as pl

from polars_ml.data.blocks import slices
from polars_ml.data.schema import pick
from polars_ml.errors import InputError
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

    def run(self, batches: Iterable[pl.DataFrame], n_rows: int | None, first: int = 0) -> S:
        """Reduce at least one batch to one summary, numbering them from `first`."""
        arrays = (self.read(batch, number) for number, batch in enumerate(batches, first))
        summaries = parallel_map(self.summarize, arrays)
        total = None if n_rows is None else -(-n_rows // self.rows)
        return reduce(self.merge, track(summaries, self.label, total))


class Source(ABC):
    """Rows that can be read any number of times, though not always in the same order."""

    @abstractmethod
    def reduce(self, task: Pass[S]) -> S:
        """Read every row once and return the merged summary. There is at least one batch."""

    @abstractmethod
    def peek(self, columns: list[str]) -> pl.DataFrame:
        """Some of the rows, enough to judge what a column holds."""

    def filled(self, column: str) -> pl.Series:
        """Some of a column's values, with some that are not blank if it has any."""
        return self.peek([column]).to_series()

    @abstractmethod
    def sample(self, columns: list[str]) -> pl.DataFrame | None:
        """A uniform sample of the rows, perhaps all of them, if one is to be had without a pass."""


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

    def sample(self, columns: list[str]) -> pl.DataFrame:
        return self.peek(columns)


class StreamedSource(Source):
    """Rows that are read anew for each pass. The first pass over some columns samples them."""

    n_rows: int | None = None  # Known after a pass.
    _sample: pl.DataFrame | None = None

    @abstractmethod
    def scan(self, task: Pass[S], *, sampled: bool) -> tuple[S, int, pl.DataFrame | None]:
        """Make a pass. Return its summary, the number of rows, and on request a sample."""

    def reduce(self, task: Pass[S]) -> S:
        summary, n_rows, sample = self.scan(task, sampled=self.sample(task.columns) is None)
        if self.n_rows not in (None, n_rows):
            raise InputError(
                f"the query gave {self.n_rows:,} rows on one pass and {n_rows:,} on the next",
                "a streamed fit reads its rows several times. Seed any sampling, or write the "
                "rows to a file with `sink_parquet` and scan that.",
            )
        self.n_rows = n_rows
        if sample is not None:
            self._sample = sample
        return summary

    def sample(self, columns: list[str]) -> pl.DataFrame | None:
        if self._sample is None or not set(columns) <= set(self._sample.columns):
            return None
        return pick(self._sample, columns)
