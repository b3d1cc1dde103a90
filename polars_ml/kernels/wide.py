"""Principal axes of data with more columns than rows, where no d × d matrix is formed."""

from functools import reduce

import numpy as np

from polars_ml.kernels.arrays import Matrix, Vector
from polars_ml.kernels.components import lanczos, leading_eigenvectors
from polars_ml.progress import track
from polars_ml.threads import parallel_map

_BAND_VALUES = 1 << 16


def wide_axes(rows: Matrix, count: int | None) -> tuple[Vector, Matrix]:
    """The leading eigenpairs of `rows @ rows.T`, for centred and weighted rows (d, n), d > n.

    They come from the n × n matrix of products between rows. A few well-separated components
    are found sooner without forming it, so that is tried first, for a fraction of its cost.
    """
    n = rows.shape[1]
    found = None
    if count is not None and (steps := n // (16 * (count + 5))) >= 4:
        found = lanczos(lambda block: _times_gram(rows, block), n, count, min(steps, 8), spare=5)
    values, scores = found or leading_eigenvectors(_gram(rows), count)
    # QR scales the axes, and gives a direction even to a component without variance.
    axes = np.linalg.qr(np.vstack(list(parallel_map(lambda b: b @ scores.T, _bands(rows, 16)))))[0]
    return np.maximum(values, 0.0), axes.T


def _bands(rows: Matrix, count: int) -> list[Matrix]:
    return np.array_split(rows, max(1, min(count, rows.size // _BAND_VALUES)))


def _times_gram(rows: Matrix, block: Matrix) -> Matrix:
    def part(band: Matrix) -> Matrix:
        total = np.zeros_like(block)
        for strip in _bands(band, len(band)):  # Each strip is still in cache for its second use.
            total += (block @ strip.T) @ strip
        return total

    return reduce(np.add, parallel_map(part, _bands(rows, 8)))


def _gram(rows: Matrix) -> Matrix:
    bands = _bands(rows, max(2, len(rows) // 2048 // 2 * 2))
    return reduce(np.add, track(parallel_map(lambda b: b.T @ b, bands), "PCA", len(bands)))
