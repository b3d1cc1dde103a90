"""Find each query's k nearest points, and every point that ties with the last of them.

Nearby queries go down the tree together, so that a leaf is read once for all of them. There
float32 products give a lower bound on each distance. A point that it cannot rule out is
measured in float64, from differences, and only that figure decides anything.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.kernels.neighbours.tree import MAX_DEPTH, Tree
from polars_ml.kernels.simd import (
    DOUBLES,
    SINGLES,
    fma,
    larger,
    least_lane,
    load,
    not_above,
    repeat,
    splat,
    store,
)

# Squared distances this close, relatively, are tied: 0.3 - 0.2 and 0.2 - 0.1 differ by rounding.
TIE = 1e-11
_FARTHEST = 1e300  # Stands for distances that overflow.
_ONE, _ALL = np.uint64(1), np.uint64(2**64 - 1)
_ROOM_FOR_TIES = 59
_MOST_ENTRIES = 1 << 20
_GROUP_VALUES = 1 << 16

_step = kernel(_nrt=False, forceinline=True, fastmath={"reassoc", "contract"})


class Neighbours(NamedTuple):
    """For each of m queries a list, nearest first. During the search its first k are a heap."""

    distances: Matrix  # (m, room), squared.
    points: Indices  # (m, room), places in the tree's `points`.
    lengths: Indices  # (m). More than the room means that the list is incomplete.


class _Scratch(NamedTuple):
    bounds: Vector  # (m), the squared distance beyond which a point is of no interest.
    tiles: Matrix  # (tiles, d, DOUBLES), the group's queries.
    reaching: Indices  # (depth, tiles), a bit for each query that reaches the open node.
    active: Indices  # (group), the queries that scan a leaf.
    stack: Indices  # (depth, 2), nodes to visit and their depths.
    local: NDArray[np.float32]  # (group + 5, d), -2 times the queries in a leaf's coordinates.
    norms: Vector
    limits: NDArray[np.float32]  # The bounds, as limits on the products.
    scores: NDArray[np.float32]  # (6, SINGLES)


def search(
    tree: Tree, queries: Matrix, leaves: Indices, k: int
) -> Iterator[tuple[Indices, Neighbours]]:
    """Yield numbers of queries (m, d) with their neighbours, until each has been given once.

    `leaves` holds the leaf that each query falls in. Queries of one leaf should be adjacent.
    """
    k = min(k, len(tree.points))
    waiting, room = np.arange(len(queries)), k + _ROOM_FOR_TIES
    while len(waiting):
        step, again, most = max(1, _MOST_ENTRIES // room), [], room
        for start in range(0, len(waiting), step):
            which = waiting[start : start + step]
            found, _ = _search(tree, queries[which], leaves[which], k, room)
            fits = found.lengths <= room
            if fits.all():
                yield which, found
                continue
            yield which[fits], Neighbours._make(part[fits] for part in found)
            again.append(which[~fits])
            most = max(most, int(found.lengths.max()))
        waiting, room = np.concatenate([waiting[:0], *again]), most


def points_scanned(tree: Tree, queries: Matrix, leaves: Indices, k: int) -> int:
    """How many points a search for these queries cannot prune, in all."""
    k = min(k, len(tree.points))
    return _search(tree, queries, leaves, k, k)[1]


def _search(
    tree: Tree, queries: Matrix, leaves: Indices, k: int, room: int
) -> tuple[Neighbours, int]:
    m, d = queries.shape
    found = Neighbours(np.empty((m, room)), np.empty((m, room), dtype=np.int64), np.full(m, k))
    found.distances[:, :k], found.points[:, :k] = np.inf, -1
    tiles = -(-min(m, 256, max(32, _GROUP_VALUES // d)) // DOUBLES)
    group = tiles * DOUBLES
    scratch = _Scratch(
        bounds=np.full(m + group, np.inf),
        tiles=np.zeros((tiles, d, DOUBLES)),
        reaching=np.empty((MAX_DEPTH + 2, tiles), dtype=np.int64),
        active=np.empty(group, dtype=np.int64),
        stack=np.empty((MAX_DEPTH + 2, 2), dtype=np.int64),
        local=np.zeros((group + 5, d), dtype=np.float32),
        norms=np.empty(group),
        limits=np.zeros(group + 5, dtype=np.float32),
        scores=np.empty((6, SINGLES), dtype=np.float32),
    )
    return found, _walk(tree, queries, leaves, k, found, scratch)


@kernel(_nrt=False)
def _walk(
    tree: Tree, queries: Matrix, leaves: Indices, k: int, found: Neighbours, scratch: _Scratch
) -> int:
    """Search for each group of queries, depth first, and count the points scanned."""
    reaching, stack, active, splits = scratch.reaching, scratch.stack, scratch.active, tree.splits
    scanned, group = 0, len(active)
    for start in range(0, len(queries), group):
        end = min(start + group, len(queries))
        for tile in range(len(scratch.tiles)):
            reaching[0, tile] = (1 << min(max(end - start - tile * DOUBLES, 0), DOUBLES)) - 1
        for i in range(end - start):
            for f in range(queries.shape[1]):
                scratch.tiles[i // DOUBLES, f, i % DOUBLES] = queries[start + i, f]
        seeded, height, stack[0, 0], stack[0, 1] = start, 1, 0, 0
        while height:
            count = 0
            if seeded < end:  # Each query first scans its own leaf, which gives a tight bound.
                node = leaves[seeded]
                while seeded < end and leaves[seeded] == node:
                    active[count], count, seeded = seeded, count + 1, seeded + 1
            else:
                height -= 1
                node, depth = stack[height, 0], stack[height, 1]
                leader = _narrow(tree, node, scratch, start, reaching[depth], reaching[depth + 1])
                if leader < 0:
                    continue
                child = splits.child[node]
                if child != node:
                    side = queries[leader, splits.feature[node]] > splits.threshold[node]
                    stack[height, 0], stack[height + 1, 0] = child + 1 - side, child + side
                    stack[height, 1] = stack[height + 1, 1] = depth + 1
                    height += 2
                    continue
                count = _visitors(reaching[depth + 1], start, leaves, node, active)
            if count:
                _scan(tree, node, queries, active[:count], k, found, scratch)
                scanned += count * (tree.starts[node + 1] - tree.starts[node])
    for q in range(len(queries)):
        _sort(found, q, scratch.bounds[q])
    return scanned


@_step
def _visitors(bits: Indices, start: int, leaves: Indices, leaf: int, out: Indices) -> int:
    """Move the queries with a bit to out, less those that began in this leaf, and count them."""
    count = 0
    for tile in range(len(bits)):
        while bits[tile]:
            q = out[count] = start + tile * DOUBLES + trailing_zeros(bits[tile])
            count += leaves[q] != leaf
            bits[tile] &= bits[tile] - 1
    return count


@_step
def _narrow(
    tree: Tree, node: int, scratch: _Scratch, start: int, before: Indices, after: Indices
) -> int:
    """Keep the bits of the queries within bounds of a node's box. Return one of them, or -1."""
    d, zero, leader = len(tree.factor), splat(0.0), -1
    for tile in range(len(before)):
        after[tile] = before[tile]
        if not before[tile]:
            continue
        distance, first = zero, start + tile * DOUBLES
        for f in range(d):
            x = load(scratch.tiles, (tile * d + f) * DOUBLES)
            gap = larger(repeat(tree.low, node * d + f) - x, x - repeat(tree.high, node * d + f))
            gap = larger(gap, zero) * repeat(tree.factor, f)
            distance = fma(gap, gap, distance)
        after[tile] &= np.int64(not_above(distance, load(scratch.bounds, first)))
        if after[tile] and (leader < 0 or 2 * tile <= len(before)):
            leader = first + trailing_zeros(after[tile])
    return leader


