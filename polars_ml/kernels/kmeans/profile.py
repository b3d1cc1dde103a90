"""Describe clusters in columns other than those that formed them, such as the inputs to a PCA."""

from functools import reduce

import numpy as np

from polars_ml.kernels.arrays import Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.kernels.kmeans.tally import Labels
from polars_ml.kernels.moments import Spread


def profile_of(values: Matrix, weights: Vector, labels: Labels, k: int) -> Spread:
    """The spread (k, d) of values (d, n) in each cluster, skipping NaN. weights may be empty."""
    sums = np.zeros((len(values), k, 5))
    _add_sums(values, weights, labels, sums)
    count, weight, origin, total, squares = sums.T
    offset = np.divide(total, weight, out=np.zeros_like(total), where=count > 0)
    return Spread(count, weight, origin, offset, np.maximum(squares - total * offset, 0.0))


def pooled(profile: Spread) -> Spread:
    """The spread (d) of all the clusters' rows together."""
    fields = (profile.count, profile.weight, profile.origin, profile.offset, profile.squares)
    return reduce(Spread.merge, map(Spread, *fields))


@kernel
def _add_sums(values: Matrix, weights: Vector, labels: Labels, sums: Matrix) -> None:
    """Fill sums (d, k, 5): count, weight, first value, and deviations from that and their squares."""
    for j in range(len(values)):
        for i in range(len(labels)):
            x, c = values[j, i], np.uint32(labels[i])
            if x == x:
                w = weights[i] if len(weights) else 1.0
                if sums[j, c, 0] == 0.0:
                    sums[j, c, 2] = x
                gap = x - sums[j, c, 2]
                sums[j, c, 0] += 1.0
                sums[j, c, 1] += w
                sums[j, c, 3] += w * gap
                sums[j, c, 4] += w * gap * gap
