"""Principal axes of data with more columns than rows, with no d × d matrix and no copy."""

from functools import partial
from itertools import pairwise

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.components import leading_eigenvectors
from polars_ml.numerics.moments import centred
from polars_ml.progress import track
from polars_ml.threads import parallel_map

_STRIP_COLUMNS = 512
_GRAM_ROWS = 256


def wide_axes(
    columns: ColumnViews, centre: Vector, factor: Vector, root: Vector, count: int | None
) -> tuple[Vector, Matrix]:
    """The leading eigenpairs of `z @ z.T`, where z (d, n) is `(x - centre) * factor * root`.

    `root` (n) is 0 for the rows to leave out. The pairs come from the n × n Gram matrix
    `z.T @ z`, by the method of snapshots (Sirovich 1987). z is made a strip at a time.
    """
    n = len(root)
    strips = _slices(len(centre), _STRIP_COLUMNS)
    bands = _slices(n, _GRAM_ROWS)[::-1]  # Longest first, so that the threads end together.
    gram = np.zeros((n, n))

    def scaled(strip: slice) -> Matrix:
        z = centred(columns[strip], n, centre[strip])
        z[:, root == 0] = 0.0
        z *= factor[strip, None]
        z *= root
        return z

    def add_lower_triangle(z: Matrix, band: slice) -> None:
        gram[band, : band.stop] += z[:, band].T @ z[:, : band.stop]

    for strip in track(strips, "PCA", len(strips)):
        list(parallel_map(partial(add_lower_triangle, scaled(strip)), bands))
    for band in bands:
        gram[: band.start, band] = gram[band, : band.start].T
    values, scores = leading_eigenvectors(gram, count)
    axes = np.vstack(list(parallel_map(lambda strip: scaled(strip) @ scores.T, strips)))
    # QR scales the axes, and gives a direction even to a component without variance.
    return np.maximum(values, 0.0), np.linalg.qr(axes)[0].T


def _slices(count: int, size: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*range(0, count, size), count])]
