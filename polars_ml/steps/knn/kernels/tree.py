"""A k-d tree whose leaves are laid out for matrix products.

With few features the search prunes nearly every leaf. With many it prunes none, and the large
leaves make it a tiled brute-force search. The splits come from a sample and decide only the
speed: the boxes are measured on all the rows. Equal rows are one point.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polars_ml import config
from polars_ml.numerics.arrays import Indices, Mask, Matrix, Places, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import SINGLES
from polars_ml.numerics.strided import Strided, column_of, value_at
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.knn.kernels.inline import inlined
from polars_ml.steps.knn.kernels.splits import Splits, by_leaf, choose_splits

Slots: TypeAlias = NDArray[np.uint64]

LINE = 16  # The float32 values in a cache line.
_TASK_MIN_VALUES, _TASK_MAX_VALUES = 1 << 16, 1 << 25
_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Tree(NamedTuple):
    """The rows in leaves. Distances multiply each difference by its feature's factor."""

    layout: Indices  # Of the rows, which the tree does not keep alive.
    together: int  # The features to read at a time: all if a row's values lie together, else 1.
    factor: Vector
    splits: Splits
    rows: Places  # Leaf by leaf: first the leaf's points, then the rows that repeat one.
    starts: Indices  # (nodes + 1), where each node's rows start; only leaves have any.
    sizes: Indices  # (nodes), how many of them are points.
    low: Matrix  # (nodes, d), with `high` the box around the node's points.
    high: Matrix
    # A leaf's points less its centre, times its scale, lie in panels (d, SINGLES) from its offset
    # on. The last panel is only as many lines wide as it needs to be.
    centre: Matrix
    scale: Vector
    offsets: Indices
    panels: Singles