@kernel(_nrt=False, forceinline=True)
def _scan(
    tree: Tree,
    leaf: int,
    queries: Matrix,
    active: Indices,
    k: int,
    found: Neighbours,
    scratch: _Scratch,
) -> None:
    """Offer the leaf's points to the active queries, six queries and a panel at a time."""
    panels, local, limits, scores = tree.panels, scratch.local, scratch.limits, scratch.scores
    d, scale = queries.shape[1], tree.scale[leaf]
    for i in range(len(active)):
        scratch.norms[i] = _localize(tree, leaf, queries[active[i]], local[i])
        limits[i] = _limit(scratch.bounds[active[i]], scale, scratch.norms[i])
    for panel in range(tree.first_panel[leaf], tree.first_panel[leaf + 1]):
        base = panel * (d + 1) * SINGLES
        first = tree.starts[leaf] + (panel - tree.first_panel[leaf]) * SINGLES
        filled = _ALL >> np.uint64(64 - min(tree.starts[leaf + 1] - first, SINGLES))
        for i in range(0, len(active), 6):
            s0 = s1 = s2 = s3 = s4 = s5 = load(panels, base + d * SINGLES)
            for f in range(d):
                y, at = load(panels, base + f * SINGLES), i * d + f
                s0 = fma(y, repeat(local, at), s0)
                s1 = fma(y, repeat(local, at + d), s1)
                s2 = fma(y, repeat(local, at + 2 * d), s2)
                s3 = fma(y, repeat(local, at + 3 * d), s3)
                s4 = fma(y, repeat(local, at + 4 * d), s4)
                s5 = fma(y, repeat(local, at + 5 * d), s5)
            passed = not_above(s0, repeat(limits, i)) | not_above(s1, repeat(limits, i + 1))
            passed |= not_above(s2, repeat(limits, i + 2)) | not_above(s3, repeat(limits, i + 3))
            passed |= not_above(s4, repeat(limits, i + 4)) | not_above(s5, repeat(limits, i + 5))
            if not passed:
                continue
            store(scores, 0, s0)
            store(scores, SINGLES, s1)
            store(scores, 2 * SINGLES, s2)
            store(scores, 3 * SINGLES, s3)
            store(scores, 4 * SINGLES, s4)
            store(scores, 5 * SINGLES, s5)
            for j in range(i, min(i + 6, len(active))):
                q, score = active[j], load(scores, (j - i) * SINGLES)
                passed = not_above(score, repeat(limits, j)) & filled
                while passed:
                    lane = least_lane(score, passed)  # The nearest first, to tighten the bound.
                    point = first + np.int64(lane)
                    distance = _between(queries[q], tree.rows[tree.points[point]], tree.factor)
                    if distance <= scratch.bounds[q]:
                        scratch.bounds[q] = _admit(found, q, k, distance, point)
                        limits[j] = _limit(scratch.bounds[q], scale, scratch.norms[j])
                    passed &= ~(_ONE << lane) & not_above(score, repeat(limits, j))


