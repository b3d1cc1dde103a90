"""Grow one tree on binned terms. Histograms are many times faster than sorting at every node.

For a target of 0 and 1 the squared error is the Gini impurity, and the mean a probability.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Matrix, Places, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.simd import trailing_zeros

# In nodes with over a tenth of the rows no term is tried often. That makes room for splits that
# gain nothing at once, which is how a pure interaction starts.
_TOP_SHARE = 0.1
_TOP_CHANCE = 0.3
_LEAST_LEAF = 2.5
_BINS = 256


def binned(column: NDArray[np.floating]) -> tuple[Singles, NDArray[np.uint8]]:
    """Thresholds between neighbouring values, or a choice of them, and each value's bin."""
    ordered = np.sort(column)
    places = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(places) >= _BINS:
        # By rank for the bulk, by distance for long tails, and by distinct value for what
        # lies beside a heavy tie.
        by_rank = places.searchsorted(np.linspace(0, places[-1], _BINS // 2))
        lows = ordered[places]
        by_distance = lows.searchsorted(np.linspace(lows[0], lows[-1], _BINS // 4)[:-1])
        by_distinct = np.linspace(0, len(places) - 1, _BINS // 2).astype(int)[1::2]
        places = places[np.unique(np.concatenate([by_rank, by_distance, by_distinct]))]
    low = ordered[places]
    high = ordered[places + 1]
    middle = low + (high - low) / 2
    edges = np.full(_BINS, np.inf, dtype=np.float32)
    edges[: len(places)] = np.where(middle < high, middle, low)
    return edges, edges.searchsorted(column).astype(np.uint8)


def grow_tree(
    codes: NDArray[np.uint8],
    edges: Singles,
    target: Vector,
    weights: Vector,
    chances: Vector,
    rng: np.random.Generator,
) -> tuple[NDArray[Any], ...]:
    """A tree's arrays, as `Trees.join` takes them. A node tries each term by its chance."""
    rows = np.flatnonzero(weights)
    amounts = np.column_stack([weights[rows], (weights * target)[rows]])
    nodes = np.empty((2 * len(rows), 5), dtype=np.int64)
    sums = np.empty((2 * len(rows), 2))
    nodes[0, :2] = (0, len(rows))
    sums[0] = (weights.sum(), weights @ target)
    count = _grow(
        codes,
        rows.astype(np.uint32),
        amounts,
        chances,
        int(rng.integers(1 << 31)),
        rng.permutation(len(codes)),
        np.zeros((_BINS, 2)),
        np.zeros(_BINS // 64, dtype=np.int64),
        nodes,
        sums,
    )
    term, last_bin, left = nodes[:count, 2:].T.astype(np.int32)
    weight, total = sums[:count].T.copy()
    return term, edges[term, last_bin], left, left + 1, weight, total / weight


@kernel(_nrt=False)
def _grow(
    codes: NDArray[np.uint8],
    rows: Places,
    amounts: Matrix,
    chances: Vector,
    state: int,
    terms: Indices,
    histogram: Matrix,
    seen: Indices,
    nodes: Indices,
    sums: Matrix,
) -> int:
    """Split nodes in order until none can be, and return how many there are.

    `amounts` and `sums` hold weight and weighted target, of rows and of nodes. A node is its
    first and last place in `rows`, its term, the last bin on its left, and its left child.
    """
    node = 0
    count = 1
    while node < count:
        first = np.uint64(nodes[node, 0])
        last = np.uint64(nodes[node, 1])
        weight = sums[node, 0]
        total = sums[node, 1]
        best = 1e-12 * weight
        best_weight = 0.0
        best_total = 0.0
        nodes[node, 2] = 0
        nodes[node, 3] = 0
        nodes[node, 4] = -1
        most = _TOP_CHANCE if weight > _TOP_SHARE * sums[0, 0] else 1.0
        # Each term is tried by its chance. If none of those splits, the first that can does.
        for turn in range(2 * len(terms) if weight >= 2 * _LEAST_LEAF else 0):
            is_retry = turn >= len(terms)
            if is_retry and best_weight > 0.0:
                break
            term = terms[(turn + node) % len(terms) if is_retry else turn]
            state = (state * 1103515245 + 12345) & 0x7FFFFFFF
            draw = state / 0x80000000
            if not is_retry and (draw > most or draw > chances[term]):
                continue
            column = codes[term]
            # A small node fills few bins, so it marks them as bits and visits only those.
            is_small = last - first < _BINS
            for word in range(len(seen)):
                seen[word] = 0 if is_small else -1
            for i in range(first, last):
                code = column[rows[i]]
                histogram[code, 0] += amounts[i, 0]
                histogram[code, 1] += amounts[i, 1]
                if is_small:
                    seen[np.uint64(code >> 6)] |= 1 << (code & 63)
            low_weight = 0.0
            low_total = 0.0
            before = 0
            for word in range(len(seen)):
                bits = seen[word]
                while bits != 0:
                    now = 64 * word + trailing_zeros(bits)
                    bits &= bits - 1
                    at = np.uint64(now)
                    if histogram[at, 0] == 0.0:
                        continue
                    gap = low_total * weight - total * low_weight
                    scale = low_weight * (weight - low_weight) * weight
                    if (
                        gap * gap > best * scale
                        and _LEAST_LEAF <= low_weight <= weight - _LEAST_LEAF
                    ):
                        best = gap * gap / scale
                        best_weight = low_weight
                        best_total = low_total
                        nodes[node, 2] = term
                        nodes[node, 3] = (before + now - 1) >> 1
                    low_weight += histogram[at, 0]
                    low_total += histogram[at, 1]
                    histogram[at, 0] = histogram[at, 1] = 0.0
                    before = now
        if best_weight > 0.0:
            column = codes[nodes[node, 2]]
            last_bin = nodes[node, 3]
            middle = first
            for i in range(first, last):  # Swapping every row avoids a branch on which side.
                row = rows[i]
                own_weight = amounts[i, 0]
                own_total = amounts[i, 1]
                rows[i] = rows[middle]
                rows[middle] = row
                amounts[i, 0] = amounts[middle, 0]
                amounts[middle, 0] = own_weight
                amounts[i, 1] = amounts[middle, 1]
                amounts[middle, 1] = own_total
                middle += np.uint64(column[row] <= last_bin)
            nodes[node, 4] = count
            nodes[count, 0] = first
            nodes[count, 1] = middle
            nodes[count + 1, 0] = middle
            nodes[count + 1, 1] = last
            sums[count, 0] = best_weight
            sums[count, 1] = best_total
            sums[count + 1, 0] = weight - best_weight
            sums[count + 1, 1] = total - best_total
            count += 2
        node += 1
    return count
