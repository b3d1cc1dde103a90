"""Put clusters in order: by size, or beside those of another solution."""

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector

_EQUAL = 1e-9  # Differences below this share are rounding, and must not decide an order.


def by_size(weights: Vector, centres: Matrix, factor: Vector) -> Indices:
    """The clusters from the heaviest down. Equal ones go by their centres, lowest first."""
    order = (-weights).argsort(kind="stable")
    ranked = weights[order]
    apart = ranked[1:] < ranked[:-1] * (1 - _EQUAL)
    if apart.all():
        return order
    places = (centres[order] - centres.mean(axis=0)) * factor
    places = np.round(places / (np.abs(places).max() * _EQUAL + 1e-300))
    return order[np.lexsort([*places.T[::-1], np.concatenate([[0], apart.cumsum()])])]


def pair_up(ours: Matrix, theirs: Matrix) -> tuple[Indices, Indices]:
    """Pair as many rows of the two as can be, at the least total squared distance."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    pairs: tuple[Indices, Indices] = linear_sum_assignment(cdist(ours, theirs, "sqeuclidean"))
    return pairs
