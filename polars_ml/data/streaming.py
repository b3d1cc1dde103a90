"""A LazyFrame as a source of batches, read anew on each pass."""

from collections.abc import Iterable, Iterator

import polars as pl
import polars.selectors as cs

from polars_ml.data.levels import MAX_LEVELS
from polars_ml.data.mends import means_missing
from polars_ml.data.reservoir import Reservoir
from polars_ml.data.schema import row_width
from polars_ml.data.sources import Pass, S, StreamedSource

_PEEK_ROWS = 10_000


class LazySource(StreamedSource):
    """A query too large to collect. `reservoir` is for its sample, if it is to keep one."""

    def __init__(self, query: pl.LazyFrame, reservoir: Reservoir | None = None) -> None:
        self.query = query
        self._reservoir = reservoir

    def scan(self, task: Pass[S], *, sampled: bool) -> tuple[S, int, pl.DataFrame | None]:
        return self.scan_from(task, self._reservoir if sampled else None)

    def scan_from(
        self, task: Pass[S], reservoir: Reservoir | None, first: int = 0
    ) -> tuple[S, int, pl.DataFrame | None]:
        """`scan`, with the batches numbered from `first`."""
        heights: list[int] = []

        def counted() -> Iterator[pl.DataFrame]:
            for batch in self.batches(task.columns, task.rows):
                heights.append(batch.height)
                yield batch

        batches = counted() if reservoir is None else reservoir.filled_from(counted())
        summary = task.run(batches, self.n_rows, first)
        return summary, sum(heights), None if reservoir is None else reservoir.rows

    def peek(self, columns: list[str]) -> pl.DataFrame:
        return self._select(columns).head(_PEEK_ROWS).collect()

    def filled(self, column: str) -> pl.Series:
        values = self._select([column]).select(pl.first().alias("values"))
        given = pl.col("values").is_not_null()
        if values.collect_schema()["values"] == pl.String:
            given = ~means_missing(pl.col("values"))
        head = values.head(_PEEK_ROWS).collect()
        if head.height == _PEEK_ROWS and not head.select(given.any()).item():
            head = head.vstack(values.filter(given).head(_PEEK_ROWS).collect())
        return head.to_series().alias(column)

    def collect(self, columns: list[str]) -> pl.DataFrame:
        """All rows of these columns."""
        return self._select(columns).collect()

    def exceeds(self, limit: int, columns: list[str], one_hot: list[str]) -> bool:
        """Whether these columns take more than `limit` bytes, at eight to a value.

        Those that will be `one_hot` encoded count once for each level in their first rows.
        """
        head = pl.DataFrame(schema=self._select(columns).collect_schema())
        if one_hot or any(isinstance(dtype, pl.List) for dtype in head.dtypes):
            head = self.peek(columns)
        levels = (min(head.get_column(name).n_unique(), MAX_LEVELS) for name in one_hot)
        most = limit // (8 * (row_width(head) + sum(max(count - 1, 0) for count in levels)))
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
            rest = rest.slice(rows)
            started = True
    if rest.height or not started:
        yield rest