def build_tree(rows: Strided, kept: Mask | None, factor: Vector, k: int) -> tuple[Tree, Places]:
    """The tree of the kept rows, for a search of k neighbours, and their twins.

    A row that equals others has 1 more than the first of them as its twin; the rest have 0.
    """
    d = len(factor)
    splits = choose_splits(rows, kept, factor, _leaf_size(d, k))
    order, starts = by_leaf(splits, rows, kept)
    nodes, counts = len(splits.child), starts[1:] - starts[:-1]
    room = (counts + (LINE - 1) & -LINE) * d
    ends, boxes = room.cumsum(), np.empty((3, nodes, d))
    tree = Tree(
        rows.layout,
        d if rows.is_by_row else 1,
        factor,
        splits,
        order,
        starts,
        sizes=np.zeros(nodes, dtype=np.int64),
        low=boxes[0],
        high=boxes[1],
        centre=boxes[2],
        scale=np.zeros(nodes),
        offsets=ends - room,
        panels=_aligned(int(ends[-1]) + SINGLES),
    )
    twins = np.zeros(rows.n, dtype=np.uint32)

    def fill(span: tuple[int, int]) -> None:
        first, last = span
        slots = np.zeros(4 << int(counts[first:last].max(initial=0)).bit_length(), np.uint64)
        hashes = np.zeros(starts[last] - starts[first], np.uint32)
        _fill_leaves(tree, first, last, twins, slots, hashes)

    # Few tasks, since the leaves of one share the cache lines that they read.
    size = max(-(-len(order) // config.thread_count()), _TASK_MIN_VALUES // d)
    size = min(size, _TASK_MAX_VALUES // (d + 64) + 1)
    cuts = starts.searchsorted(range(0, len(order), size)).tolist()
    tracked_share_out(fill, list(zip(cuts, [*cuts[1:], nodes], strict=True)), "KNN")
    _merge_boxes(splits.child, tree.low, tree.high, factor, tree.scale)
    return tree, twins


def _leaf_size(d: int, k: int) -> int:
    """The most rows in a leaf: the less that boxes can prune, the fewer are worth testing."""
    return max(2 * k, min(2048, 20 * d * d), 192)


def _aligned(size: int) -> Singles:
    """Zeros that start a cache line, so that no vector load straddles two."""
    spare = np.zeros(size + LINE, dtype=np.float32)
    return spare[-spare.ctypes.data // 4 % LINE :]


@kernel(_nrt=False)
def _fill_leaves(
    tree: Tree, first: int, last: int, twins: Places, slots: Slots, hashes: Places
) -> None:
    """Find the boxes, points and panels of these nodes.

    slots and hashes, one for each of their rows, must be zeroed.
    """
    d, together, base = len(tree.factor), tree.together, tree.starts[first]
    for f in range(0, d, together):
        for node in range(first, last):
            _survey(tree, node, f, f + together, hashes[tree.starts[node] - base :])
    for node in range(first, last):
        own = hashes[tree.starts[node] - base :]
        tree.sizes[node] = _put_points_first(tree, node, own, slots, twins)
        tree.scale[node] = _scale(tree.low[node], tree.high[node], tree.factor, 0.0)
    for f in range(0, d, together):
        for node in range(first, last):
            _fill_panels(tree, node, f, f + together)


@inlined
def _survey(tree: Tree, node: int, first: int, last: int, hashes: Places) -> None:
    """Find a node's box and centre in these features, and mix them into its rows' hashes."""
    rows = tree.rows[tree.starts[node] : tree.starts[node + 1]]
    low, high, centre = tree.low[node], tree.high[node], tree.centre[node]
    for f in range(first, last):
        low[f], high[f], centre[f] = np.inf, -np.inf, 0.0
    for at in range(0, len(rows), SINGLES):  # These stay in cache while each feature is read.
        some, own = rows[at : at + SINGLES], hashes[at:]
        for f in range(first, last):
            column, least, most, total = column_of(tree.layout, f), low[f], high[f], 0.0
            for i in range(len(some)):
                value = value_at(column, some[i])
                least, most, total = min(least, value), max(most, value), total + value
                bits = np.float64(value).view(np.uint64)
                own[i] = (bits ^ bits >> _HALF ^ own[i]) * _MIXER >> _HALF
            low[f], high[f], centre[f] = least, most, centre[f] + total
    for f in range(first, last if len(rows) else 0):  # Exact, if the feature is constant.
        centre[f] = min(max(centre[f] / len(rows), low[f]), high[f])


@inlined
def _put_points_first(tree: Tree, node: int, hashes: Places, slots: Slots, twins: Places) -> int:
    """Move the rows of a node that equal no earlier one to its front, and count them.

    slots is a hash table with open addressing. An entry is a hash, then 1 more than a place in
    `tree.rows`, so those that earlier nodes left behind are seen to be free.
    """
    start, size, mask = tree.starts[node], 0, np.uint64(len(slots) - 1)
    rows = tree.rows[start : tree.starts[node + 1]]
    for i in range(len(rows)):
        row, key = rows[i], np.uint64(hashes[i])
        slot = key & mask
        while np.uint32(slots[slot]) > start:
            other = tree.rows[np.uint32(slots[slot]) - 1]
            if slots[slot] >> _HALF == key and _are_equal(tree.layout, row, other):
                twins[row] = twins[other] = other + 1
                break
            slot = (slot + np.uint64(1)) & mask
        else:
            rows[i], rows[np.uint64(size)], size = rows[np.uint64(size)], row, size + 1
            slots[slot] = key << _HALF | np.uint64(start + size)
    return size


@inlined
def _are_equal(layout: Indices, row: int, other: int) -> bool:
    equal = True
    for f in range(len(layout)):
        equal &= value_at(column_of(layout, f), row) == value_at(column_of(layout, f), other)
    return equal


@inlined
def _scale(low: Vector, high: Vector, factor: Vector, otherwise: float) -> float:
    """What makes a box's widest side 1 long, if it has any width."""
    width = 0.0
    for f in range(len(factor)):
        width = max(width, (high[f] - low[f]) * factor[f])
    return 1.0 / max(width, 1e-150) if width else otherwise


@inlined
def _fill_panels(tree: Tree, leaf: int, first: int, last: int) -> None:
    d, start, size = len(tree.factor), tree.starts[leaf], tree.sizes[leaf]
    for at in range(0, size, SINGLES):
        some = tree.rows[start + at : start + min(at + SINGLES, size)]
        width = len(some) + (LINE - 1) & -LINE
        for f in range(first, last):
            column, out = column_of(tree.layout, f), tree.panels[tree.offsets[leaf] + at * d :]
            shift, stretch = tree.centre[leaf, f], tree.factor[f] * tree.scale[leaf]
            for i in range(len(some)):
                out[np.uint64(f * width + i)] = (value_at(column, some[i]) - shift) * stretch


@kernel(_nrt=False)
def _merge_boxes(child: Indices, low: Matrix, high: Matrix, factor: Vector, scale: Vector) -> None:
    """Give the inner nodes their boxes, and the leaves without width the whole tree's scale."""
    for node in range(len(child) - 1, -1, -1):
        left = child[node]
        for f in range(low.shape[1] if left != node else 0):
            low[node, f] = min(low[left, f], low[left + 1, f])
            high[node, f] = max(high[left, f], high[left + 1, f])
    overall = _scale(low[0], high[0], factor, 1.0)
    for node in range(len(child)):
        scale[node] = scale[node] or overall
