"""The splits of a k-d tree: chosen on a sample, then used to sort rows into leaves."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Mask, Matrix, Places, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.strided import Strided, column_of, value_at
from polars_ml.numerics.tasks import tracked_share_out

MAX_DEPTH = 64
_SAMPLED_PER_LEAF = 12
_TASK_ROWS = 1 << 14
_GOLDEN = (5**0.5 - 1) / 2


class Splits(NamedTuple):
    """Nodes, the root first. A row goes to `child` + 1 if it is above the threshold."""

    feature: Indices
    threshold: Vector  # Infinite in a leaf,
    child: Indices  # which is its own child.


_ONE_LEAF = Splits(np.zeros(1, np.int64), np.full(1, np.inf), np.zeros(1, np.int64))


def choose_splits(rows: Strided, kept: Mask | None, factor: Vector, leaf_size: int) -> Splits:
    """Splits that leave about this many of the kept rows, at most, in a leaf."""
    if rows.n <= 2 * leaf_size:  # Splitting so few would take longer than it saves.
        return _ONE_LEAF
    picks = _spaced(rows.n, rows.n * _SAMPLED_PER_LEAF // leaf_size)
    picks = picks if kept is None else picks[kept[picks]]
    sample, most = np.empty((len(picks), len(factor))), 2 * len(picks) + 1
    copy_rows(rows.layout, picks, sample)
    splits = Splits(np.empty(most, np.int64), np.empty(most), np.empty(most, np.int64))
    nodes = _split(sample, factor, splits)
    return Splits._make(part[:nodes].copy() for part in splits)


@kernel
def _spaced(n: int, count: int) -> Indices:
    """One row from each of so many equal runs, at places that follow no period of the data."""
    picks = np.empty(count, np.int64)
    for run in range(count):
        picks[run] = (run + run * _GOLDEN - int(run * _GOLDEN)) * n / count
    return picks


@kernel(_nrt=False)
def copy_rows(layout: Indices, rows: Indices, out: NDArray[Any]) -> None:
    """Write the m listed rows to out (m, d)."""
    for start in range(0, len(rows), 8):  # A cache line of a plain column.
        for f in range(len(layout)):
            column = column_of(layout, f)
            for i in range(np.uint64(start), np.uint64(min(start + 8, len(rows)))):
                out[i, f] = value_at(column, rows[i])


@kernel(fastmath={"reassoc", "contract"})
def _split(sample: Matrix, factor: Vector, splits: Splits) -> int:
    """Split nodes at the mean of their widest feature, and return how many there are.

    Unlike the median, the mean separates the values of a discrete feature, and cuts off tails.
    Going depth first gives leaves that lie close together close numbers.
    """
    d = sample.shape[1]
    sums, squares = np.empty(d), np.empty(d)
    stack = np.empty((MAX_DEPTH + 2, 4), np.int64)  # Nodes, their spans of the sample, and depths.
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, 0, len(sample), 0
    waiting, nodes = 1, 1
    while waiting:
        waiting -= 1
        node, start, end, depth = stack[waiting]
        splits.feature[node], splits.threshold[node], splits.child[node] = 0, np.inf, node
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


def by_leaf(splits: Splits, rows: Strided, kept: Mask | None) -> tuple[Places, Indices]:
    """The kept rows in the order of their leaves, and where each node's start (nodes + 1)."""
    if splits is _ONE_LEAF and kept is None:
        return np.arange(rows.n, dtype=np.uint32), np.array([0, rows.n])
    nodes, leaves = len(splits.child), np.zeros(rows.n, dtype=np.uint32)
    layout = rows.layout.take(splits.feature, axis=0)

    def descend(start: int) -> None:
        _descend(splits, layout, start, leaves[start : start + _TASK_ROWS])

    tracked_share_out(descend, range(0, rows.n, _TASK_ROWS), "KNN")
    if kept is not None:
        leaves[~kept] = nodes
    order, starts = np.empty_like(leaves), np.zeros(nodes + 3, dtype=np.int64)
    _counting_sort(leaves, starts, order)
    return order[: starts[nodes]], starts[: nodes + 1]


@kernel(_nrt=False)
def _descend(splits: Splits, layout: Indices, first: int, nodes: Places) -> None:
    """Move the rows from `first` on from these nodes to their leaves. The layout is by node."""
    # A level at a time for a few dozen rows: one row alone would wait on each load in turn.
    for start in range(0, len(nodes), 32):
        moved = 1
        while moved:
            moved = 0
            for i in range(np.uint64(start), np.uint64(min(start + 32, len(nodes)))):
                node = nodes[i]
                value = value_at(column_of(layout, node), first + np.int64(i))
                child = splits.child[node] + (value > splits.threshold[node])
                nodes[i], moved = child, moved | (child ^ node)


@kernel(_nrt=False)
def _counting_sort(keys: Places, starts: Indices, order: Places) -> None:
    """Write the keys' stable order. starts (keys + 2), zeroed, gets where each key starts in it."""
    counts, ends = starts[2:], starts[1:]
    for i in range(len(keys)):
        counts[keys[i]] += 1
    for key in range(1, len(counts)):
        counts[key] += counts[key - 1]
    for i in range(len(keys)):
        order[np.uint64(ends[keys[i]])] = i
        ends[keys[i]] += 1
