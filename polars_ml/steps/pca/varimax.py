"""Varimax rotation (Kaiser 1958)."""

from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.components import signs_of
from polars_ml.numerics.moments import reciprocal
from polars_ml.progress import track

_MAX_SWEEPS = 1000
_TOLERANCE = 1e-10  # Of the criterion's slope in any plane, per feature.
_NEGLIGIBLE = 1e-12


class PrincipalAxes(NamedTuple):
    """c principal components of d features."""

    variances: Vector  # (c), of the scores.
    weights: Matrix  # (c, d), that make the scores from the scaled features.
    correlations: Matrix  # (c, d), between the scores and the features; 0 for a constant.


def varimax(components: PrincipalAxes, std: Vector) -> PrincipalAxes:
    """The rotated components, largest first, of features with these standard deviations (d).

    As in SPSS and R's psych, the scores stay uncorrelated, so the weights are not the rotated
    axes. Components without variance cannot be scaled to take part, and stay as they are.
    """
    variances, weights, correlations = (array.copy() for array in components)
    kept = slice(int((variances > _NEGLIGIBLE * variances[0]).sum()))
    # Kaiser normalization: each feature counts alike, however much of it the components explain.
    lengths = np.linalg.norm(correlations[kept], axis=0)
    rotation = _rotation(correlations[kept] * reciprocal(lengths * (lengths > _NEGLIGIBLE)))
    loadings = rotation @ correlations[kept] * std
    rotated = (loadings**2).sum(axis=1)
    order = np.argsort(-rotated, kind="stable")
    rotation = (rotation * signs_of(loadings)[:, None])[order]
    weights[kept] = rotation * np.sqrt(rotated[order, None] / variances[kept]) @ weights[kept]
    correlations[kept] = rotation @ correlations[kept]
    variances[kept] = rotated[order]
    return PrincipalAxes(variances, weights, correlations)


def _rotation(loadings: Matrix) -> Matrix:
    """The orthogonal matrix (c, c) that maximizes the variance of the squared loadings (c, d).

    Each pair of components is turned by its best angle, which has a closed form (Nevels 1986).
    Unlike the SVD iteration, this also leaves a start that is a minimum, as two features give.
    """
    c, d = loadings.shape
    both = np.hstack([loadings, np.eye(c)])  # The identity turns along, to become the rotation.
    # Pairs with the same sum modulo c are disjoint, so they can be turned at once.
    firsts, seconds = np.triu_indices(c, 1)
    rounds = [np.flatnonzero((firsts + seconds) % c == total) for total in range(c)]
    for _ in track(range(_MAX_SWEEPS), "varimax"):
        turned = False
        for pairs in rounds:
            planes = both[firsts[pairs]] + 1j * both[seconds[pairs]]
            squares = np.square(planes[:, :d])
            criterion = np.square(squares).sum(axis=1) - squares.sum(axis=1) ** 2 / d
            gains = np.maximum(np.abs(criterion.imag), -criterion.real) > _TOLERANCE * d
            planes *= np.exp(-0.25j * np.angle(criterion) * gains)[:, None]
            both[firsts[pairs]] = planes.real
            both[seconds[pairs]] = planes.imag
            turned |= bool(gains.any())
        if not turned:
            break
    return both[:, d:]
