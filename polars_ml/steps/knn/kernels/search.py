"""Find each query's k nearest points, and every point that ties with the last of them.

Nearby queries go down the tree together, so that a leaf is read once for all of them. There
float32 products bound each distance from both sides. The few points that those bounds cannot
rule out are measured in float64, and only that figure decides anything.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from polars_ml.numerics.arrays import Indices, Matrix, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import (
    DOUBLES,
    SINGLES,
    fma,
    larger,
    load,
    not_above,
    rank_bound,
    repeat,
    smaller,
    splat,
    store,
)
from polars_ml.steps.knn.kernels.inline import inlined, inlined_roughly
from polars_ml.steps.knn.kernels.lists import (
    Candidates,
    Neighbours,
    admit,
    list_candidates,
    measure_and_sort,
)
from polars_ml.steps.knn.kernels.splits import MAX_DEPTH, copy_rows
from polars_ml.steps.knn.kernels.tree import LINE, Tree

_SPARE_ROOM = 54
_MOST_ENTRIES = 1 << 20
_GROUP_VALUES = 1 << 18
_SEEDING_POINTS = 256
_WALL = np.array([0, np.inf], np.float32).repeat(SINGLES)  # Rules out a panel's unused lanes.
_UNDERFLOW = 1e-30  # More than float32 can lose of a squared distance by underflow.


class _Scratch(NamedTuple):
    queries: Matrix  # (group, d)
    tiles: Matrix  # (tiles, d, DOUBLES), the same values.
    reaching: Indices  # (depth, tiles), a bit for each query that reaches the open node.
    active: Indices  # (group), the queries that scan a leaf.
    stack: Indices  # (depth, 2), nodes to visit and their depths.
    local: Singles  # (group + 5, d), -2 times the queries in a leaf's coordinates.
    norms: Vector
    limits: Singles  # The bounds, as limits on the products.
    scores: Singles  # (7, SINGLES): six queries' products with a panel, and its squared norms.


def search(
    tree: Tree, layout: Indices, queries: Indices, leaves: Indices, k: int
) -> Iterator[tuple[Indices, Neighbours]]:
    """Yield places among the m queries with their neighbours, until each has been given once.

    Queries are rows of the layout, and `leaves` holds the leaf that each falls in. Those of one
    leaf should be adjacent. k is at most the number of points.
    """
    waiting, room = np.arange(len(queries)), 2 * k + _SPARE_ROOM
    while len(waiting):
        step, again = max(1, _MOST_ENTRIES // room), []
        for start in range(0, len(waiting), step):
            which = waiting[start : start + step]
            found, needed, _ = _search(tree, layout, queries[which], leaves[which], k, room)
            if needed:
                fits = found.starts < found.ends
                again.append((which[~fits], needed))
                which = which[fits]
                found = found._replace(starts=found.starts[fits], ends=found.ends[fits])
            yield which, found
        if not again:
            return
        waiting = np.concatenate([which for which, _ in again])
        room = 2 * max(needed for _, needed in again)


def points_scanned(tree: Tree, layout: Indices, queries: Indices, leaves: Indices, k: int) -> int:
    """How many points a search for these queries cannot prune, in all."""
    return _search(tree, layout, queries, leaves, k, 2 * k + _SPARE_ROOM)[2]


@kernel
def _search(
    tree: Tree, layout: Indices, queries: Indices, leaves: Indices, k: int, room: int
) -> tuple[Neighbours, int, int]:
    """The lists, the most room needed by one that was left empty, and the points scanned."""
    m, d = len(queries), len(layout)
    tiles = -(-min(m, 256, max(32, _GROUP_VALUES // d)) // DOUBLES)
    group, held = tiles * DOUBLES, min(m, tiles * DOUBLES)
    scratch = _Scratch(
        np.empty((group, d)),
        np.empty((tiles, d, DOUBLES)),
        np.empty((MAX_DEPTH + 2, tiles), np.int64),
        np.empty(group, np.int64),
        np.empty((MAX_DEPTH + 2, 2), np.int64),
        np.empty((group + 5, d), np.float32),
        np.empty(group + 5),
        np.empty(group + 5, np.float32),
        np.empty((7, SINGLES), np.float32),
    )
    candidates = Candidates(
        np.empty(group),
        np.empty((held, k)),
        np.empty((held, room)),
        np.empty((held, room), np.uint32),
        np.empty(group, np.int64),
    )
    found = Neighbours(
        np.empty(m * room),
        np.empty(m * room, np.uint32),
        np.empty(m, np.int64),
        np.empty(m, np.int64),
    )
    owners, needed, scanned = np.empty(m * room, np.uint32), 0, 0
    for start in range(0, m, group):
        part = slice(start, start + group)
        copy_rows(layout, queries[part], scratch.queries)
        scanned += _walk(tree, leaves[part], candidates, scratch)
        needed = max(needed, list_candidates(candidates, queries[part], found, start, owners))
    measure_and_sort(tree, layout, owners, found, k)
    return found, needed, scanned


@kernel(_nrt=False, no_cpython_wrapper=True)
def _walk(tree: Tree, leaves: Indices, candidates: Candidates, scratch: _Scratch) -> int:
    """Search for a group of queries, depth first, and count the points scanned."""
    reaching, stack, active, splits = scratch.reaching, scratch.stack, scratch.active, tree.splits
    m = len(leaves)
    _begin(m, candidates, scratch)
    scanned, seeded, height, stack[0, 0], stack[0, 1] = 0, 0, 1, 0, 0
    while height:
        count = 0
        if seeded < m:  # Each query first scans its own leaf, which gives a tight bound.
            node = leaves[seeded]
            while seeded < m and leaves[seeded] == node:
                active[count], count, seeded = seeded, count + 1, seeded + 1
        else:
            height -= 1
            node, depth = stack[height, 0], stack[height, 1]
            before, after = reaching[depth], reaching[depth + 1]
            leader = _narrow(tree, node, scratch.tiles, candidates.bounds, before, after)
            if leader < 0:
                continue
            child = splits.child[node]
            if child != node:
                side = scratch.queries[leader, splits.feature[node]] > splits.threshold[node]
                stack[height, 0], stack[height + 1, 0] = child + 1 - side, child + side
                stack[height, 1] = stack[height + 1, 1] = depth + 1
                height += 2
                continue
            count = _visitors(after, leaves, node, active)
        if count and tree.sizes[node]:
            _scan(tree, node, active[:count], candidates, scratch)
            scanned += count * tree.sizes[node]
    return scanned


@inlined
def _begin(m: int, candidates: Candidates, scratch: _Scratch) -> None:
    """Set up a group of m queries. Idle lanes get values too, as stray bits can be slow."""
    for tile in range(len(scratch.tiles)):
        scratch.reaching[0, tile] = (1 << min(max(m - tile * DOUBLES, 0), DOUBLES)) - 1
    for q in range(len(scratch.active)):
        candidates.bounds[q], candidates.counts[q] = np.inf, 0
        for f in range(scratch.queries.shape[1]):
            scratch.tiles[q // DOUBLES, f, q % DOUBLES] = scratch.queries[min(q, m - 1), f]
    for q in range(m):
        for j in range(candidates.uppers.shape[1]):
            candidates.uppers[q, j] = np.inf


@inlined
def _visitors(bits: Indices, leaves: Indices, leaf: int, out: Indices) -> int:
    """Move the queries with a bit to out, less those that began in this leaf, and count them."""
    count = 0
    for tile in range(len(bits)):
        while bits[tile]:
            q = out[count] = tile * DOUBLES + trailing_zeros(bits[tile])
            count += leaves[q] != leaf
            bits[tile] &= bits[tile] - 1
    return count


@inlined
def _narrow(
    tree: Tree, node: int, tiles: Matrix, bounds: Vector, before: Indices, after: Indices
) -> int:
    """Keep the bits of the queries within bounds of a node's box. Return one of them, or -1."""
    d, zero, leader = len(tree.factor), splat(0.0), -1
    for tile in range(len(before)):
        after[tile] = before[tile]
        if not before[tile]:
            continue
        distance, first = zero, tile * DOUBLES
        for f in range(d):
            x = load(tiles, (tile * d + f) * DOUBLES)
            gap = larger(repeat(tree.low, node * d + f) - x, x - repeat(tree.high, node * d + f))
            gap = larger(gap, zero) * repeat(tree.factor, f)
            distance = fma(gap, gap, distance)
        after[tile] &= not_above(distance, load(bounds, first))
        if after[tile] and (leader < 0 or 2 * tile <= len(before)):
            leader = first + trailing_zeros(after[tile])
    return leader


