"""A k-d tree whose leaves are laid out for matrix products.

With few features the search prunes nearly every leaf. With many it prunes none, and the large
leaves make it a tiled brute-force search. The splits come from a sample and decide only the
speed: the boxes are measured on all the points.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.kernels.neighbours.grouping import buckets
from polars_ml.kernels.simd import SINGLES
from polars_ml.progress import track
from polars_ml.threads import parallel_map

MAX_DEPTH = 64
_SAMPLED_PER_LEAF = 12
_TASK_VALUES = 1 << 18


class Splits(NamedTuple):
    """Nodes, the root first. A point goes to `child` + 1 if it is above the threshold."""

    feature: Indices
    threshold: Vector  # Infinite in a leaf,
    child: Indices  # which is its own child.


class Tree(NamedTuple):
    """The points in leaves. Distances multiply each difference by its feature's factor."""

    rows: Matrix  # (n, d), read-only.
    factor: Vector
    splits: Splits
    points: Indices  # The rows that are in the tree, leaf by leaf.
    starts: Indices  # (nodes + 1), where each node's points start; only leaves have any.
    low: Matrix  # (nodes, d), with `high` the box around the node's points.
    high: Matrix
    # A leaf's points less its centre, times its scale: in float32 and in panels of SINGLES.
    centre: Matrix
    scale: Vector
    first_panel: Indices
    panels: NDArray[np.float32]  # (panels, d + 1, SINGLES): the coordinates, then squared norms.
    shrink: float  # Squared norms are multiplied by this, so that rounding never overstates.


