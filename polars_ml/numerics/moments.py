"""Counts, means and centred cross-products that merge across blocks without losing precision."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np

from polars_ml.numerics import short
from polars_ml.numerics.arrays import ColumnViews, Indices, Mask, Matrix, Vector

# Below this many values NumPy finishes before numba would have loaded.
FUSED_MIN_VALUES = 1 << 17


@dataclass(frozen=True)
class Spread:
    """The weighted mean and squared deviations of d columns; each vector is (d).

    The mean is kept as `origin + offset`, where the origin is a value from the data. So a
    large offset costs no digits, and a constant column has a spread of exactly 0. Leading axes
    may stack several sets of rows.
    """

    count: Vector
    weight: Vector
    origin: Vector
    offset: Vector
    squares: Vector
    cross: Matrix | None = None

    @property
    def mean(self) -> Vector:
        """The weighted means; NaN for a column with no values."""
        return np.where(self.count > 0, self.origin + self.offset, np.nan)

    def variance(self, ddof: int = 1) -> Vector:
        """The variances, with weights scaled to mean 1; 0 for a single value."""
        return self.squares * self._per_degree_of_freedom(ddof)

    def std(self, ddof: int = 1) -> Vector:
        """The standard deviations."""
        return np.sqrt(self.variance(ddof))

    def covariance(self, ddof: int = 1) -> Matrix:
        """The covariance matrix, of a spread that was measured with cross-products."""
        if self.cross is None:
            raise ValueError("cross-products were not measured")
        return self.cross * self._per_degree_of_freedom(ddof)[..., None]

    def _per_degree_of_freedom(self, ddof: int) -> Vector:
        return _ratio(self.count, self.weight * np.maximum(self.count - ddof, 0))

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: "Spread") -> "Spread":
        """The spread of both sets of rows (Chan, Golub and LeVeque 1983)."""
        weight = self.weight + other.weight
        share = _ratio(other.weight, weight)
        origin = np.where(self.count > 0, self.origin, other.origin)
        gap = (other.origin - origin) + (other.offset - self.offset)
        pull = gap * self.weight * share
        cross = None
        if self.cross is not None and other.cross is not None:
            cross = pull[..., :, None] * gap[..., None, :]
            cross += self.cross
            cross += other.cross
        squares = self.squares + other.squares + pull * gap
        return Spread(
            self.count + other.count, weight, origin, self.offset + gap * share, squares, cross
        )

    def take(self, index: Any) -> "Spread":
        """Part of a stack, or the stack in another order: an index on the first axis."""
        arrays = [getattr(self, each.name) for each in fields(self)]
        return Spread(*(array[index] for array in arrays if array is not None))

    def columns(self, index: Indices | slice) -> "Spread":
        """The spread of some of the columns."""
        vectors = (self.count, self.weight, self.origin, self.offset, self.squares)
        cross = None if self.cross is None else self.cross[..., index, :][..., index]
        count, weight, origin, offset, squares = (vector[..., index] for vector in vectors)
        return Spread(count, weight, origin, offset, squares, cross)

    def pooled(self) -> "Spread":
        """The spread of all the rows of a stack together."""
        return reduce(Spread.merge, map(self.take, range(len(self.count))))

    def rescaled(self, centre: Vector, factor: Vector) -> "Spread":
        """The spread of `(x - centre) * factor`."""
        return replace(
            self,
            origin=np.zeros_like(centre),
            offset=np.nan_to_num((self.origin - centre + self.offset) * factor),
            squares=self.squares * factor * factor,
            cross=None if self.cross is None else self.cross * factor * factor[:, None],
        )


@dataclass(frozen=True)
class Moments:
    """What one pass learns of d columns. A row with a weight of 0 counts in `n_seen` alone."""

    n_seen: int
    n_weighted: int
    by_column: Spread  # Each column over its own present values.
    complete: Spread  # Over the rows that have every value.
    # The extremes of the values in `by_column`; NaN if there are none, or they are not known.
    low: Vector
    high: Vector

    @property
    def n_rows(self) -> int:
        """The number of complete rows."""
        return int(self.complete.count[0]) if len(self.complete.count) else self.n_weighted

    @property
    def weight_scale(self) -> float:
        """The factor that brings the complete rows' weights to mean 1."""
        return self.n_rows / float(self.complete.weight[0])

    def complete_weights(self, columns: ColumnViews, weights: Vector | None) -> Vector:
        """The weights of the rows that were measured: 0 if incomplete, and else of mean 1."""
        usable = _usable(columns, self.n_seen, weights, self.by_column.count < self.n_weighted)
        return np.where(usable, 1.0 if weights is None else weights * self.weight_scale, 0.0)

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows."""
        complete = self.complete.merge(other.complete)
        same = self.by_column is self.complete and other.by_column is other.complete
        by_column = complete if same else self.by_column.merge(other.by_column)
        return Moments(
            self.n_seen + other.n_seen,
            self.n_weighted + other.n_weighted,
            by_column,
            complete,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
        )

    def columns(self, index: Indices | slice) -> "Moments":
        """The moments of some of the columns. The complete rows stay those of all the columns."""
        return replace(
            self,
            by_column=self.by_column.columns(index),
            complete=self.complete.columns(index),
            low=self.low[index],
            high=self.high[index],
        )

    def rescaled(self, centre: Vector, factor: Vector) -> "Moments":
        """The moments of `(x - centre) * factor`, for factors of 0 or more."""
        return replace(
            self,
            by_column=self.by_column.rescaled(centre, factor),
            complete=self.complete.rescaled(centre, factor),
            low=(self.low - centre) * factor,
            high=(self.high - centre) * factor,
        )

    def uncorrelated(self, variances: Vector) -> "Moments":
        """The moments of centred, uncorrelated scores that only the complete rows have."""
        zeros = np.zeros(len(variances))
        weight = self.complete.weight[0]
        squares = variances * weight * (self.n_rows - 1) / self.n_rows
        spread = Spread(
            zeros + self.n_rows, zeros + weight, zeros, zeros, squares, np.diag(squares)
        )
        unknown = zeros + np.nan
        return replace(self, by_column=spread, complete=spread, low=unknown, high=unknown)


@np.errstate(over="ignore", invalid="ignore")
def measure(columns: ColumnViews, n: int, weights: Vector | None, *, cross: bool) -> Moments:
    """Summarize d columns of n rows, where NaN is missing and weights are finite and >= 0.

    Infinity in a column makes its `by_column.squares` infinite or NaN.
    """
    n_weighted = n if weights is None else int(np.count_nonzero(weights))
    origin = _first_values(columns, None if weights is None else weights > 0)
    gaps_seen = bool(np.isnan(origin).any()) or (cross and _starts_with_gaps(columns))
    origin = _fill_origin(origin, columns, weights)
    by_column, low, high = _spread(columns, n, origin, weights, cross=cross and not gaps_seen)
    if not gaps_seen and (by_column.count == n_weighted).all():
        return Moments(n, n_weighted, by_column, by_column, low, high)
    usable = _usable(columns, n, weights, by_column.count < n_weighted)
    weights = usable.astype(np.float64) if weights is None else weights * usable
    origin = np.nan_to_num(_first_values(columns, usable))
    complete, _, _ = _spread(columns, n, origin, weights, cross=cross, extremes=False)
    return Moments(n, n_weighted, replace(by_column, cross=None), complete, low, high)


def _usable(columns: ColumnViews, n: int, weights: Vector | None, has_gaps: Mask) -> Mask:
    usable = np.ones(n, dtype=bool) if weights is None else weights > 0
    for j in np.flatnonzero(has_gaps):
        usable &= columns[j] == columns[j]
    return usable


def _starts_with_gaps(columns: ColumnViews) -> bool:
    """Whether missing values show early, which saves forming products that must be redone."""
    return isinstance(columns, list) and bool(np.isnan([x[:64] for x in columns[:32]]).any())


def _first_values(columns: ColumnViews, usable: Mask | None) -> Vector:
    if not len(columns) or not len(columns[0]):
        return np.zeros(len(columns))
    row = 0 if usable is None else int(usable.argmax())
    if isinstance(columns, np.ndarray):
        return columns[:, row].astype(np.float64)
    return np.array([column[row] for column in columns])


def _fill_origin(origin: Vector, columns: ColumnViews, weights: Vector | None) -> Vector:
    """Replace each missing origin by the first value that its column does have."""
    for j in (~np.isfinite(origin)).nonzero()[0]:
        present = np.isfinite(columns[j])
        if weights is not None:
            present &= weights > 0
        origin[j] = columns[j][present.argmax()] if present.any() else 0.0
    return origin


def _spread(
    columns: ColumnViews,
    n: int,
    origin: Vector,
    weights: Vector | None,
    *,
    cross: bool,
    extremes: bool = True,
) -> tuple[Spread, Vector, Vector]:
    """The spread, and if `extremes` the minima and maxima."""
    if isinstance(columns, np.ndarray) and is_by_row(columns):
        sums, products = short.deviation_sums_by_row(columns, origin, weights, cross)
    elif n * len(columns) >= FUSED_MIN_VALUES:
        from polars_ml.numerics.tall import deviation_sums

        sums, products = deviation_sums(columns, n, origin, weights, cross, extremes)
    else:
        sums, products = short.deviation_sums(columns, n, origin, weights, cross)
    count, weight, total, squares = sums[:4]
    low, high = np.where(count > 0, sums[4:], np.nan)
    return spread_of_sums(count, weight, origin, total, squares, products), low, high


def spread_of_sums(
    count: Vector,
    weight: Vector,
    origin: Vector,
    total: Vector,
    squares: Vector,
    products: Matrix | None,
) -> Spread:
    """The spread, from weighted sums of deviations from the origin, their squares and products."""
    offset = _ratio(total, weight)
    if products is not None:
        products -= total[..., :, None] * offset[..., None, :]
    return Spread(count, weight, origin, offset, np.maximum(squares - total * offset, 0), products)


def is_by_row(columns: ColumnViews) -> bool:
    """Whether these columns are a view of an embedding, in which a row's values lie together."""
    return (
        isinstance(columns, np.ndarray)
        and not columns.flags.c_contiguous
        and columns.flags.f_contiguous
    )


def centred(columns: ColumnViews, n: int, centre: Vector) -> Matrix:
    """A new (d, n) array of the columns less their centre (d)."""
    if isinstance(columns, np.ndarray):
        out = columns.astype(np.float64)  # Widening first is quicker than a mixed subtraction.
        out -= centre[:, None]
        return out
    out = np.empty((len(columns), n))
    for column, shift, row in zip(columns, centre, out, strict=True):
        np.subtract(column, shift, out=row)
    return out


def _ratio(top: Vector | float, bottom: Vector) -> Vector:
    return np.divide(top, bottom, out=np.zeros(bottom.shape), where=bottom > 0)


def reciprocal(std: Vector) -> Vector:
    """The factors that standardize: 1 / std, and 0 for a constant column."""
    return _ratio(1.0, std)
