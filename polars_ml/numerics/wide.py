"""Principal axes of data with more columns than rows, with no d × d matrix and no copy."""

from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise

import numpy as np
from numba import carray

from polars_ml.numerics.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.numerics.components import lanczos, leading_eigenvectors
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.tall import addresses_of, pointer_at
from polars_ml.progress import track
from polars_ml.threads import parallel_map

_STRIP_VALUES = 1 << 16  # Few enough to be still in cache for a second use.
_GRAM_ROWS, _GRAM_COLUMNS = 256, 1024


def wide_axes(
    columns: ColumnViews, centre: Vector, factor: Vector, root: Vector, count: int | None
) -> tuple[Vector, Matrix]:
    """The leading eigenpairs of `z @ z.T`, where z (d, n) is `(x - centre) * factor * root`.

    `root` (n) is 0 for the rows to leave out. The pairs come from the n × n matrix of products
    between rows. A few well-separated components are found sooner without forming it, so that
    is tried first, for a fraction of its cost.
    """
    z, n = _Scaled(addresses_of(columns), centre, factor, root), len(root)
    found = None
    if count is not None and (steps := n // (16 * (count + 5))) >= 4:
        found = lanczos(z.times_gram, n, count, min(steps, 8), spare=5)
    values, scores = found or leading_eigenvectors(z.gram(), count)
    # QR scales the axes, and gives a direction even to a component without variance.
    return np.maximum(values, 0.0), np.linalg.qr(z.times(scores))[0].T


@dataclass(frozen=True)
class _Scaled:
    """The centred and scaled columns, made a strip at a time where they are needed."""

    addresses: Indices
    centre: Vector
    factor: Vector
    root: Vector

    def times(self, block: Matrix) -> Matrix:
        """`z @ block.T`."""

        def part(strips: list[slice]) -> Matrix:
            return np.vstack([self._strip(columns) @ block.T for columns in strips])

        return np.vstack(list(parallel_map(part, self._bands())))

    def times_gram(self, block: Matrix) -> Matrix:
        """`block @ z.T @ z`."""

        def part(strips: list[slice]) -> Matrix:
            return reduce(np.add, ((block @ z.T) @ z for z in map(self._strip, strips)))

        return reduce(np.add, parallel_map(part, self._bands()))

    def gram(self) -> Matrix:
        """`z.T @ z`."""
        n, bands = len(self.root), _cut(len(self.centre), _GRAM_COLUMNS)
        gram, runs = np.zeros((n, n)), _cut(n, _GRAM_ROWS)[::-1]

        def add_lower(z: Matrix, rows: slice) -> None:
            gram[rows, : rows.stop] += z[:, rows].T @ z[:, : rows.stop]

        for columns in track(bands, "PCA", len(bands)):
            list(parallel_map(partial(add_lower, self._strip(columns)), runs))
        for rows in runs:
            gram[: rows.start, rows] = gram[rows, : rows.start].T
        return gram

    def _bands(self) -> list[list[slice]]:
        strips = _cut(len(self.centre), max(_STRIP_VALUES // len(self.root), 16))
        return [strips[band] for band in _cut(len(strips), -(-len(strips) // 8))]

    def _strip(self, columns: slice) -> Matrix:
        out = np.empty((columns.stop - columns.start, len(self.root)))
        _fill(self.addresses[columns], self.centre[columns], self.factor[columns], self.root, out)
        return out


def _cut(count: int, size: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*range(0, count, size), count])]


@kernel
def _fill(addresses: Indices, centre: Vector, factor: Vector, root: Vector, out: Matrix) -> None:
    for j in range(len(addresses)):
        column, row = carray(pointer_at(addresses[j]), len(root)), out[j]
        shift, scale = centre[j], factor[j]
        for i in range(len(root)):
            value = (column[i] - shift) * scale * root[i]
            row[i] = value if root[i] > 0 else 0.0
