"""Principal axes of data with more columns than rows, with no d × d matrix and no copy."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from operator import call
from typing import Any

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.components import leading_eigenvectors
from polars_ml.numerics.moments import centred
from polars_ml.progress import track
from polars_ml.threads import kept_threads, parallel_map, share_out

_STRIP_COLUMNS = 1024
_GRAM_ROWS = 256
_SPARE_VECTORS = 5
_ROWS_PER_PRODUCT = 25  # The Gram matrix costs as much as a vector's pass for each so many rows.
_MIN_PASSES = 5


def wide_axes(
    columns: ColumnViews, centre: Vector, factor: Vector, root: Vector, count: int | None
) -> tuple[Vector, Matrix]:
    """The leading eigenpairs of `z @ z.T`, where z (d, n) is `(x - centre) * factor * root`.

    `root` (n) is 0 for the rows to leave out. z is made a strip at a time.
    """
    found = None
    width = (count or len(root)) + _SPARE_VECTORS
    passes = len(root) // (_ROWS_PER_PRODUCT * width)
    if count is not None and passes >= _MIN_PASSES:
        from polars_ml.numerics.matrix_free import separated_axes

        found = separated_axes(columns, centre, factor, root, count, width, passes)
    values, axes = found or _snapshots(columns, centre, factor, root, count)
    # QR scales the axes, and gives a direction even to a component without variance.
    return np.maximum(values, 0.0), np.linalg.qr(axes)[0].T


def _snapshots(
    columns: ColumnViews, centre: Vector, factor: Vector, root: Vector, count: int | None
) -> tuple[Vector, Matrix]:
    """The values and unscaled axes (d, c) from the n × n Gram matrix `z.T @ z` (Sirovich 1987)."""
    n = len(root)
    unused = np.flatnonzero(root == 0)

    def scaled(strip: slice) -> Matrix:
        rows = centred(columns[strip], n, centre[strip])
        rows[:, unused] = 0.0
        rows *= factor[strip, None]
        return rows

    strips = _slices(len(centre), _STRIP_COLUMNS)
    gram = _gram(scaled, strips, n)
    gram *= root
    gram *= root[:, None]
    values, scores = leading_eigenvectors(gram, count)
    weights = (scores * root).T
    return values, np.vstack(list(parallel_map(lambda strip: scaled(strip) @ weights, strips)))


def _gram(read: Callable[[slice], Matrix], strips: list[slice], n: int) -> Matrix:
    """The sum of `strip.T @ strip`. Threads share the bands of its lower triangle."""
    gram = np.zeros((n, n))
    bands = _slices(n, _GRAM_ROWS)[::-1]  # Longest first, so that the threads end together.

    def add(strip: Matrix, band: slice) -> None:
        own = strip[:, band]
        gram[band, : band.start] += own.T @ strip[:, : band.start]
        gram[band, band] += own.T @ own

    strip = read(strips[0])
    with kept_threads():
        for following in track([*strips[1:], slice(0)], "PCA", len(strips)):
            # The next strip is read meanwhile, as the first of the tasks.
            tasks: list[Callable[[], Any]] = [partial(read, following)]
            tasks += [partial(add, strip, band) for band in bands]
            strip = share_out(call, tasks)[0]
    for band in bands:
        gram[: band.start, band] = gram[band, : band.start].T
    return gram


def _slices(count: int, size: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*range(0, count, size), count])]