@inlined
def _scan(
    tree: Tree, leaf: int, active: Indices, candidates: Candidates, scratch: _Scratch
) -> None:
    """Offer the leaf's points to the active queries, six queries and a panel at a time."""
    panels, local, limits, scores = tree.panels, scratch.local, scratch.limits, scratch.scores
    d, size, scale = len(tree.factor), tree.sizes[leaf], tree.scale[leaf]
    error, unit = _error(d), 1 / (scale * scale)
    shrink = 1 - error  # With shrunken norms, |u|² + |y|² - 2uy is a lower bound.
    _aim(tree, leaf, active, candidates, scratch)
    for at in range(0, size, SINGLES):
        base, used = tree.offsets[leaf] + at * d, min(size - at, SINGLES)
        width, filled = used + (LINE - 1) & -LINE, (2 << used - 1) - 1
        rows, squares = tree.rows[tree.starts[leaf] + at :], splat(np.float32(0.0))
        for f in range(d):
            y = load(panels, base + f * width)
            squares = fma(y, y, squares)
        store(scores, 6 * SINGLES, squares * splat(np.float32(shrink)))
        for i in range(0, len(active), 6):
            s0 = s1 = s2 = s3 = s4 = s5 = load(scores, 6 * SINGLES)
            for f in range(d):
                y, place = load(panels, base + f * width), i * d + f
                s0 = fma(y, repeat(local, place), s0)
                s1 = fma(y, repeat(local, place + d), s1)
                s2 = fma(y, repeat(local, place + 2 * d), s2)
                s3 = fma(y, repeat(local, place + 3 * d), s3)
                s4 = fma(y, repeat(local, place + 4 * d), s4)
                s5 = fma(y, repeat(local, place + 5 * d), s5)
            passed = not_above(s0, repeat(limits, i)) | not_above(s1, repeat(limits, i + 1))
            passed |= not_above(s2, repeat(limits, i + 2)) | not_above(s3, repeat(limits, i + 3))
            passed |= not_above(s4, repeat(limits, i + 4)) | not_above(s5, repeat(limits, i + 5))
            if not passed & filled:
                continue
            store(scores, 0, s0)
            store(scores, SINGLES, s1)
            store(scores, 2 * SINGLES, s2)
            store(scores, 3 * SINGLES, s3)
            store(scores, 4 * SINGLES, s4)
            store(scores, 5 * SINGLES, s5)
            for j in range(i, min(i + 6, len(active))):
                q, score, norm = active[j], load(scores, (j - i) * SINGLES), scratch.norms[j]
                passed = not_above(score, repeat(limits, j)) & filled
                while passed:
                    lane, passed = np.uint64(trailing_zeros(passed)), passed & passed - 1
                    lower = scores[j - i, lane] + norm - _UNDERFLOW
                    slack = (norm + scores[6, lane]) * (2 * error / shrink) + 2 * _UNDERFLOW
                    admit(candidates, q, rows[lane], lower * unit, (lower + slack) * unit)
                limits[j] = _limit(candidates.bounds[q], scale, norm)