@_step
def _localize(tree: Tree, leaf: int, query: Vector, out: NDArray[np.float32]) -> float:
    """Write -2u, for the query u in the leaf's coordinates, and return a bound on its norm."""
    centre, scale, norm = tree.centre[leaf], tree.scale[leaf], 0.0
    for f in range(len(query)):
        u = (query[f] - centre[f]) * tree.factor[f] * scale
        out[f] = -2.0 * u
        norm += u * u
    return norm * tree.shrink


@_step
def _limit(bound: float, scale: float, norm: float) -> float:
    return bound * scale * scale - norm + 1e-30  # The last term covers underflow in float32.


@_step
def _between(a: Vector, b: Vector, factor: Vector) -> float:
    distance = 0.0
    for f in range(len(a)):
        gap = (a[f] - b[f]) * factor[f]
        distance += gap * gap
    return min(distance, _FARTHEST)


@_step
def _admit(found: Neighbours, q: int, k: int, distance: float, point: int) -> float:
    """Put a point in the heap or among the ties after it, and return the new bound."""
    distances, points = found.distances[q], found.points[q]
    if distance < distances[0]:
        evicted = distances[0], points[0]
        _sift(distances, points, 0, k, distance, point)
        distance, point = evicted
    bound: float = distances[0] * (1 + TIE) if distances[0] < _FARTHEST else np.inf
    if distance > bound or point < 0:
        found.lengths[q] = k  # The ties were no nearer than the evicted point.
        return bound
    if found.lengths[q] < len(points):
        distances[found.lengths[q]], points[found.lengths[q]] = distance, point
    found.lengths[q] += 1
    return bound


@_step
def _sift(
    distances: Vector, points: Indices, hole: int, size: int, distance: float, point: int
) -> None:
    """Move a hole in a max-heap down to where this entry belongs, and put it there."""
    while 2 * hole + 1 < size:
        left, right = 2 * hole + 1, min(2 * hole + 2, size - 1)
        child = left + _follows(distances[right], points[right], distances[left], points[left])
        if not _follows(distances[child], points[child], distance, point):
            break
        distances[hole], points[hole] = distances[child], points[child]
        hole = child
    distances[hole], points[hole] = distance, point


@_step
def _follows(distance: float, point: int, other_distance: float, other_point: int) -> bool:
    # Ordering equal distances too makes the list independent of the order of the visits.
    return (distance > other_distance) | ((distance == other_distance) & (point > other_point))


@_step
def _sort(found: Neighbours, q: int, bound: float) -> None:
    """Heapsort a complete list, and drop the ties that the bound has since passed."""
    distances, points, size = found.distances[q], found.points[q], found.lengths[q]
    if size > len(points):
        return
    for hole in range(size // 2 - 1, -1, -1):
        _sift(distances, points, hole, size, distances[hole], points[hole])
    for last in range(size - 1, 0, -1):
        distance, point = distances[last], points[last]
        distances[last], points[last] = distances[0], points[0]
        _sift(distances, points, 0, last, distance, point)
        found.lengths[q] -= distances[last] > bound
