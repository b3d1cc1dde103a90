"""A LazyFrame as a source of batches, read anew on each pass."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl
import polars.selectors as cs

from polars_ml.data.features import Features
from polars_ml.data.reservoir import Reservoir
from polars_ml.data.sources import Pass, S, Source

_PEEK_ROWS = 10_000


@dataclass(frozen=True)
class LazySource(Source):
    """A query too large to collect."""

    query: pl.LazyFrame
    reservoir: Reservoir | None = None  # Filled in passing, by the first pass over its columns.

    def reduce(self, task: Pass[S]) -> S:
        batches = self.batches(task.columns, task.rows)
        if self.reservoir is not None and self.sample(task.columns) is None:
            batches = self.reservoir.filled_from(batches)
        return task.run(batches, None)

    def sample(self, columns: list[str]) -> pl.DataFrame | None:
        rows = None if self.reservoir is None else self.reservoir.rows
        return rows[columns] if rows is not None and set(columns) <= set(rows.columns) else None

    def peek(self, columns: list[str]) -> pl.DataFrame:
        return self._select(columns).head(_PEEK_ROWS).collect()

    def collect(self, columns: list[str]) -> pl.DataFrame:
        """All rows of these columns."""
        return self._select(columns).collect()

    def exceeds(self, limit: int, columns: list[str]) -> bool:
        """Whether these columns take more than `limit` bytes, at eight to a value."""
        features = Features.of(columns, self.query.collect_schema())
        most = limit // (8 * features.width)
        # Parquet answers from its metadata, and any other query stops at the limit.
        counted = self.query.head(most + 1) if most < 2**32 - 1 else self.query
        return bool(counted.select(pl.len()).collect().item() > most)

    def batches(self, columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
        """These columns in batches of exactly `rows` rows, but for the last. At least one."""
        query = self._select(columns)
        empty = pl.DataFrame(schema=query.collect_schema())
        return _recut(query.collect_batches(chunk_size=rows), rows, empty)

    def _select(self, columns: list[str]) -> pl.LazyFrame:
        return self.query.select(cs.by_name(columns))


def _recut(
    batches: Iterable[pl.DataFrame], rows: int, rest: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    started = False
    for batch in batches:
        rest = rest.vstack(batch) if rest.height else batch
        while rest.height >= rows:
            yield rest.head(rows)
            rest, started = rest.slice(rows), True
    if rest.height or not started:
        yield rest
