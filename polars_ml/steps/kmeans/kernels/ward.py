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
    partners = np.zeros(len(centres), np.int64)
    costs = np.zeros(len(centres), np.float32)
    stale = np.arange(len(centres))
    while (excess := len(centres) - k) > 0:
        _find_partners(centres, masses, stale, partners, costs)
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
        # Merging never brings a cluster nearer to a third, so the others' partners stand.
        is_stale = np.array(is_merged)
        is_stale |= is_stale[partners]
        remains = np.ones(len(centres), dtype=bool)
        remains[gone] = False
        partners = (remains.cumsum() - 1)[partners][remains]
        centres = centres[remains]
        masses = masses[remains]
        costs = costs[remains]
        stale = np.flatnonzero(is_stale[remains])
    return centres


def _find_partners(
    centres: Singles, masses: Vector, which: Indices, partners: Indices, costs: Singles
) -> None:
    """Fill in the listed clusters' cheapest merges."""
    lengths = np.vecdot(centres, centres)
    inverses = (masses.mean() / masses).astype(np.float32)
    unit = np.float32(masses.mean())

    def fill(block: slice) -> None:
        own = which[block]
        places = np.arange(len(own))
        rises = (-2 * centres[own]) @ centres.T
        rises += lengths
        rises += lengths[own, None]
        rises /= inverses + inverses[own, None]
        rises[places, own] = np.inf
        partners[own] = rises.argmin(axis=1)
        costs[own] = rises[places, partners[own]] * unit

    share_out(fill, blocks(len(which), len(centres)))
