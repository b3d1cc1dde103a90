"""Principal axes of a Float32 embedding from float32 products, which take half the time.

Rows are centred before they are multiplied, and tiles are added in float64. So a covariance is
off by about 1e-7 of its two standard deviations' product, whatever the offsets or the rows.
"""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.moments import Moments, spread_of_sums
from polars_ml.threads import share_out, single_threaded_blas, stop_if_cancelled

_TILE_ROWS = 1100
_PART_ROWS = 1 << 14
_MAX_PARTS = 16  # Each holds a d × d matrix.
_ORIGIN_ROWS = 128
_MIN_RATIO = 1e-3  # A variance further below the largest would keep under four digits.
_MIN_SPAN = 1e-12  # The squares of smaller deviations would near float32's underflow.


@np.errstate(all="ignore")
def measure_single(rows: Matrix) -> Moments | None:
    """`measure` with products, for rows (n, d). None if there are gaps, or digits would be lost."""
    n, d = rows.shape
    origin = rows[:: ceil(n / _ORIGIN_ROWS)].mean(axis=0, dtype=np.float64).astype(np.float32)
    parts = np.array_split(rows, min(2 * ceil(n / _PART_ROWS / 2), _MAX_PARTS))
    (products, total, low, high), *found = share_out(lambda part: _sums(part, origin), parts)
    for more in found:
        products += more[0]
        total += more[1]
        low = np.minimum(low, more[2])
        high = np.maximum(high, more[3])
    count = np.full(d, float(n))
    squares = products.diagonal().copy()
    spread = spread_of_sums(count, count, origin.astype(np.float64), total, squares, products)
    is_accurate = (high - low > _MIN_SPAN) & (2 * spread.squares > squares)
    if not (np.isfinite(squares) & (is_accurate | (low == high))).all():
        return None
    return Moments(n, n, spread, spread, low, high)


@np.errstate(all="ignore")
def _sums(rows: Matrix, origin: NDArray[np.float32]) -> tuple[Matrix, Vector, Vector, Vector]:
    """The sums of the deviations' products (d, d) and of the deviations, and the extremes."""
    d = len(origin)
    products = np.zeros((d, d))
    total = np.zeros(d)
    low = np.full(d, np.inf)
    high = -low
    # Reused, since faulting in new pages would take a third as long as the products.
    buffer = np.empty((_TILE_ROWS, d), np.float32)
    product = np.empty((d, d), np.float32)
    ones = np.ones(_TILE_ROWS, np.float32)
    for tile in np.array_split(rows, ceil(len(rows) / _TILE_ROWS)):
        stop_if_cancelled()
        deviations = np.subtract(tile, origin, out=buffer[: len(tile)])
        np.minimum(low, tile.min(axis=0), out=low)
        np.maximum(high, tile.max(axis=0), out=high)
        total += ones[: len(tile)] @ deviations
        products += np.matmul(deviations.T, deviations, out=product)
    return products, total, low, high


def single_axes(covariance: Matrix, count: int) -> tuple[Vector, Matrix] | None:
    """`components.axes_of` for such moments; None if the last variance is too small for them."""
    from scipy.linalg import eigh

    d = len(covariance)
    scaled = np.divide(covariance, covariance.trace() or 1.0, out=np.empty((d, d), np.float32))
    wanted = (d - count, d - 1)
    with single_threaded_blas():
        _, vectors = eigh(scaled.T, subset_by_index=wanted, overwrite_a=True, check_finite=False)
        if vectors.shape[1] < count:  # LAPACK may find too few among equal eigenvalues.
            return None
        # A Rayleigh-Ritz step in float64 makes the axes orthonormal and the scores uncorrelated.
        basis = vectors.astype(np.float64)
        values, mix = eigh(basis.T @ covariance @ basis, basis.T @ basis, check_finite=False)
    return (values[::-1], (basis @ mix).T[::-1]) if values[0] > _MIN_RATIO * values[-1] else None
