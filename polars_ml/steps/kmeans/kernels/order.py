"""Put clusters in order: by size, or beside those of another solution."""

from itertools import pairwise

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector

# Differences below this share are rounding, and must not decide an order.
_EQUAL = 1e-9


def by_size(weights: Vector, centres: Matrix) -> Indices:
    """The clusters from the heaviest down. Equal ones go by their centres, lowest first."""
    order = (-weights).argsort(kind="stable")
    apart = [b < a * (1 - _EQUAL) for a, b in pairwise(weights[order].tolist())]
    if all(apart):
        return order
    ranks = np.cumsum([0, *apart])
    for column in centres.T:
        ranks = np.unique(ranks * len(order) + _ranks(column[order]), return_inverse=True)[1]
        if ranks.max() == len(order) - 1:
            break
    return order[ranks.argsort(kind="stable")]


def _ranks(values: Vector) -> Indices:
    order = values.argsort()
    steps = np.diff(values[order], prepend=values.min()) > np.ptp(values) * _EQUAL
    return steps.cumsum()[order.argsort()]


def pair_up(ours: Matrix, theirs: Matrix) -> tuple[Indices, Indices]:
    """Pair as many rows of the two as can be, at the least total squared distance."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    pairs: tuple[Indices, Indices] = linear_sum_assignment(cdist(ours, theirs, "sqeuclidean"))
    return pairs
