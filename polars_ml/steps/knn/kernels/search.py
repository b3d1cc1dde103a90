"""Find each query's k nearest points, and every point that ties with the last of them.

The few points that the float32 screen cannot rule out are measured in float64, and only that
figure decides anything.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Indices, Mask, Matrix, Places, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.repeats import first_equal_rows
from polars_ml.numerics.strided import Strided, column_of, value_at
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.knn.kernels.coordinates import GATHER_ROWS, Coordinates, gather
from polars_ml.steps.knn.kernels.screen import FARTHEST, Candidates, screen
from polars_ml.steps.knn.kernels.tree import build_tree, find_leaves, sort_by_leaf
from polars_ml.threads import kept_threads

R = TypeVar("R")

# Squared distances this close, relatively, are tied: 0.3 - 0.2 and 0.2 - 0.1 differ by rounding.
TIE = 1e-11
MAX_WORK = 1e15  # Pairs of rows that the tree cannot prune, times the features.
_TASK_WORK = 2e10
_TASK_VALUES = 1 << 17
_PROBES = 24
_SPARE_ROOM = 54


class SortedLists(NamedTuple):
    """For each of m queries a list of points, nearest first, and equally near ones by row."""

    queries: Places  # (m), their rows.
    counts: Indices  # (m)
    points: Places  # (m, at least the largest count)
    distances: Matrix  # The same, squared.


class Index:
    """Complete rows, ready for a search of about k neighbours.

    Equal rows form a group, numbered from 1; group 0 stands for any row that is alone. A group is
    one point, named by its first row. Distances multiply each difference by its feature's factor.
    """

    @kept_threads()
    def __init__(self, rows: Strided, factor: Vector, k: int) -> None:
        self.rows = rows
        firsts = first_equal_rows(rows.blocks)
        is_first = firsts == np.arange(rows.n, dtype=np.uint32)
        repeated, repeats = np.unique(firsts[~is_first], return_counts=True)
        self.sizes = np.append(1, repeats + 1)  # By group.
        self._first_rows = np.append(0, repeated)
        self.groups = np.zeros(rows.n, np.uint32)  # By row.
        self.groups[repeated] = np.arange(1, len(self.sizes))
        self.groups[~is_first] = self.groups[firsts[~is_first]]
        points = firsts[is_first]
        del firsts, is_first
        self._n_points = len(points)
        self._coordinates = Coordinates.of(rows.layout, points, factor)
        self._tree = build_tree(rows.layout, points, self._coordinates, k)

    def points_of(self, rows: Places) -> Indices:
        """The point that stands for each of these rows."""
        groups = self.groups[rows]
        return np.where(groups > 0, self._first_rows[groups], rows)

    @kept_threads()
    def search(
        self, queries: Strided, kept: Mask | None, k: int, use: Callable[[SortedLists], R]
    ) -> list[R]:
        """Pass the kept queries' neighbours to `use`, some at a time and on several threads."""
        rows = np.arange(queries.n, dtype=np.uint32)
        rows = rows if kept is None else rows[kept]
        tree = self._tree
        layout = queries.layout
        k = min(k, self._n_points)
        leaves = find_leaves(
            tree.feature, tree.threshold, tree.child, self._coordinates, layout, rows
        )
        sort_by_leaf(rows, leaves)
        size = self._task_size(layout, rows, leaves, k)

        def run(start: int) -> list[R]:
            part = slice(start, start + size)
            found = self._nearest(layout, rows[part], leaves[part], k, 2 * k + _SPARE_ROOM)
            return list(map(use, found))

        tasks = tracked_share_out(run, range(0, len(rows), size), "KNN")
        return [result for task in tasks for result in task]

    def _nearest(
        self, layout: Indices, rows: Places, leaves: Places, k: int, room: int
    ) -> Iterator[SortedLists]:
        values = gather(layout, rows)
        candidates, _ = screen(self._tree, self._coordinates, values, leaves, k, room)
        needed = int(candidates.counts.max())
        fits = candidates.counts <= room
        candidates.counts[~fits] = 0
        _measure(self.rows.layout, self._coordinates.factor, values, candidates, k)
        found = SortedLists(rows, candidates.counts, candidates.rows, candidates.lowers)
        if needed <= room:
            yield found
            return
        if fits.any():
            yield SortedLists._make(part[fits] for part in found)
        again = np.flatnonzero(~fits)
        step = max(_TASK_VALUES // needed, 1)
        for start in range(0, len(again), step):
            part = again[start : start + step]
            yield from self._nearest(layout, rows[part], leaves[part], k, 2 * needed)

    def _task_size(self, layout: Indices, rows: Places, leaves: Places, k: int) -> int:
        """The queries in a task of under a second. A search that would not end is refused."""
        m = len(rows)
        d = len(layout)
        room = 2 * k + _SPARE_ROOM
        pairs = self._n_points
        if m * pairs * d > MAX_WORK / 100:
            probes = slice(0, None, -(-m // _PROBES))
            values = gather(layout, rows[probes])
            _, total = screen(self._tree, self._coordinates, values, leaves[probes].copy(), k, room)
            pairs = 1 + total // values.shape[1]
        if m * pairs * d > MAX_WORK:
            raise LimitError(
                f"an exact search would compare each of {m:,} rows with about {pairs:,} others "
                f"on {d:,} features, and the limit on that product is {MAX_WORK:.0e}",
                "train on a sample of the rows, or reduce the features first with `pca`.",
            )
        size = max(min(int(_TASK_WORK / (pairs * d)), _TASK_VALUES // (room + d)), 12)
        return min(size, max(256, -(-m // 8)))  # Enough tasks to keep the threads level.


@kernel(_nrt=False)
def _measure(
    layout: Indices, factor: Vector, queries: Matrix, candidates: Candidates, k: int
) -> None:
    """Replace the candidates of queries (d, m) by their sorted lists, with exact distances."""
    distances = candidates.lowers
    rows = candidates.rows
    counts = candidates.counts
    for q in range(len(counts)):
        size = 0
        for i in range(counts[q]):
            rows[q, np.uint64(size)] = rows[q, i]
            size += not distances[q, i] > candidates.bounds[q]
            distances[q, i] = 0.0
        counts[q] = size
    for start in range(0, len(counts), GATHER_ROWS):
        stop = start + GATHER_ROWS if start + GATHER_ROWS < len(counts) else len(counts)
        for f in range(len(layout)):
            column = column_of(layout, f)
            for q in range(np.uint64(start), np.uint64(stop)):
                value = queries[f, q]
                for i in range(counts[q]):
                    difference = (value - value_at(column, rows[q, i])) * factor[f]
                    total = distances[q, i] + difference * difference
                    distances[q, i] = total if total < FARTHEST else FARTHEST
    for q in range(len(counts)):
        size = counts[q]
        # Shellsort. Ordering equal distances by row frees a list of the order of the visits.
        gap = 1
        while 9 * gap < size:
            gap = 9 * gap // 4 + 2
        while gap:
            for i in range(gap, size):
                distance = distances[q, i]
                row = rows[q, i]
                hole = i
                while hole >= gap:
                    other = distances[q, hole - gap]
                    if (other < distance) | ((other == distance) & (rows[q, hole - gap] < row)):
                        break
                    distances[q, hole] = other
                    rows[q, hole] = rows[q, hole - gap]
                    hole -= gap
                distances[q, hole] = distance
                rows[q, hole] = row
            gap = 4 * (gap - 1) // 9
        while size > k and distances[q, size - 1] > distances[q, k - 1] * (1 + TIE):
            size -= 1
        counts[q] = size
