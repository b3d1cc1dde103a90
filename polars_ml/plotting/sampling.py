"""A seeded sample of a frame's rows for a chart, from one pass, stratified by cluster or class."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.data.blocks import batch_rows, refuse_infinity, slices
from polars_ml.data.choice import check_same_shape, typed_blanks
from polars_ml.data.foreign import as_frame
from polars_ml.data.reservoir import draw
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
# The columns that carry each row's group and random key, under names that no header has.
_GROUP = "\0group"
_KEY = "\0key"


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

    This is bottom-k sampling: the rows with the lowest random keys are drawn, first in each group
    and then overall. `also` names columns to read besides the stage's inputs.
    """
    most = whole_number("max_points", most)
    frame = as_frame(frame)
    schema = schema_of(frame)
    check_same_shape(stage.chain.inputs, schema)
    require_columns(schema, also)
    columns = unique([*stage.chain.reads(schema), *also])
    size = _BATCHES_AT_ONCE * batch_rows(stage.chain.inputs.width)
    if isinstance(frame, pl.LazyFrame):
        batches = LazySource(frame).batches(columns, size)
        rows, counts, seen = _candidates(stage, group, batches, most)
    else:
        seen = frame.height
        # Without groups to find, a draw by position is enough, unless most rows miss a value.
        part = frame[columns] if group else draw(frame[columns], 2 * most)
        rows, counts, _ = _candidates(stage, group, slices(part, size), most)
        if part.height < seen and counts.sum() <= most:
            rows, counts, _ = _candidates(stage, group, slices(frame[columns], size), most)

    if rows.height > most:
        floor = min(_FLOOR, max(1, most // (2 * int(np.count_nonzero(counts)))))
        is_past_floor = pl.col(_KEY).rank("ordinal").over(_GROUP) > floor
        rows = rows.sort(is_past_floor, _KEY).head(most).sort(_KEY)
    values = np.array(stage.fitted.features.read(stage.given(rows)), order="C")
    whole = ~np.isnan(values.sum(axis=0))  # A clusterer may assign a row that has gaps.
    if not whole.any():
        raise TooFewRowsError(
            f"none of the frame's {seen:,} rows has all of {quoted(columns)}, so there is "
            "nothing to draw"
        )
    groups = rows[_GROUP].to_numpy()
    weights = (counts[groups] / np.bincount(groups)[groups])[whole]
    rows = rows.filter(whole)
    if len(whole) < counts.sum():
        kept = ", keeping small groups" if group else ""
        note = f"A random sample of {rows.height:,} of {seen:,} rows{kept}."
    else:
        gaps = f"; {seen - rows.height:,} with missing values left out" * (rows.height < seen)
        note = f"{rows.height:,} row{'s' * (rows.height != 1)}{gaps}."
    return ChartSample(
        rows.drop(_GROUP, _KEY), values.compress(whole, axis=1), groups[whole], weights, note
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


def _candidates(
    stage: Stage, group: _Group | None, batches: Iterable[pl.DataFrame], most: int
) -> tuple[pl.DataFrame, Indices, int]:
    """The rows that could be drawn, with groups and keys; each group's size; the rows read."""
    rng = np.random.default_rng(0)
    kept = []
    counts = np.zeros(1, dtype=np.int64)
    seen = 0
    for batch in track(batches, "plot"):
        raw = typed_blanks(batch, stage.chain.inputs)
        given = stage.given(raw)
        groups = complete(stage, given) - 1 if group is None else group(given)
        found = np.bincount(groups + 1, minlength=len(counts) + 1)[1:]
        counts = found + np.pad(counts, (0, len(found) - len(counts)))
        seen += raw.height
        # These bounds only fall, and all but surely leave enough rows, overall and in each group.
        bounds = np.maximum(2 * most / max(counts.sum(), 1), 5 * _FLOOR / counts.clip(1))
        keys = rng.random(raw.height)
        places = np.flatnonzero((keys < bounds[groups]) & (groups >= 0))
        marks = [pl.Series(_GROUP, groups[places]), pl.Series(_KEY, keys[places])]
        kept.append(raw[places].hstack(marks))
    return pl.concat(kept), counts, seen
