"""Exact silhouettes (Rousseeuw 1987), in memory linear in the rows.

Rows are sorted by cluster and cut into stripes. A stripe is swept against other rows with its
own rows in the vector lanes, so only one cluster's sums are open at a time. Distances come
from differences: the dot-product form loses digits between near rows.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import DOUBLES, fma, load, repeat, splat, sqrt, store, total
from polars_ml.progress import track
from polars_ml.threads import parallel_map

_STRIPE_ROWS = 512
_STRIPE_VALUES = 1 << 15  # A stripe stays in the core's own caches.
_GATHERED_ROWS = 512
_LARGE_CLUSTER = 32  # A smaller one would leave most lanes of its own stripe idle.
_THREADED_MIN_WORK = 1 << 23


class _Clusters(NamedTuple):
    """Rows in order of their cluster, the clusters with the most rows first."""

    rows: NDArray[Any]  # (n, d), in Float32 if that holds them.
    centre: Vector  # (d): a row is read as (row - centre) * factor.
    factor: Vector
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
        m = len(stripe)
        d = len(self.factor)
        padded = np.resize(stripe, -(-m // DOUBLES) * DOUBLES)
        tiles = (self.rows[padded] - self.centre) * self.factor
        tiles = np.ascontiguousarray(tiles.reshape(-1, DOUBLES, d).transpose(0, 2, 1))
        tile_weights = self.weights[padded]
        tile_weights[m:] = 0.0
        own = np.zeros(m)
        nearest = np.full(m, np.inf)
        mirror = np.empty(len(self.rows) if mirrored else 0)
        scratch = (np.empty((4, d)), np.empty(len(padded)), np.empty(4 * DOUBLES))
        # The rows go apart from the tuple, within which numba 0.60 confuses Float32 and Float64.
        layout = (self.centre, self.factor, self.weights, self.starts, self.sizes)
        labels = self.cluster[stripe]
        _sweep(
            self.rows, layout, first, tiles, tile_weights, labels, own, nearest, mirror, *scratch
        )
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
        sizes = np.add.reduceat(weights, starts[:-1])
        rows = _gathered(values, order)
        centre = np.zeros(len(values))
        if factor is None:
            factor = np.ones(len(values))
        else:  # Scaling an offset would cost digits.
            centre += np.median(rows[:: len(rows) // 64 + 1], axis=0)
        clusters = _Clusters(rows, centre, factor, weights, cluster, starts, sizes)
        result[order] = _widths(*_all_pairs(clusters), sizes[cluster])
    return result


def _by_cluster(labels: Indices) -> tuple[Indices, Indices]:
    """The labelled rows in the order of `_Clusters`, and where each cluster starts."""
    labelled = np.flatnonzero(labels >= 0)
    codes = labels[labelled].astype(np.int64)
    counts = np.bincount(codes)
    order = labelled[np.lexsort((codes, -counts[codes]))]
    return order, np.concatenate([[0], np.sort(counts[counts > 0])[::-1].cumsum()])


def _gathered(values: Matrix | list[NDArray[Any]], order: Indices) -> NDArray[Any]:
    dtype = np.result_type(np.float32, *{column.dtype for column in values})
    rows = np.empty((len(order), len(values)), dtype)
    for start in range(0, len(order), _GATHERED_ROWS):
        part = order[start : start + _GATHERED_ROWS]
        rows[start : start + _GATHERED_ROWS] = np.array([column[part] for column in values]).T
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
    n = len(clusters.rows)
    starts = clusters.starts
    n_large = int((np.diff(starts) >= _LARGE_CLUSTER).sum())
    tasks = [
        (stripe, int(stripe[0]), True)
        for c in range(n_large)
        for stripe in _cut(np.arange(starts[c], starts[c + 1]), clusters.stripe_rows)
    ]
    own = np.zeros(n)
    nearest = np.full(n, np.inf)
    sums = np.zeros(n)
    for place, (within, least, mirror) in enumerate(_sweeps(clusters, tasks)):
        stripe, start, _ = tasks[place]
        end = start + len(stripe)
        c = clusters.cluster[start]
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


@kernel(_nrt=False)
def _sweep(
    rows: NDArray[Any],
    clusters: tuple[Vector, Vector, Vector, Indices, Vector],
    first: int,
    tiles: Matrix,
    tile_weights: Vector,
    tile_cluster: Indices,
    own: Vector,
    nearest: Vector,
    mirror: Vector,
    four: Matrix,
    sums: Vector,
    across: Vector,
) -> None:
    """Sum the weighted distances from m rows, as tiles (t, d, DOUBLES), to rows[first:].

    own (m) gets the sum over the row's own cluster, and nearest (m) the least mean over another.
    mirror (n or empty) gets each of the other rows' sum over the m rows. The rest is scratch.
    """
    centre, factor, weights, starts, sizes = clusters
    d = rows.shape[1]
    zero = splat(0.0)
    for c in range(len(sizes)):
        start = max(first, starts[c])
        last = starts[c + 1] - 1
        if start > last:
            continue
        for i in range(len(sums)):
            sums[i] = 0.0
        # Four rows at a time. Past the end of the cluster its last row repeats, with no weight.
        for j0 in range(start, last + 1, 4):
            for i in range(4):
                j = min(j0 + i, last)
                for f in range(d):
                    four[i, f] = (rows[j, f] - centre[f]) * factor[f]
                store(across, i * DOUBLES, zero)
            w0 = weights[j0]
            w1 = weights[j0 + 1] if j0 + 1 <= last else 0.0
            w2 = weights[j0 + 2] if j0 + 2 <= last else 0.0
            w3 = weights[j0 + 3] if j0 + 3 <= last else 0.0
            for t in range(len(tiles)):
                s0 = s1 = s2 = s3 = zero
                for f in range(d):
                    x = load(tiles, (t * d + f) * DOUBLES)
                    gap = x - repeat(four, f)
                    s0 = fma(gap, gap, s0)
                    gap = x - repeat(four, d + f)
                    s1 = fma(gap, gap, s1)
                    gap = x - repeat(four, 2 * d + f)
                    s2 = fma(gap, gap, s2)
                    gap = x - repeat(four, 3 * d + f)
                    s3 = fma(gap, gap, s3)
                s0 = sqrt(s0)
                s1 = sqrt(s1)
                s2 = sqrt(s2)
                s3 = sqrt(s3)
                running = fma(s0, splat(w0), fma(s1, splat(w1), load(sums, t * DOUBLES)))
                store(sums, t * DOUBLES, fma(s2, splat(w2), fma(s3, splat(w3), running)))
                w = load(tile_weights, t * DOUBLES)
                store(across, 0, fma(s0, w, load(across, 0)))
                store(across, DOUBLES, fma(s1, w, load(across, DOUBLES)))
                store(across, 2 * DOUBLES, fma(s2, w, load(across, 2 * DOUBLES)))
                store(across, 3 * DOUBLES, fma(s3, w, load(across, 3 * DOUBLES)))
            if len(mirror):
                for i in range(min(4, last + 1 - j0)):
                    mirror[j0 + i] = total(load(across, i * DOUBLES))
        share = 1.0 / sizes[c]
        for i in range(len(own)):
            is_own = tile_cluster[i] == c
            own[i] += sums[i] if is_own else 0.0
            nearest[i] = min(nearest[i], np.inf if is_own else sums[i] * share)