def build_tree(rows: Matrix, points: Indices, factor: Vector, k: int) -> Tree:
    """The tree of these points among the rows (n, d), for a search of k neighbours."""
    d = rows.shape[1]
    splits = _choose_splits(rows, points, factor, _leaf_size(d, k))
    nodes = len(splits.child)
    order, starts = buckets(leaves_of(splits, rows, points), nodes)
    first_panel = np.concatenate([[0], np.cumsum(-(-np.diff(starts) // SINGLES))])
    tree = Tree(
        rows,
        factor,
        splits,
        points[order],
        starts,
        low=np.full((nodes, d), np.inf),
        high=np.full((nodes, d), -np.inf),
        centre=np.zeros((nodes, d)),
        scale=np.ones(nodes),
        first_panel=first_panel,
        panels=_aligned((int(first_panel[-1]), d + 1, SINGLES)),
        # Rounding moves |u|² + |y|² - 2uy by less than (3d + 12) / 2²⁴ of |u|² + |y|².
        shrink=1 - (d + 4) * 2.0**-22,
    )
    cuts = np.searchsorted(starts, np.arange(0, len(points), max(1, _TASK_VALUES // d)))
    spans = list(zip(cuts, [*cuts[1:], nodes], strict=True))
    list(track(parallel_map(lambda span: _fill_leaves(tree, *span), spans), "KNN", len(spans)))
    _merge_boxes(splits.child, tree.low, tree.high)
    return tree


def _leaf_size(d: int, k: int) -> int:
    """The most points in a leaf: the less that boxes can prune, the fewer are worth testing."""
    return max(2 * k, min(2048, 14 * d * d), 128)


def _aligned(shape: tuple[int, int, int]) -> NDArray[np.float32]:
    """An empty array that starts a cache line, so that no vector load straddles two."""
    size = shape[0] * shape[1] * shape[2]
    spare = np.empty(size + 16, dtype=np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + size].reshape(shape)


def _choose_splits(rows: Matrix, points: Indices, factor: Vector, leaf_size: int) -> Splits:
    size = len(points) * _SAMPLED_PER_LEAF // leaf_size
    sample = rows[points[np.random.default_rng(0).integers(len(points), size=size)]]
    most = 2 * size + 1
    splits = Splits(np.zeros(most, dtype=np.int64), np.full(most, np.inf), np.arange(most))
    nodes = _split(sample, factor, splits, np.zeros((MAX_DEPTH + 2, 4), dtype=np.int64))
    return Splits(splits.feature[:nodes], splits.threshold[:nodes], splits.child[:nodes])


@kernel(fastmath={"reassoc", "contract"})
def _split(sample: Matrix, factor: Vector, splits: Splits, stack: Indices) -> int:
    """Split nodes at the mean of their widest feature, and return how many there are.

    Unlike the median, the mean separates the values of a discrete feature, and cuts off tails.
    stack is zeroed room for nodes, their starts and ends in the sample, and their depths. Going
    depth first gives leaves that lie close together close numbers.
    """
    d = sample.shape[1]
    sums, squares = np.empty(d), np.empty(d)
    stack[0, 2] = len(sample)
    waiting, nodes = 1, 1
    while waiting:
        waiting -= 1
        node, start, end, depth = stack[waiting]
        if end - start <= _SAMPLED_PER_LEAF or depth == MAX_DEPTH:
            continue
        for f in range(d):
            sums[f] = squares[f] = 0.0
        for i in range(start, end):
            for f in range(d):
                gap = sample[i, f] - sample[start, f]
                sums[f] += gap
                squares[f] += gap * gap
        widest, most = 0, 0.0
        for f in range(d):
            spread = (squares[f] - sums[f] * sums[f] / (end - start)) * factor[f] * factor[f]
            if spread > most:
                widest, most = f, spread
        threshold = sample[start, widest] + sums[widest] / (end - start)
        middle = start
        for i in range(start, end):
            below = sample[i, widest] <= threshold
            for f in range(d):
                sample[i, f], sample[middle, f] = sample[middle, f], sample[i, f]
            middle += below
        if most > 0 and start < middle < end:
            splits.feature[node], splits.threshold[node] = widest, threshold
            splits.child[node] = nodes
            upper, lower = stack[waiting], stack[waiting + 1]
            upper[0], upper[1], upper[2], upper[3] = nodes + 1, middle, end, depth + 1
            lower[0], lower[1], lower[2], lower[3] = nodes, start, middle, depth + 1
            waiting, nodes = waiting + 2, nodes + 2
    return nodes


def leaves_of(splits: Splits, rows: Matrix, which: Indices) -> Indices:
    """The leaf that each of these rows falls in."""
    leaves, step = np.zeros(len(which), dtype=np.int64), _TASK_VALUES // 4
    parts = [slice(start, start + step) for start in range(0, len(which), step)]
    list(parallel_map(lambda part: _descend(splits, rows, which[part], leaves[part]), parts))
    return leaves


@kernel(_nrt=False)
def _descend(splits: Splits, rows: Matrix, which: Indices, nodes: Indices) -> None:
    # A level at a time for a few dozen rows: one row alone would wait on each load in turn.
    for start in range(0, len(which), 32):
        moved = True
        while moved:
            moved = False
            for i in range(np.uint64(start), np.uint64(min(start + 32, len(which)))):
                node = np.uint64(nodes[i])
                value = rows[np.uint64(which[i]), np.uint64(splits.feature[node])]
                nodes[i] = splits.child[node] + (value > splits.threshold[node])
                moved |= nodes[i] != np.int64(node)


@kernel(_nrt=False)
def _fill_leaves(tree: Tree, first: int, last: int) -> None:
    """Set the box, centre, scale and panels of the leaves among these nodes."""
    rows, factor, d = tree.rows, tree.factor, len(tree.factor)
    for node in range(first, last):
        points = tree.points[tree.starts[node] : tree.starts[node + 1]]
        if not len(points):
            continue
        low, high, centre = tree.low[node], tree.high[node], tree.centre[node]
        # A panel's rows stay in cache while each feature is read down them.
        for start in range(0, len(points), SINGLES):
            some = points[start : start + SINGLES]
            for f in range(d):
                least = most = rows[some[0], f]
                total = 0.0
                for i in range(len(some)):
                    value = rows[np.uint64(some[i]), f]
                    least, most, total = min(least, value), max(most, value), total + value
                low[f], high[f] = min(low[f], least), max(high[f], most)
                centre[f] += total / len(points)
        width = 0.0
        for f in range(d):
            width = max(width, (high[f] - low[f]) * factor[f])
        scale = tree.scale[node] = 1.0 / width if width > 1e-150 else 1.0
        for p in range(tree.first_panel[node + 1] - tree.first_panel[node]):
            panel, some = tree.panels[tree.first_panel[node] + p], points[p * SINGLES :][:SINGLES]
            for i in range(SINGLES):
                panel[d, i] = 0.0 if i < len(some) else np.inf
            for f in range(d):
                shift, stretch = centre[f], factor[f] * scale
                for i in range(SINGLES):
                    panel[f, i] = 0.0
                for i in range(len(some)):
                    panel[f, i] = (rows[np.uint64(some[i]), f] - shift) * stretch
                for i in range(SINGLES):
                    panel[d, i] += panel[f, i] * panel[f, i] * np.float32(tree.shrink)


@kernel(_nrt=False)
def _merge_boxes(child: Indices, low: Matrix, high: Matrix) -> None:
    for node in range(len(child) - 1, -1, -1):
        left = child[node]
        if left != node:
            for f in range(low.shape[1]):
                low[node, f] = min(low[left, f], low[left + 1, f])
                high[node, f] = max(high[left, f], high[left + 1, f])
