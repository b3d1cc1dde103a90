"""The moments of each of many groups of rows."""

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import ColumnViews, Indices, Labels, Matrix, Vector
from polars_ml.numerics.moments import FUSED_MIN_VALUES, Spread, spread_of_sums


def labels_of(bounds: Indices) -> Labels:
    """Each row's group, where group i is the rows from `bounds[i]` up to `bounds[i + 1]`."""
    return np.arange(len(bounds) - 1, dtype=np.int32).repeat(np.diff(bounds))


@np.errstate(over="ignore", invalid="ignore")
def grouped_spread(
    columns: ColumnViews,
    labels: NDArray[np.integer],
    k: int,
    weights: Vector | None = None,
    *,
    cross: bool = False,
) -> Spread:
    """The stacked spreads (k, d) of d float columns in each of k groups, which may be empty.

    A row with a negative label or a weight of 0 is left out. NaN is missing: each column counts
    its own values, or with `cross` only the complete rows count, and have products (k, d, d).
    """
    if len(labels) * len(columns) >= FUSED_MIN_VALUES:
        from polars_ml.numerics.tall import grouped_sums

        sums, products = grouped_sums(columns, labels, k, weights, cross)
    else:
        sums, products = _few_grouped_sums(columns, labels, k, weights, cross)
    count, weight, origin, total, squares = sums
    return spread_of_sums(count, weight, origin, total, squares, products)


def _few_grouped_sums(
    columns: ColumnViews, labels: NDArray[np.integer], k: int, weights: Vector | None, cross: bool
) -> tuple[Matrix, Matrix | None]:
    """`tall.grouped_sums` for a small block, so that small jobs never wait for the compiler."""
    d = len(columns)
    values = np.array(columns, dtype=np.float64).reshape(d, len(labels))
    weights = np.ones(len(labels)) if weights is None else weights
    is_used = (labels >= 0) & (weights > 0) & ~(cross & np.isnan(values).any(axis=0))
    rows = np.flatnonzero(is_used)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    groups, starts, sizes = np.unique(labels[rows], return_index=True, return_counts=True)
    values = values[:, rows]
    weights = weights[rows]
    present = ~np.isnan(values)
    origin = np.nan_to_num(np.fmin.reduceat(values, starts, axis=1))
    deviations = np.where(present, values - origin.repeat(sizes, axis=1), 0.0)
    weighted = deviations * weights
    sums = np.zeros((5, k, d))
    sums[2, groups] = origin.T
    terms = {0: present * 1.0, 1: present * weights, 3: weighted, 4: weighted * deviations}
    for place, term in terms.items():
        sums[place, groups] = np.add.reduceat(term, starts, axis=1).T
    if not cross:
        return sums, None
    products = np.zeros((k, d, d))
    for group, start, stop in zip(groups, starts, starts + sizes, strict=True):
        products[group] = weighted[:, start:stop] @ deviations[:, start:stop].T
    return sums, products
