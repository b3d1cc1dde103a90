"""The pass that gives all that least squares needs to know of every segment."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.data import checks
from polars_ml.data.dataset import Dataset
from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Indices, Labels, Vector
from polars_ml.numerics.grouped import grouped_spread
from polars_ml.numerics.moments import Moments, Spread
from polars_ml.steps.drivers.kernels.one_hot import with_one_hot
from polars_ml.steps.drivers.rows import Reader, Rows

MAX_TERMS = 2_500
MAX_PRODUCTS = 50_000_000  # Segments × terms².


@dataclass(frozen=True)
class Summary:
    """Sufficient statistics, which merge. All but the moments have a row for each segment."""

    moments: Moments  # Of the numeric features and the target.
    # Of every place of `Rows`, over the usable rows that have it. The cross-products hold only
    # for a segment without gaps.
    spread: Spread
    answered: Spread  # Of the numbers, over all the rows that the options let count.
    n_complete: Vector
    n_seen: Indices
    n_weighted: Indices
    squared_weights: Vector  # Summed over the usable rows.

    @property
    def n_rows(self) -> Indices:
        """The usable rows."""
        return self.spread.count[:, self.answered.count.shape[1] - 1].astype(np.int64)

    def merge(self, other: "Summary") -> "Summary":
        """The summary of both sets of rows."""
        return Summary(
            self.moments.merge(other.moments),
            self.spread.merge(other.spread),
            self.answered.merge(other.answered),
            self.n_complete + other.n_complete,
            self.n_seen + other.n_seen,
            self.n_weighted + other.n_weighted,
            self.squared_weights + other.squared_weights,
        )


def summarize(data: Dataset, reader: Reader) -> Summary:
    """Read the data once, and apply the rules for input on the way."""
    _refuse_size(len(reader.segments), len(reader.features.names) + sum(reader.n_levels))
    summary: Summary = data.reduce_frames(reader, partial(_of_batch, reader), Summary.merge)
    data.accept(summary.moments.columns(slice(-1)))
    checks.refuse_extremes(summary.moments, [*reader.features.names, reader.target.name])
    return summary


@np.errstate(over="ignore", invalid="ignore")
def _of_batch(reader: Reader, rows: Rows) -> Summary:
    names = [*reader.features.names, reader.target.name]
    weights = rows.weights
    moments = checks.measured(names, rows.segments is None, (rows.numbers, len(rows), weights))
    if rows.segments is None and not rows.levels and moments.n_rows == len(rows):
        n = np.array([len(rows)])
        squares = np.array([len(rows) if weights is None else weights @ weights], dtype=float)
        spread = moments.complete.take(None)
        return Summary(moments, spread, replace(spread, cross=None), n * 1.0, n, n, squares)
    k = len(reader.segments)
    placed = np.zeros(len(rows), dtype=np.int32) if rows.segments is None else rows.segments
    used = placed if moments.n_rows == len(rows) else np.where(rows.usable(), placed, -1)
    n_seen = _by_segment(placed, k)
    n_used = n_seen if used is placed else _by_segment(used, k)
    n_weighted = n_seen if weights is None else _by_segment(placed[weights > 0], k)
    squares = n_used * 1.0 if weights is None else _by_segment(used, k, weights**2)
    if rows.segments is None:
        spread = moments.complete.take(None)
    else:
        spread = grouped_spread(rows.numbers, used, k, weights, cross=True)
    n_complete = spread.count[:, -1]
    if (n_complete < n_used).any():
        spread = replace(grouped_spread(rows.numbers, used, k, weights), cross=spread.cross)
    answered = replace(spread, cross=None)
    if rows.is_partial and (n_used < n_weighted).any():
        answered = grouped_spread(rows.numbers, placed, k, weights)
    spread = with_one_hot(spread, rows.numbers, used, weights, rows.levels, rows.n_levels)
    return Summary(moments, spread, answered, n_complete, n_seen, n_weighted, squares)


def _by_segment(segments: Labels, k: int, amounts: Vector | None = None) -> NDArray[Any]:
    return np.bincount(segments + 1, amounts, k + 1)[1:]


def _refuse_size(n_segments: int, n_terms: int) -> None:
    if n_terms > MAX_TERMS:
        raise LimitError(
            f"the drivers make {n_terms:,} terms, counting each level of a category; "
            f"the limit is {MAX_TERMS:,}",
            "name fewer drivers, or reduce them with `pca` first.",
        )
    if n_segments * (n_terms + 1) ** 2 > MAX_PRODUCTS:
        raise LimitError(
            f"{n_segments:,} segments of {n_terms:,} terms are past the limit of "
            f"{MAX_PRODUCTS:,} for segments × terms²",
            "name fewer drivers, or analyse part of the frame at a time.",
        )
