"""Rule out, in float32, the points that cannot be among a query's nearest.

Nearby queries go down the tree together, so that a leaf is read once for all of them. There
float32 products bound each squared distance from both sides.
"""

from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Places, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import SINGLES, fma, load, not_above, repeat, store, trailing_zeros
from polars_ml.steps.knn.kernels.coordinates import Coordinates
from polars_ml.steps.knn.kernels.tree import MAX_DEPTH, Tree

FARTHEST = 1e300  # Stands for squared distances that overflow.
_UNDERFLOW = 1e-30  # More than float32 can lose of a squared distance by underflow.
_STRETCH = 1e-4
_GROUP = 256

_inlined = kernel(_nrt=False, forceinline=True, fastmath={"reassoc", "contract"})


class Candidates(NamedTuple):
    """For each of m queries, the points that may be among its k nearest."""

    bounds: Vector  # The squared distance beyond which a point is of no interest.
    pads: Vector  # What the rounding of the coordinates adds to that.
    uppers: Matrix  # (m, k), a max-heap of the least upper bounds on squared distances.
    lowers: Matrix  # (m, room), each candidate's lower bound,
    rows: Places  # and its row.
    counts: Indices  # More than the room means that some were lost.


class _Visitors(NamedTuple):
    """Scratch for the queries that scan one leaf, with room to fill the last six."""

    local: Singles  # (group, coordinates): -2u, for the query u in the leaf's coordinates.
    norms: Vector  # |u|² over the features, shrunken by the margin.
    limits: Singles  # (stages, group): its bound, as a limit on |y|² - 2uy.
    scores: Singles  # (6, SINGLES): those figures for six queries and a panel.


def screen(
    tree: Tree, coordinates: Coordinates, values: Matrix, leaves: Places, k: int, room: int
) -> tuple[Candidates, int]:
    """The candidates of queries (d, m) in the order of their leaves, and the pairs compared."""
    m = len(leaves)
    queries = coordinates.convert(values)
    # Rounding moves a distance r by at most e, and (r + e)² ≤ (1 + s) r² + (1 + 1/s) e².
    pads = np.einsum("fi,fi->i", queries, queries) * ((8 * coordinates.rounding) ** 2 / _STRETCH)
    candidates = Candidates(
        bounds=np.full(m, np.inf),
        pads=pads,
        uppers=np.full((m, k), np.inf),
        lowers=np.empty((m, room)),
        rows=np.empty((m, room), np.uint32),
        counts=np.zeros(m, np.int64),
    )
    group = min(m, _GROUP) + 5
    visitors = _Visitors(
        local=np.zeros((group, len(queries)), np.float32),
        norms=np.empty(group),
        limits=np.empty((len(tree.stages) - 1, group), np.float32),
        scores=np.empty((6, SINGLES), np.float32),
    )
    active = np.empty((MAX_DEPTH + 2, _GROUP), np.int64)
    stack = np.empty((MAX_DEPTH + 2, 3), np.int64)
    pairs = _walk(tree, queries.T.copy(), leaves, candidates, visitors, active, stack)
    return candidates, pairs


@kernel(_nrt=False)
def _walk(
    tree: Tree,
    queries: Matrix,
    leaves: Places,
    candidates: Candidates,
    visitors: _Visitors,
    active: Indices,
    stack: Indices,
) -> int:
    """Search depth first, a group of queries at a time, and count the pairs compared.

    `active` (depth, group) is scratch for the queries that reach the open nodes, and `stack` for
    each waiting node with its depth and its parent's count of queries.
    """
    bounds = candidates.bounds
    pairs = 0
    for first in range(0, len(leaves), _GROUP):
        last = first + _GROUP if first + _GROUP < len(leaves) else len(leaves)
        for q in range(first, last):
            active[0, q - first] = q
        stack[0, 0] = stack[0, 1] = 0
        stack[0, 2] = last - first
        height = 1
        seeded = first
        while height:
            count = 0
            depth = 1
            if seeded < last:  # Each query first scans its own leaf, which gives a tight bound.
                node = tree.child[leaves[seeded]]  # Itself, as the type of the other nodes.
                while seeded < last and leaves[seeded] == node:
                    active[depth, count] = seeded
                    count += 1
                    seeded += 1
            else:
                height -= 1
                node = stack[height, 0]
                depth += stack[height, 1]
                for i in range(stack[height, 2]):
                    q = active[depth - 1, i]
                    active[depth, count] = q
                    distance = _from_box(tree.boxes, node, queries, q)
                    count += (leaves[q] != node) & (not distance > bounds[q])
            child = tree.child[node]
            if count and child != node:
                side = queries[active[depth, count >> 1], tree.feature[node]] > tree.threshold[node]
                stack[height, 0] = child + 1 - side
                stack[height + 1, 0] = child + side
                stack[height, 1] = stack[height + 1, 1] = depth
                stack[height, 2] = stack[height + 1, 2] = count
                height += 2
            elif count:
                pairs += count * (tree.starts[node + 1] - tree.starts[node])
                which = active[depth]
                _localize(tree, node, queries, which, count, bounds, visitors)
                _scan(tree, node, which, count, candidates, visitors)
    return pairs


@_inlined
def _from_box(boxes: Matrix, node: int, queries: Matrix, q: int) -> float:
    distance = 0.0
    for f in range(boxes.shape[2]):
        below = boxes[node, 0, f] - queries[q, f]
        above = queries[q, f] - boxes[node, 1, f]
        gap = below if below > above else above
        distance += gap * gap if gap > 0.0 else 0.0
    return distance


