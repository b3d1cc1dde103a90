"""The sums of `tall` in NumPy, for blocks so short that a job should not wait for the compiler."""

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector

_TILE_VALUES = 1 << 17
_PRODUCT_MIN_ROWS = 1100  # With fewer, BLAS spends as long writing products as forming them.


def deviation_sums_by_row(
    columns: Matrix, origin: Vector, weights: Vector | None, cross: bool
) -> tuple[Matrix, Matrix | None]:
    """`tall.deviation_sums` for an embedding of any float type, widened a tile at a time."""
    d, n = columns.shape
    step = max(_TILE_VALUES // d, _PRODUCT_MIN_ROWS if cross else 1)

    def tile(start: int) -> tuple[Matrix, Matrix | None]:
        rows = slice(start, min(start + step, n))
        part = None if weights is None else weights[rows]
        return deviation_sums(columns[:, rows], rows.stop - start, origin, part, cross)

    sums, products = tile(0)
    for more, more_products in map(tile, range(step, n, step)):
        sums[:4] += more[:4]
        sums[4] = np.fmin(sums[4], more[4])
        sums[5] = np.fmax(sums[5], more[5])
        if products is not None and more_products is not None:
            products += more_products
    return sums, products


def deviation_sums(
    columns: ColumnViews, n: int, origin: Vector, weights: Vector | None, cross: bool
) -> tuple[Matrix, Matrix | None]:
    """`tall.deviation_sums` for a short block."""
    sums = np.empty((6, len(columns)))
    deviations = np.array(columns, dtype=np.float64, order="K").reshape(len(columns), n)
    stored = columns if isinstance(columns, np.ndarray) else deviations  # It may be narrower.
    counted = stored if weights is None else stored[:, weights > 0]
    sums[4] = np.fmin.reduce(counted, axis=1, initial=np.inf)
    sums[5] = np.fmax.reduce(counted, axis=1, initial=-np.inf)
    deviations -= origin[:, None]
    root = np.ones(n) if weights is None else np.sqrt(weights)
    if weights is not None:
        deviations[:, weights == 0] = 0.0
        deviations *= root
    sums[0] = np.count_nonzero(root)
    sums[1] = root @ root
    sums[2] = deviations @ root
    if np.isnan(sums[2]).any():
        present = ~np.isnan(deviations)
        deviations[~present] = 0.0
        sums[0] = (present & (root > 0)).sum(axis=1)
        sums[1] = present @ (root * root)
        sums[2] = deviations @ root
    products = deviations @ deviations.T if cross else None
    sums[3] = np.vecdot(deviations, deviations) if products is None else products.diagonal()
    return sums, products


def grouped_sums(
    columns: ColumnViews, labels: NDArray[np.integer], k: int, weights: Vector | None, cross: bool
) -> tuple[Matrix, Matrix | None]:
    """`tall.grouped_sums` for a short block."""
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
