"""Ward's (1963) cheapest merges among many centres, found by matrix products."""

import numpy as np

from polars_ml.numerics.arrays import Indices, Singles, Vector
from polars_ml.steps.kmeans.kernels.points import blocks
from polars_ml.threads import share_out


def merged(centres: Singles, masses: Vector, k: int) -> Singles:
    """The k centres that remain after Ward's cheapest merges, which are made many at a time."""
    # Empty clusters go first. Copies of one centre would all pick one partner, a round for each.
    filled = np.sort((masses <= 0).argsort(kind="stable")[: max(k, np.count_nonzero(masses))])
    centres = centres[filled]
    masses = masses[filled]
    masses = np.maximum(masses, 1e-9 * masses.mean())
    while (excess := len(centres) - k) > 0:
        partners, costs = _cheapest_merges(centres, masses)
        cheapest = costs.argsort(kind="stable")[: 2 * excess]
        is_merged = [False] * len(centres)
        pairs = []
        for a, b in zip(cheapest.tolist(), partners[cheapest].tolist(), strict=True):
            if not (is_merged[a] or is_merged[b]):
                is_merged[a] = is_merged[b] = True
                pairs.append((a, b))
        kept, gone = np.array(pairs[:excess]).T
        masses[kept] += masses[gone]
        shares = (masses[gone] / masses[kept]).astype(np.float32)
        centres[kept] += (centres[gone] - centres[kept]) * shares[:, None]
        centres = np.delete(centres, gone, axis=0)
        masses = np.delete(masses, gone)
    return centres


def _cheapest_merges(centres: Singles, masses: Vector) -> tuple[Indices, Singles]:
    """Each cluster's best partner, and the rise in inertia over the mean mass."""
    lengths = np.vecdot(centres, centres)
    inverses = (masses.mean() / masses).astype(np.float32)

    def find(block: slice) -> tuple[Indices, Singles]:
        rises = (-2 * centres[block]) @ centres.T
        rises += lengths
        rises += lengths[block, None]
        rises /= inverses + inverses[block, None]
        np.fill_diagonal(rises[:, block], np.inf)
        return rises.argmin(axis=1), rises.min(axis=1)

    partners, costs = zip(*share_out(find, blocks(len(centres), len(centres))), strict=True)
    return np.concatenate(partners), np.concatenate(costs)
