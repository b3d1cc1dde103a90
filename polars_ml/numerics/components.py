"""Principal axes from cross-products, and the projection of rows onto them."""

from collections.abc import Callable, Sequence

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.moments import FUSED_MIN_VALUES, centred

_SIGN_TIE = 1e-9
_GRADED_RATIO = 1e6
_FUSED_MAX_AXES = 8
_RESIDUAL = 1e-12


def axes_of(covariance: Matrix, count: int | None) -> tuple[Vector, Matrix]:
    """The leading variances (c), largest first, and unit axes (c, d); all if count is None."""
    variances = covariance.diagonal()
    varying = variances[variances > 0]
    if len(varying) and varying.max() > _GRADED_RATIO * varying.min():
        values, axes = _graded_axes(covariance)
    else:
        values, axes = leading_eigenvectors(covariance, count)
    return np.maximum(values[:count], 0.0), axes[:count]


def _graded_axes(covariance: Matrix) -> tuple[Vector, Matrix]:
    """For columns on very different scales, where `eigh` rounds small variances away.

    The correlations are well scaled, and an SVD of their root times the standard deviations,
    with the widest columns first, keeps the small singular values.
    """
    std = np.sqrt(covariance.diagonal())
    order = np.argsort(-std, kind="stable")
    unit = np.where(std > 0, std, 1.0)
    values, vectors = np.linalg.eigh((covariance / unit / unit[:, None])[np.ix_(order, order)])
    root = np.sqrt(np.maximum(values, 0.0))[:, None] * vectors.T * std[order]
    _, singular, axes = np.linalg.svd(np.linalg.qr(root, mode="r"))
    return singular**2, axes[:, np.argsort(order)]


def leading_eigenvectors(matrix: Matrix, count: int | None) -> tuple[Vector, Matrix]:
    """The largest eigenvalues of a symmetric matrix, and their vectors as rows."""
    size = len(matrix)
    if count is not None and size >= 400 and count <= size // 50:
        found = lanczos(
            lambda block: block @ matrix, size, count, max_steps=size // (4 * count + 8)
        )
        if found is not None:
            return found
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def lanczos(
    multiply: Callable[[Matrix], Matrix], size: int, count: int, max_steps: int, spare: int = 2
) -> tuple[Vector, Matrix] | None:
    """The leading eigenpairs of a symmetric operator on rows, to rounding error, or None.

    Block Lanczos with full reorthogonalization. The start is fixed, and leaves no trace in
    a converged answer.
    """
    width = min(count + spare, size)
    block = _orthonormal(np.random.default_rng(0).standard_normal((width, size)))
    basis, images = np.empty((0, size)), np.empty((0, size))
    check_at = 2
    for step in range(1, max_steps + 1):
        image = multiply(block)
        basis, images = np.vstack([basis, block]), np.vstack([images, image])
        last = step == max_steps or len(basis) + width > size
        if step >= check_at or last:
            check_at = step + 1 + step // 6
            values, mix = np.linalg.eigh(basis @ images.T)
            values, mix = values[::-1][:count], mix.T[::-1][:count]
            vectors = mix @ basis
            residual = np.linalg.norm(mix @ images - values[:, None] * vectors, axis=1)
            if residual.max() <= _RESIDUAL * values[0]:
                return values, vectors
        if last:
            break
        block = image
        for _ in range(2):  # Twice is enough, and the second also mends a block of lower rank.
            block = _orthonormal(block - (block @ basis.T) @ basis)
    return None


def _orthonormal(rows: Matrix) -> Matrix:
    return np.ascontiguousarray(np.linalg.qr(rows.T)[0].T)


def with_fixed_signs(axes: Matrix) -> Matrix:
    """Flip each axis so that its largest loading is positive; the first wins a near tie."""
    size = np.abs(axes)
    first = (size >= size.max(axis=1, keepdims=True) * (1 - _SIGN_TIE)).argmax(axis=1)
    signs: Vector = np.sign(axes[np.arange(len(axes)), first])
    return axes * signs[:, None] + 0.0


@np.errstate(invalid="ignore")
def project(
    columns: ColumnViews, centre: Vector, axes: Matrix, base: Vector, out: Sequence[Vector]
) -> None:
    """Write base (c) plus the coordinates along axes (c, d) to c columns. NaN spreads."""
    n = len(out[0])
    if n * len(columns) >= FUSED_MIN_VALUES and len(axes) <= _FUSED_MAX_AXES:
        from polars_ml.numerics import tall

        tall.project(
            tall.addresses_of(columns), n, centre, axes, base, tall.addresses_of(list(out))
        )
    else:
        for row, scores, first in zip(out, axes @ centred(columns, n, centre), base, strict=True):
            np.add(scores, first, out=row)


@np.errstate(invalid="ignore")
def residual_squares(
    columns: ColumnViews, centre: Vector, factor: Vector, shift: Vector, axes: Matrix
) -> Vector:
    """The squared distance of each `(row - centre) * factor - shift` from the span of the axes.

    Subtracting the scores' squares from the row's would cancel for rows close to the span.
    """
    rows = centred(columns, len(columns[0]), centre)
    rows *= factor[:, None]
    rows -= shift[:, None]
    rows -= axes.T @ (axes @ rows)
    return np.asarray(np.einsum("ji,ji->i", rows, rows))