@inlined
def _error(d: int) -> float:
    """Rounding moves the squared distance of u and y by under (3d + 12) / 2²⁴ of |u|² + |y|²."""
    return (d + 4) * 2.0**-22


@inlined
def _aim(tree: Tree, leaf: int, active: Indices, candidates: Candidates, scratch: _Scratch) -> None:
    """Put the active queries in a leaf's coordinates, padded to a multiple of six."""
    error, scale = _error(len(tree.factor)), tree.scale[leaf]
    for i in range(-(-len(active) // 6) * 6):
        q, is_real = active[min(i, len(active) - 1)], i < len(active)
        norm = _localize(tree, leaf, scratch.queries[q], scratch.local[i])
        if is_real and candidates.counts[q] == 0:
            # As |y|² ≤ 2|u|² + 2|u - y|², the error can be bounded without knowing y.
            rough = _first_bound(tree, leaf, scratch.local[i], candidates.uppers.shape[1])
            upper = (rough + 3 * error * norm + _UNDERFLOW) * (1 + 4 * error) / (scale * scale)
            candidates.bounds[q] = min(candidates.bounds[q], upper)
        scratch.norms[i] = norm = norm * (1 - error)
        scratch.limits[i] = _limit(candidates.bounds[q], scale, norm) if is_real else -np.inf


@inlined
def _first_bound(tree: Tree, leaf: int, local: Singles, k: int) -> float:
    """A squared distance, in float32, within which a query finds k points of a leaf.

    Starting from it, few points are admitted only to be displaced.
    """
    d, size = len(local), min(tree.sizes[leaf], _SEEDING_POINTS)
    least, half = splat(np.float32(np.inf)), splat(np.float32(0.5))
    for at in range(0, size, SINGLES):
        base, used = tree.offsets[leaf] + at * d, min(size - at, SINGLES)
        width, squares = used + (LINE - 1) & -LINE, load(_WALL, SINGLES - used)
        for f in range(d):
            gap = fma(repeat(local, f), half, load(tree.panels, base + f * width))
            squares = fma(gap, gap, squares)
        least = smaller(squares, least)
    bound: float = rank_bound(least, k)
    return bound


@inlined_roughly
def _localize(tree: Tree, leaf: int, query: Vector, out: Singles) -> float:
    """Write -2u, for the query u in the leaf's coordinates, and return its squared norm."""
    centre, scale, norm = tree.centre[leaf], tree.scale[leaf], 0.0
    for f in range(len(query)):
        u = (query[f] - centre[f]) * tree.factor[f] * scale
        out[f] = -2.0 * u
        norm += u * u
    return norm


@inlined
def _limit(bound: float, scale: float, norm: float) -> float:
    return bound * scale * scale - norm + _UNDERFLOW
