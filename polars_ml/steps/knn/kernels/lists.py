"""Lists of neighbours: gathered on rough bounds, then measured exactly and sorted."""

from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Places, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.strided import column_of, value_at
from polars_ml.steps.knn.kernels.inline import inlined
from polars_ml.steps.knn.kernels.tree import Tree

# Squared distances this close, relatively, are tied: 0.3 - 0.2 and 0.2 - 0.1 differ by rounding.
TIE = 1e-11
_FARTHEST = 1e300  # Stands for distances that overflow.
_SHORT = 16  # Up to this length, a list is best kept in order by plain sweeps.


class Candidates(NamedTuple):
    """For each query of a group, the points that may be among its nearest."""

    bounds: Vector  # The squared distance beyond which a point is of no interest.
    uppers: Matrix  # (group, k), a max-heap of the least upper bounds on squared distances.
    lowers: Matrix  # (group, room), each candidate's lower bound,
    rows: Places  # and its row.
    counts: Indices  # More than the room means that some were lost.


class Neighbours(NamedTuple):
    """For each of m queries a list of points, nearest first, as a span of two flat arrays."""

    distances: Vector  # Squared.
    rows: Places
    starts: Indices  # (m)
    ends: Indices


@inlined
def admit(candidates: Candidates, q: int, row: int, lower: float, upper: float) -> None:
    """List a point whose squared distance lies between these, and tighten the query's bound."""
    uppers, count, room = candidates.uppers[q], candidates.counts[q], candidates.rows.shape[1]
    if not abs(upper) < _FARTHEST:  # Something has overflowed, so nothing is known.
        lower, upper = 0.0, np.inf
    _lower_the_top(uppers, upper)
    bound = min(uppers[0] * (1 + TIE), candidates.bounds[q])
    if count == room:
        count = _prune(candidates.lowers[q], candidates.rows[q], room, bound)
        count = count if 4 * count < 3 * room else room  # Or it would soon be pruned again.
    if count < room:
        candidates.lowers[q, count], candidates.rows[q, count] = lower, row
    candidates.bounds[q], candidates.counts[q] = bound, count + 1


@inlined
def _lower_the_top(heap: Vector, value: float) -> None:
    """Put a value in place of the largest in a max-heap, if it is less."""
    size, hole = len(heap), 0
    if size <= _SHORT:  # In falling order, which takes no branch to keep.
        below = -np.inf
        for j in range(size - 1, -1, -1):
            heap[np.uint64(j)], below = (
                max(min(heap[np.uint64(j)], value), below),
                heap[np.uint64(j)],
            )
    elif value < heap[0]:
        while 2 * hole + 1 < size:
            child = 2 * hole + 1
            child += heap[min(child + 1, size - 1)] > heap[child]
            if heap[child] <= value:
                break
            heap[hole], hole = heap[child], child
        heap[hole] = value


@inlined
def _prune(lowers: Vector, rows: Places, count: int, bound: float) -> int:
    """Move the candidates within the bound to the front, and count them."""
    kept = np.uint64(0)
    for i in range(count):
        lowers[kept], rows[kept] = lowers[i], rows[i]
        kept += np.uint64(lowers[i] <= bound)
    return int(np.int64(kept))


@kernel(_nrt=False, no_cpython_wrapper=True)
def list_candidates(
    candidates: Candidates, queries: Indices, found: Neighbours, first: int, owners: Places
) -> int:
    """Make a group's candidates the lists from `first` on, and note the query of each entry.

    A query that lost candidates gets an empty list. Returns the most that such a one had.
    """
    end, needed = found.ends[first - 1] if first else 0, 0
    for q in range(len(queries)):
        count = candidates.counts[q]
        if count > candidates.rows.shape[1]:
            count, needed = 0, max(needed, count)
        count = _prune(candidates.lowers[q], candidates.rows[q], count, candidates.bounds[q])
        for i in range(count):
            at = np.uint64(end + i)
            found.rows[at], owners[at], found.distances[at] = candidates.rows[q, i], queries[q], 0.0
        found.starts[first + q], found.ends[first + q], end = end, end + count, end + count
    return needed


@kernel(_nrt=False, no_cpython_wrapper=True)
def measure_and_sort(
    tree: Tree, layout: Indices, owners: Places, found: Neighbours, k: int
) -> None:
    """Find the exact distances from the owners, rows of the layout, and keep the k nearest."""
    distances, rows, total = found.distances, found.rows, found.ends[-1]
    # Many pairs at once overlap their cache misses, and in plain columns share cache lines.
    step = 128 if tree.together > 1 else 4096
    for start in range(0, total, step):
        for f in range(len(layout)):
            ours, theirs, factor = column_of(layout, f), column_of(tree.layout, f), tree.factor[f]
            for at in range(np.uint64(start), np.uint64(min(start + step, total))):
                gap = (value_at(ours, owners[at]) - value_at(theirs, rows[at])) * factor
                distances[at] = min(distances[at] + gap * gap, _FARTHEST)
    for q in range(len(found.starts)):
        own = slice(found.starts[q], found.ends[q])
        found.ends[q] = found.starts[q] + _sort(distances[own], rows[own], k)


@inlined
def _sort(distances: Vector, rows: Places, k: int) -> int:
    """Shellsort a list, and count those up to the last that ties with the k-th.

    Ordering equal distances too, by row, makes it independent of the order of the visits.
    """
    size, gap = len(rows), 1
    while 9 * gap < size:
        gap = 9 * gap // 4 + 2
    while gap:
        for i in range(gap, size):
            distance, row, hole = distances[i], rows[i], i
            while hole >= gap:
                other, other_row = distances[np.uint64(hole - gap)], rows[np.uint64(hole - gap)]
                if (other < distance) | ((other == distance) & (other_row < row)):
                    break
                distances[np.uint64(hole)], rows[np.uint64(hole)] = other, other_row
                hole -= gap
            distances[np.uint64(hole)], rows[np.uint64(hole)] = distance, row
        gap = 4 * (gap - 1) // 9
    while size > k and distances[size - 1] > distances[k - 1] * (1 + TIE):
        size -= 1
    return size
