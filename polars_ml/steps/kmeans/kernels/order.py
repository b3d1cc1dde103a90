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


def partners_of(ours: Matrix, theirs: Matrix, factor: Vector) -> Indices:
    """Which of their centres each of ours is paired with, or -1, by the Hungarian method.

    The cost is the root of the distance. On its square, one segment that ends and one that
    begins would shift the numbers of all those between them, and on the plain distance that
    would be a tie.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    origin = theirs.mean(axis=0)
    costs = cdist(np.nan_to_num((ours - origin) * factor), (theirs - origin) * factor)
    paired, others = linear_sum_assignment(np.sqrt(costs, out=costs))
    partners = np.full(len(ours), -1)
    partners[paired] = others
    return partners
