"""Principal axes from cross-products, and the projection of rows onto them."""

from collections.abc import Sequence

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.moments import FUSED_MIN_VALUES, centred

_TIE = 1e-9  # The relative gap under which two values count as equal.
_GRADED_RATIO = 1e6
_FUSED_MAX_AXES = 8
_LANCZOS_MIN_SIDE = 400
_LANCZOS_ROWS_PER_VECTOR = 50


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
    if count is not None and size >= max(_LANCZOS_MIN_SIDE, _LANCZOS_ROWS_PER_VECTOR * count):
        found = _lanczos(matrix, count)
        if found is not None:
            return found
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def _lanczos(matrix: Matrix, count: int) -> tuple[Vector, Matrix] | None:
    """Implicitly restarted Lanczos (Lehoucq and Sorensen 1996), or None where it falls short."""
    from scipy.linalg import LinAlgError, cholesky
    from scipy.sparse.linalg import ArpackError, eigsh

    size = len(matrix)
    start = np.random.default_rng(0).standard_normal(size)  # Fixed, so that results repeat.
    try:
        values, vectors = eigsh(matrix, count, which="LA", v0=start, maxiter=size // 10)
        # Lanczos can miss a copy of a repeated eigenvalue, as in a balanced design. None is
        # missed if the smallest one found, less the deflated matrix, is positive definite.
        margin = (vectors * values) @ vectors.T
        margin -= matrix
        margin.flat[:: size + 1] += values[0] + _TIE * values[-1]
        cholesky(margin.T, overwrite_a=True, check_finite=False)
    except (ArpackError, LinAlgError):
        return None
    return values[::-1], vectors.T[::-1]


def with_fixed_signs(axes: Matrix) -> Matrix:
    """Flip each axis so that its largest loading is positive; the first wins a near tie."""
    size = np.abs(axes)
    first = (size >= size.max(axis=1, keepdims=True) * (1 - _TIE)).argmax(axis=1)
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