@_inlined
def _localize(
    tree: Tree,
    leaf: int,
    queries: Matrix,
    which: Indices,
    count: int,
    bounds: Vector,
    visitors: _Visitors,
) -> None:
    """Make the first `count` listed queries a leaf's visitors."""
    local, norms, limits, _ = visitors
    stages = tree.stages
    scale = tree.scale[leaf]
    for i in range(count + 5):
        for stage in range(len(limits)):
            limit = -np.inf  # Queries go in sixes, and those past the end must pass nothing.
            if i < count:
                q = which[i]
                norm = 0.0
                for f in range(np.uint64(stages[stage]), np.uint64(stages[stage + 1])):
                    u = (queries[q, f] - tree.centre[leaf, f]) * scale
                    local[i, f] = -2.0 * u
                    norm += u * u
                norms[i] = norm * (1 - tree.margin)
                limit = bounds[q] * scale * scale - norms[i] + _UNDERFLOW
            limits[stage, i] = limit


@_inlined
def _scan(
    tree: Tree, leaf: int, which: Indices, count: int, candidates: Candidates, visitors: _Visitors
) -> None:
    """Offer the leaf's points to its visitors, six queries and a panel at a time."""
    local, norms, limits, scores = visitors
    stages = tree.stages
    margin = tree.margin
    panels = tree.panels
    width = local.shape[1]
    squared_scale = tree.scale[leaf] * tree.scale[leaf]
    unit = 1 / squared_scale
    begin = tree.lanes[leaf]
    end = begin + tree.starts[leaf + 1] - tree.starts[leaf]
    for first in range(begin & -SINGLES, end, SINGLES):
        filled = (2 << (end - first if end - first < SINGLES else SINGLES) - 1) - 1
        filled &= -1 << (begin - first if begin > first else 0)
        base = first * panels.shape[1]
        for i in range(0, count, 6):
            passed = 0
            for stage in range(len(limits)):
                s0 = s1 = s2 = s3 = s4 = s5 = load(panels, base + (width + stage) * SINGLES)
                for f in range(stages[stage], stages[stage + 1]):
                    y = load(panels, base + f * SINGLES)
                    at = i * width + f
                    s0 = fma(y, repeat(local, at), s0)
                    s1 = fma(y, repeat(local, at + width), s1)
                    s2 = fma(y, repeat(local, at + 2 * width), s2)
                    s3 = fma(y, repeat(local, at + 3 * width), s3)
                    s4 = fma(y, repeat(local, at + 4 * width), s4)
                    s5 = fma(y, repeat(local, at + 5 * width), s5)
                store(scores, 0, s0)
                store(scores, SINGLES, s1)
                store(scores, 2 * SINGLES, s2)
                store(scores, 3 * SINGLES, s3)
                store(scores, 4 * SINGLES, s4)
                store(scores, 5 * SINGLES, s5)
                at = stage * limits.shape[1] + i
                passed = 0
                for j in range(6):
                    passed |= not_above(load(scores, j * SINGLES), repeat(limits, at + j))
                passed &= filled
                if not passed:
                    break
            final = (len(limits) - 1) * limits.shape[1]
            j = i
            while passed and j < i + 6 and j < count:
                q = which[j]
                row = load(scores, (j - i) * SINGLES)
                lanes = not_above(row, repeat(limits, final + j)) & filled
                while lanes:
                    lane = trailing_zeros(lanes)
                    lower = scores[j - i, lane] + norms[j] - _UNDERFLOW
                    # As |y|² ≤ 2|u|² + 2|u - y|², the error can be bounded without knowing y.
                    upper = (lower + 7 * margin * norms[j] + 2 * _UNDERFLOW) * (1 + 8 * margin)
                    point = tree.rows[tree.starts[leaf] + first - begin + lane]
                    _admit(candidates, q, point, lower * unit, upper * unit)
                    limits[-1, j] = candidates.bounds[q] * squared_scale - norms[j] + _UNDERFLOW
                    lanes &= (lanes - 1) & not_above(row, repeat(limits, final + j))
                j += 1


@_inlined
def _admit(candidates: Candidates, q: int, row: int, lower: float, upper: float) -> None:
    """List a point whose squared distance lies between these, and tighten the query's bound."""
    heap = candidates.uppers
    lowers = candidates.lowers
    rows = candidates.rows
    k = heap.shape[1]
    room = rows.shape[1]
    is_known = -FARTHEST < upper < FARTHEST  # Or something has overflowed.
    if is_known and upper < heap[q, 0]:
        hole = 0
        while 2 * hole + 1 < k:
            child = 2 * hole + 1
            child += child + 1 < k and heap[q, child + 1] > heap[q, child]
            if heap[q, child] <= upper:
                break
            heap[q, hole] = heap[q, child]
            hole = child
        heap[q, hole] = upper
        candidates.bounds[q] = heap[q, 0] * (1 + 2 * _STRETCH) + candidates.pads[q]
    count = candidates.counts[q]
    if count == room:
        count = 0
        for i in range(room):
            lowers[q, count] = lowers[q, i]
            rows[q, count] = rows[q, i]
            count += not lowers[q, i] > candidates.bounds[q]
        if 4 * count > 3 * room:  # It would soon be pruned again.
            count = room
    if count < room:
        lowers[q, count] = lower if is_known else 0.0
        rows[q, count] = row
    candidates.counts[q] = count + 1
