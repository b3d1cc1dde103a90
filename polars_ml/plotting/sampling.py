"""A seeded sample of a frame's rows for a chart, from one pass, stratified by cluster or class."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.data.blocks import batch_rows, refuse_infinity, slices
from polars_ml.data.choice import check_same_shape, typed_blanks
from polars_ml.data.foreign import as_frame
from polars_ml.data.reservoir import Reservoir, draw
from polars_ml.data.schema import require_columns, schema_of, unique
from polars_ml.data.streaming import LazySource
from polars_ml.errors import TooFewRowsError, quoted
from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.plotting.stage import Stage
from polars_ml.progress import track

Frame: TypeAlias = pl.DataFrame | pl.LazyFrame
# From a batch, as the step sees it, to each row's group: a number from 0, or -1 to leave it out.
_Group: TypeAlias = Callable[[pl.DataFrame], Indices]

MAX_POINTS = 5000
_FLOOR = 30  # The rows that a sample keeps of every group, however small its share.
_BATCHES_AT_ONCE = 4  # Enough for a step's applier to use several threads.
_GROUP = "\0group"  # The column that carries the groups, under a name that no header has.


class ChartSample(NamedTuple):
    """Rows that have all of a step's features."""

    raw: pl.DataFrame  # The columns that were read, as the frame has them.
    values: Matrix  # (d, n): the step's features, after the steps before it.
    groups: Indices  # The number of each row's cluster or class.
    weights: Vector  # How many of the frame's rows each one stands for.
    note: str  # What the chart must say about the rows that it leaves out.


def sample_clusters(stage: Stage, frame: Frame, most: int) -> ChartSample:
    """A sample whose groups are the clusters that the step assigns."""

    def cluster(given: pl.DataFrame) -> Indices:
        return stage.fitted.compute(given)[0].cast(pl.Int64).fill_null(-1).to_numpy()

    return sample_rows(stage, frame, most, cluster)


def sample_rows(
    stage: Stage, frame: Frame, most: int, group: _Group | None = None, also: Sequence[str] = ()
) -> ChartSample:
    """At most so many random rows. Small groups keep more than their share.

    `also` names columns to read besides the stage's inputs.
    """
    most = whole_number("max_points", most)
    frame = as_frame(frame)
    schema = schema_of(frame)
    check_same_shape(stage.chain.inputs, schema)
    require_columns(schema, also)
    columns = unique([*stage.chain.reads(schema), *also])
    size = _BATCHES_AT_ONCE * batch_rows(stage.chain.inputs.width)
    if isinstance(frame, pl.LazyFrame):
        strata = _Strata(stage, group, LazySource(frame).batches(columns, size))
        seen = strata.seen
    else:
        seen = frame.height
        # Without groups to find, a draw by position is enough, unless most rows miss a value.
        part = frame[columns] if group else draw(frame[columns], 2 * most)
        strata = _Strata(stage, group, slices(part, size))
        if part.height < seen and strata.counts.sum() <= most:
            strata = _Strata(stage, group, slices(frame[columns], size))

    rows = strata.draw(most)
    values = np.array(stage.fitted.features.read(stage.given(rows)), order="C")
    whole = ~np.isnan(values.sum(axis=0))  # A clusterer may assign a row that has gaps.
    if not whole.any():
        raise TooFewRowsError(
            f"none of the frame's {seen:,} rows has all of {quoted(columns)}, so there is "
            "nothing to draw"
        )
    groups = rows[_GROUP].to_numpy()
    weights = (strata.counts[groups] / np.bincount(groups)[groups])[whole]
    rows = rows.filter(whole)
    if len(whole) < strata.counts.sum():
        kept = ", keeping small groups" if group else ""
        note = f"A random sample of {rows.height:,} of {seen:,} rows{kept}."
    else:
        gaps = f"; {seen - rows.height:,} with missing values left out" * (rows.height < seen)
        note = f"{rows.height:,} row{'s' * (rows.height != 1)}{gaps}."
    return ChartSample(
        rows.drop(_GROUP), values.compress(whole, axis=1), groups[whole], weights, note
    )


def complete(stage: Stage, given: pl.DataFrame) -> Mask:
    """Which rows have all of the step's features."""
    columns = stage.fitted.features.read(given)
    kept = np.ones(given.height, dtype=bool)
    for column in columns:
        kept &= np.isfinite(column)
    if not kept.all():
        refuse_infinity(columns, stage.features)
    return kept


class _Strata:
    """What one pass keeps: each group's size, its first rows, and a uniform sample of all."""

    def __init__(self, stage: Stage, group: _Group | None, batches: Iterable[pl.DataFrame]) -> None:
        self.seen = 0
        self.counts = np.zeros(1, dtype=np.int64)
        self._first: list[pl.DataFrame] = []
        self._reservoir = Reservoir()
        for _ in self._reservoir.filled_from(self._grouped(stage, group, batches)):
            pass

    def _grouped(
        self, stage: Stage, group: _Group | None, batches: Iterable[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        for batch in track(batches, "plot"):
            raw = typed_blanks(batch, stage.chain.inputs)
            given = stage.given(raw)
            groups = complete(stage, given) - 1 if group is None else group(given)
            rows = raw.hstack([pl.Series(_GROUP, groups)]).filter(groups >= 0)
            counts = np.bincount(groups[groups >= 0], minlength=len(self.counts))
            before = np.pad(self.counts, (0, len(counts) - len(self.counts)))
            if ((before < _FLOOR) & (counts > 0)).any():
                self._first.append(_leading(rows, _FLOOR - before))
            self.counts = before + counts
            self.seen += raw.height
            yield rows

    def draw(self, most: int) -> pl.DataFrame:
        """Each group's floor, and the rest of the rows in proportion to the groups' sizes."""
        pool = self._reservoir.rows
        assert pool is not None
        if self.counts.sum() == pool.height <= most:
            return pool
        present = self.counts > 0
        floor = min(_FLOOR, max(1, most // (2 * int(present.sum()))))
        floors = np.minimum(self.counts, floor) * (present.cumsum() <= most)
        rest = (self.counts - floors).cumsum()
        extra = np.round(rest * (most - floors.sum()) / max(rest[-1], 1))
        quotas = floors + np.diff(extra, prepend=0)
        # A group so rare that the uniform sample lacks its floor is shown by its first rows.
        is_rare = np.bincount(pool[_GROUP].to_numpy(), minlength=len(floors)) < floors
        rare = pl.col(_GROUP).is_in(np.flatnonzero(is_rare).tolist())
        pool = pl.concat([pool.filter(~rare), pl.concat(self._first).filter(rare)])
        return _leading(pool[np.random.default_rng(0).permutation(pool.height)], quotas)


def _leading(rows: pl.DataFrame, quotas: Indices) -> pl.DataFrame:
    """The first rows of each group, up to its quota."""
    place = pl.int_range(pl.len()).over(_GROUP)
    return rows.filter(place < pl.lit(pl.Series(quotas)).gather(pl.col(_GROUP)))
