"""Exact silhouettes (Rousseeuw 1987), in memory linear in the rows.

Rows are sorted by cluster and cut into stripes. A stripe is swept against other rows with its
own rows in the vector lanes, so only one cluster's sums are open at a time. Distances come
from differences: the dot-product form loses digits between near rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import DOUBLES, fma, load, repeat, splat, sqrt, store, total
from polars_ml.progress import track
from polars_ml.threads import parallel_map

_STRIPE_ROWS = 512
_STRIPE_VALUES = 1 << 15  # A stripe stays in the core's own caches.
_LARGE_CLUSTER = 32  # A smaller one would leave most lanes of its own stripe idle.
_THREADED_MIN_WORK = 1 << 23


@dataclass(frozen=True)
class _Clusters:
    """Rows in order of their cluster, the clusters with the most rows first."""

    rows: Matrix  # (n, d)
    weights: Vector  # (n)
    cluster: Indices  # (n)
    starts: Indices  # (clusters + 1)
    sizes: Vector  # (clusters), the sums of the weights.

    @property
    def stripe_rows(self) -> int:
        fitting = _STRIPE_VALUES // self.rows.shape[1] // DOUBLES * DOUBLES
        return min(_STRIPE_ROWS, max(DOUBLES, fitting))

    def sweep(self, stripe: Indices, first: int, mirrored: bool) -> tuple[Vector, Vector, Vector]:
        """A stripe against the rows from `first` on: the outputs of `_sweep`."""
        m, d = len(stripe), self.rows.shape[1]
        padded = np.resize(stripe, -(-m // DOUBLES) * DOUBLES)
        tiles = np.ascontiguousarray(self.rows[padded].reshape(-1, DOUBLES, d).transpose(0, 2, 1))
        tile_weights = self.weights[padded]
        tile_weights[m:] = 0.0
        own, nearest = np.zeros(m), np.full(m, np.inf)
        mirror = np.empty(len(self.rows) if mirrored else 0)
        _sweep(tiles, tile_weights, self.cluster[stripe], self.rows, self.weights, self.starts,
               self.sizes, first, own, nearest, mirror)  # fmt: skip
        return own, nearest, mirror


def silhouettes(
    values: Matrix | list[NDArray[Any]],
    labels: Indices,
    weights: Vector | None = None,
    factor: Vector | None = None,
) -> Vector:
    """The silhouette of each row of values (d, n).

    labels (n) count from 0; a row with a negative label takes no part and gets NaN, as do all
    rows if there is only one cluster. A weight (n, positive) is the number of rows that a row
    stands for. Differences are multiplied by factor (d). A cluster of one row gets 0.
    """
    order, starts = _by_cluster(labels)
    result = np.full(len(labels), np.nan)
    if len(starts) > 2:
        weights = np.ones(len(order)) if weights is None else weights[order].astype(np.float64)
        cluster = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        rows, sizes = _gathered(values, order, factor), np.add.reduceat(weights, starts[:-1])
        clusters = _Clusters(rows, weights, cluster, starts, sizes)
        result[order] = _widths(*_all_pairs(clusters), sizes[cluster])
    return result


def _by_cluster(labels: Indices) -> tuple[Indices, Indices]:
    """The labelled rows in the order of `_Clusters`, and where each cluster starts."""
    labelled = np.flatnonzero(labels >= 0)
    codes = labels[labelled].astype(np.int64)
    counts = np.bincount(codes)
    order = labelled[np.lexsort((codes, -counts[codes]))]
    return order, np.concatenate([[0], np.sort(counts[counts > 0])[::-1].cumsum()])


def _gathered(values: Matrix | list[NDArray[Any]], order: Indices, factor: Vector | None) -> Matrix:
    rows = np.empty((len(order), len(values)))
    for j, column in enumerate(values):
        rows[:, j] = column[order]
    if factor is not None:
        rows -= np.median(rows[:: len(rows) // 64 + 1], axis=0)  # Or an offset would cost digits.
        rows *= factor
    return rows


def _widths(own: Vector, nearest: Vector, sizes: Vector) -> Vector:
    within = np.divide(own, sizes - 1, out=np.zeros(len(own)), where=sizes > 1)
    larger = np.maximum(within, nearest)
    defined = (sizes > 1) & (larger > 0)
    return np.divide(nearest - within, larger, out=np.zeros(len(own)), where=defined)


def _sweeps(
    clusters: _Clusters, tasks: list[tuple[Indices, int, bool]]
) -> Iterator[tuple[Vector, Vector, Vector]]:
    work = sum(len(stripe) for stripe, _, _ in tasks) * clusters.rows.size
    run = parallel_map if work >= _THREADED_MIN_WORK else map
    return track(run(lambda task: clusters.sweep(*task), tasks), "silhouette", len(tasks))


def _cut(rows: Indices, most: int) -> list[Indices]:
    return [rows[start : start + most] for start in range(0, len(rows), most)]


def _among_last(clusters: _Clusters, first: int) -> tuple[Vector, Vector]:
    """`_all_pairs` among the rows from `first` on, finding each distance from both ends."""
    rows = np.arange(first, len(clusters.rows))
    tasks = [(stripe, first, False) for stripe in _cut(rows, clusters.stripe_rows)]
    parts = [np.stack(part[:2]) for part in _sweeps(clusters, tasks)]
    own, nearest = np.hstack([np.empty((2, 0)), *parts])
    return own, nearest


def _all_pairs(clusters: _Clusters) -> tuple[Vector, Vector]:
    """Each row's summed distance within its cluster, and least mean distance to another.

    A distance from a large cluster is found once for both ends.
    """
    n, starts = len(clusters.rows), clusters.starts
    n_large = int((np.diff(starts) >= _LARGE_CLUSTER).sum())
    tasks = [
        (stripe, int(stripe[0]), True)
        for c in range(n_large)
        for stripe in _cut(np.arange(starts[c], starts[c + 1]), clusters.stripe_rows)
    ]
    own, nearest, sums = np.zeros(n), np.full(n, np.inf), np.zeros(n)
    for place, (within, least, mirror) in enumerate(_sweeps(clusters, tasks)):
        stripe, start, _ = tasks[place]
        end, c = start + len(stripe), clusters.cluster[start]
        own[stripe] = sums[stripe] + within
        nearest[stripe] = np.minimum(nearest[stripe], least)
        sums[end:] += mirror[end:]
        if end == starts[c + 1]:
            np.minimum(nearest[end:], sums[end:] / clusters.sizes[c], out=nearest[end:])
            sums[end:] = 0.0
    small = int(starts[n_large])
    own[small:], least = _among_last(clusters, small)
    np.minimum(nearest[small:], least, out=nearest[small:])
    return own, nearest


@kernel
def _sweep(
    tiles: Matrix,
    tile_weights: Vector,
    tile_cluster: Indices,
    rows: Matrix,
    weights: Vector,
    starts: Indices,
    sizes: Vector,
    first: int,
    own: Vector,
    nearest: Vector,
    mirror: Vector,
) -> None:
    """Sum the weighted distances from m rows, as tiles (t, d, DOUBLES), to rows[first:].

    own (m) gets the sum over the row's own cluster, and nearest (m) the least mean over another.
    mirror (n or empty) gets each of the other rows' sum over the m rows.
    """
    d = rows.shape[1]
    sums, across = np.empty(len(tile_weights)), np.empty(4 * DOUBLES)
    zero = splat(0.0)
    for c in range(len(sizes)):
        start, last = max(first, starts[c]), starts[c + 1] - 1
        if start > last:
            continue
        for i in range(len(sums)):
            sums[i] = 0.0
        # Four rows at a time. Past the end of the cluster its last row repeats, with no weight.
        for j0 in range(start, last + 1, 4):
            j1, j2, j3 = min(j0 + 1, last), min(j0 + 2, last), min(j0 + 3, last)
            w0, w1 = weights[j0], weights[j1] * (j1 > j0)
            w2, w3 = weights[j2] * (j2 > j1), weights[j3] * (j3 > j2)
            for i in range(4):
                store(across, i * DOUBLES, zero)
            for t in range(len(tiles)):
                s0 = s1 = s2 = s3 = zero
                for f in range(d):
                    x = load(tiles, (t * d + f) * DOUBLES)
                    gap = x - repeat(rows, j0 * d + f)
                    s0 = fma(gap, gap, s0)
                    gap = x - repeat(rows, j1 * d + f)
                    s1 = fma(gap, gap, s1)
                    gap = x - repeat(rows, j2 * d + f)
                    s2 = fma(gap, gap, s2)
                    gap = x - repeat(rows, j3 * d + f)
                    s3 = fma(gap, gap, s3)
                s0, s1, s2, s3 = sqrt(s0), sqrt(s1), sqrt(s2), sqrt(s3)
                running = fma(s0, splat(w0), fma(s1, splat(w1), load(sums, t * DOUBLES)))
                store(sums, t * DOUBLES, fma(s2, splat(w2), fma(s3, splat(w3), running)))
                w = load(tile_weights, t * DOUBLES)
                store(across, 0, fma(s0, w, load(across, 0)))
                store(across, DOUBLES, fma(s1, w, load(across, DOUBLES)))
                store(across, 2 * DOUBLES, fma(s2, w, load(across, 2 * DOUBLES)))
                store(across, 3 * DOUBLES, fma(s3, w, load(across, 3 * DOUBLES)))
            if len(mirror):
                for i in range(j3 - j0 + 1):
                    mirror[j0 + i] = total(load(across, i * DOUBLES))
        share = 1.0 / sizes[c]
        for i in range(len(own)):
            is_own = tile_cluster[i] == c
            own[i] += sums[i] if is_own else 0.0
            nearest[i] = min(nearest[i], np.inf if is_own else sums[i] * share)
