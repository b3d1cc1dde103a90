"""A few principal axes of wide data by subspace iteration (Halko, Martinsson and Tropp 2011).

Each product is a pass over the data. ARPACK takes one for each vector, and LOBPCG goes on until
the spare vectors converge too, so both need several times the passes.
"""

from functools import reduce

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.strided import doubles, layout_of
from polars_ml.threads import parallel_map

_STRIP_VALUES = 1 << 16  # Few enough to be still in cache for the second product.
_BANDS = 8
_RESIDUAL = 1e-10  # Of the smallest eigenvalue that is wanted.


def separated_axes(
    columns: ColumnViews,
    centre: Vector,
    factor: Vector,
    root: Vector,
    count: int,
    width: int,
    passes: int,
) -> tuple[Vector, Matrix] | None:
    """`wide.wide_axes` from `width` vectors, with the axes (d, count) not yet of unit length.

    None as soon as it is clear that so many passes will not do.
    """
    columns = [np.ascontiguousarray(column, np.float64) for column in columns]
    layout = layout_of(columns)
    centre, factor, root = map(np.array, (centre, factor, root))  # Writable: one signature.
    n = len(root)
    d = len(layout)
    step = max(_STRIP_VALUES // n, 16)
    bands = np.array_split(np.arange(0, d, step), _BANDS)

    def times_gram(block: Matrix) -> tuple[Matrix, Matrix]:
        axes = np.empty((d, block.shape[1]))

        def band(starts: Indices) -> Matrix:
            image = np.zeros(block.shape)
            buffer = np.empty((step, n))
            for start in starts:
                strip = buffer[: d - start]
                _fill(layout, start, centre, factor, root, strip)
                image += strip.T @ np.matmul(strip, block, out=axes[start : start + step])
            return image

        return reduce(np.add, parallel_map(band, bands)), axes

    image = np.random.default_rng(0).standard_normal((n, width))  # Fixed, so that results repeat.
    for done in range(1, passes + 1):
        basis = np.linalg.qr(image)[0]
        image, axes = times_gram(basis)
        values, mix = np.linalg.eigh(basis.T @ image)
        leading = values[::-1][:count]
        mix = mix[:, ::-1][:, :count]
        residual = np.linalg.norm(image @ mix - basis @ mix * leading, axis=0).max()
        target = _RESIDUAL * leading[-1]
        if residual < target:
            return leading, axes @ mix
        # A pass shrinks the residual by about the ratio of the last value to the last wanted.
        if target <= 0 or (
            done > 1 and residual * abs(values[0] / leading[-1]) ** (passes - done) > target
        ):
            break
    return None


@kernel(_nrt=False)
def _fill(
    layout: Indices, start: int, centre: Vector, factor: Vector, root: Vector, out: Matrix
) -> None:
    """Write to out (m, n) the m rows of z from `start` on."""
    for j in range(len(out)):
        column = doubles(layout, start + j, 0, len(root))
        shift = centre[start + j]
        scale = factor[start + j]
        for i in range(len(root)):
            value = (column[i] - shift) * scale * root[i]
            out[j, i] = value if root[i] > 0 else 0.0
