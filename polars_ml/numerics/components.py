"""Principal axes from cross-products, and the projection of rows onto them."""

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.moments import FUSED_MIN_VALUES, centred, is_by_row
from polars_ml.threads import single_threaded_blas

_TIE = 1e-9  # The relative gap under which two values count as equal.
_GRADED_RATIO = 1e6
_FUSED_MAX_AXES = 8
_TILE_VALUES = 1 << 17
_LANCZOS_MIN_SIDE = 400
_LANCZOS_ROWS_PER_VECTOR = 50


def axes_of(covariance: Matrix, count: int | None) -> tuple[Vector, Matrix]:
    """The leading variances (c), largest first, and unit axes (c, d); all if count is None."""
    values, axes = leading_eigenvectors(covariance, count)
    variances = covariance.diagonal()
    is_graded = variances.max() > _GRADED_RATIO * variances.min(where=variances > 0, initial=np.inf)
    if is_graded and values[0] > _GRADED_RATIO * values[-1]:
        values, axes = _graded_axes(covariance)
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
        with single_threaded_blas():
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


def signs_of(axes: Matrix) -> Vector:
    """The sign (c) of each axis' largest loading. The first wins a near tie."""
    size = np.abs(axes)
    first = (size >= size.max(axis=1, keepdims=True) * (1 - _TIE)).argmax(axis=1)
    return np.asarray(np.sign(axes[np.arange(len(axes)), first]))


def with_fixed_signs(axes: Matrix) -> Matrix:
    """Flip each axis so that its largest loading is positive."""
    return axes * signs_of(axes)[:, None] + 0.0  # Adding 0 clears negative zeros.


@np.errstate(invalid="ignore")
def project(columns: ColumnViews, centre: Vector, axes: Matrix, base: Vector, out: Matrix) -> None:
    """Write base (c) plus the coordinates along axes (c, d) to out (c, n). NaN spreads."""
    n = out.shape[1]
    if isinstance(columns, np.ndarray) and is_by_row(columns):
        _project_rows(columns.T, centre, axes, base, out)
    elif n * len(centre) >= FUSED_MIN_VALUES and len(axes) <= _FUSED_MAX_AXES:
        from polars_ml.numerics import tall

        tall.project_into(out, columns, centre, axes, base)
    else:
        np.matmul(axes, centred(columns, n, centre), out=out)
        out += base[:, None]


def _project_rows(rows: Matrix, centre: Vector, axes: Matrix, base: Vector, out: Matrix) -> None:
    """`project` for an embedding (n, d), widened in tiles that stay in cache."""
    step = max(_TILE_VALUES // len(centre), 64)
    buffer = np.empty((min(step, len(rows)), len(centre)))
    # Float32 leaves nine digits to spare, so centring the scores instead loses none of its own.
    is_narrow = rows.itemsize < buffer.itemsize
    shift = (base - axes @ centre if is_narrow else base)[:, None]
    for start in range(0, len(rows), step):
        tile = buffer[: len(rows) - start]
        tile[:] = rows[start : start + step]
        if not is_narrow:
            tile -= centre
        scores = np.matmul(axes, tile.T, out=out[:, start : start + step])
        scores += shift
