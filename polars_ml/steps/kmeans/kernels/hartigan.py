"""Hartigan's method (1975) in float32, where each row tries only a short list of near centres.

With hundreds of features, measuring a row against all centres costs a hundred times as much as
against its list. The lists come from one matrix product, and serve for a whole descent.
"""

from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Labels, Singles, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.steps.kmeans.kernels.points import Points, blocks, widened
from polars_ml.threads import share_out, stop_if_cancelled

_CALL_VALUES = 1 << 17  # A sweep is cut into calls, so that widened rows stay in the cache.

# A centre that has travelled t is taken to have changed a row's squared distance s by at most
# this times t * sqrt(s). The true bound is 2, but in many dimensions no row comes near it.
_SLACK = 0.5


class Optimum(NamedTuple):
    """Where a descent ended."""

    centres: Singles  # (k, d)
    masses: Vector
    inertia: float
    labels: Labels  # (m)
    squares: Singles  # (m): about each row's squared distance from its centre.


def descend(points: Points, centres: Singles, listed: int, sweeps: int, tol: float) -> Optimum:
    """One step of Lloyd's, then Hartigan's sweeps until one gains at most `tol` of the inertia."""
    rows = points.rows
    weights = points.weights
    lists, squares = nearest_centres(points, centres, min(listed, len(centres)))
    masses = np.bincount(lists[:, 0], weights, len(centres)).astype(np.float64)
    shifts = np.zeros_like(centres)
    size = max(_CALL_VALUES // rows.shape[1], 1)
    calls = [slice(start, start + size) for start in range(0, len(rows), size)]
    for at in calls:
        _add_deviations(widened(rows[at]), weights[at], lists[at], squares[at], centres, shifts)
    shifts /= np.maximum(masses, 1e-30).astype(np.float32)[:, None]
    steps = np.vecdot(shifts, shifts)
    inertia = float(weights @ squares[:, 0] - masses @ steps)
    centres = centres + shifts
    travel = 4 * np.sqrt(steps)  # This one long step heads for the rows, so it counts for more.
    seen = np.zeros_like(squares)
    for _ in range(sweeps):
        gain = 0.0
        for at in calls:
            stop_if_cancelled()
            own = weights[at], lists[at], squares[at], seen[at]
            gain += _sweep(widened(rows[at]), *own, centres, masses, travel)
        inertia -= gain
        if gain <= tol * abs(inertia):
            break
    return Optimum(centres, masses, inertia, lists[:, 0].copy(), squares[:, 0].copy())


def nearest_centres(points: Points, centres: Singles, count: int) -> tuple[Labels, Singles]:
    """Each row's nearest centres (m, count), the nearest first, and their squared distances."""
    m = len(points.rows)
    lists = np.empty((m, count), np.int32)
    squares = np.empty((m, count), np.float32)
    doubled = -2 * centres.T.copy()
    lengths = np.vecdot(centres, centres)

    def fill(block: slice) -> None:
        scores = widened(points.rows[block]) @ doubled
        norms = points.norms[block]
        _list_least(scores, scores.view(np.int32), lengths, norms, lists[block], squares[block])

    share_out(fill, blocks(m, len(centres)))
    return lists, squares


@kernel(_nrt=False)
def _list_least(
    scores: Singles, bits: Labels, lengths: Singles, norms: Singles, lists: Labels, squares: Singles
) -> None:
    """List the least of each row of `scores + lengths`, which it overwrites, plus its norm.

    bits is the same memory as scores.
    """
    k = scores.shape[1]
    tag = np.int32(1)
    while tag < k:
        tag = np.int32(2 * tag + 1)
    for i in range(len(scores)):
        for c in range(k):
            square = scores[i, c] + lengths[c] + norms[i]
            scores[i, c] = square if square > 0 else 0
        # Distances sort as their bits do, so with the centre's number in the lowest of those, an
        # integer minimum finds both. Less the last key, the keys before it wrap round to the top.
        passed = np.uint32(0)
        for place in range(lists.shape[1]):
            least = np.uint32(0xFFFFFFFF)
            for c in range(np.uint32(k)):
                key = np.uint32(np.uint32((bits[i, c] & ~tag) | np.uint32(c)) - passed)
                least = key if key < least else least
            nearest = (least + passed) & tag
            lists[i, place] = nearest
            squares[i, place] = scores[i, nearest]
            passed = np.uint32(passed + least + 1)


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def _add_deviations(
    rows: Singles, weights: Vector, lists: Labels, squares: Singles, centres: Singles, sums: Singles
) -> None:
    """Sum the rows' deviations from their own centres, and measure those from the differences."""
    for i in range(len(rows)):
        c = np.uint32(lists[i, 0])
        w = np.float32(weights[i])
        square = np.float32(0.0)
        for j in range(rows.shape[1]):
            gap = rows[i, j] - centres[c, j]
            sums[c, j] += w * gap
            square += gap * gap
        squares[i, 0] = square


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def _sweep(
    rows: Singles,
    weights: Vector,
    lists: Labels,
    squares: Singles,
    seen: Singles,
    centres: Singles,
    masses: Vector,
    travel: Singles,
) -> float:
    """Move each row to the listed centre that lowers the inertia most. Returns the gain.

    A row's own centre is the first in its list. travel (k) is how far each centre has gone, and
    seen is what that was when each of the squares was measured.
    """
    gain = 0.0
    for i in range(len(rows)):
        w = weights[i]
        own = np.uint32(lists[i, 0])
        left = masses[own] - w
        if left <= 1e-9 * w:
            continue
        slack = _SLACK * np.sqrt(squares[i, 0]) * (travel[own] - seen[i, 0])
        least = (squares[i, 0] + slack) * masses[own] / left
        best = 0
        for place in range(1, lists.shape[1]):
            to = np.uint32(lists[i, place])
            slack = _SLACK * np.sqrt(squares[i, place]) * (travel[to] - seen[i, place])
            if (squares[i, place] - slack) * masses[to] >= least * (masses[to] + w):
                continue
            for at in range(0, place + 1, place):
                c = np.uint32(lists[i, at])
                if seen[i, at] != travel[c]:
                    square = np.float32(0.0)
                    for j in range(rows.shape[1]):
                        gap = rows[i, j] - centres[c, j]
                        square += gap * gap
                    squares[i, at] = square
                    seen[i, at] = travel[c]
            if not best:
                least = squares[i, 0] * masses[own] / left * (1 - 1e-5)
            if squares[i, place] * masses[to] < least * (masses[to] + w):
                least = squares[i, place] * masses[to] / (masses[to] + w)
                best = place
        if best:
            to = np.uint32(lists[i, best])
            stay = squares[i, 0]
            gain += w * (stay * masses[own] / left - least)
            masses[own] = left
            masses[to] += w
            push = np.float32(w / left)
            pull = np.float32(w / masses[to])
            for j in range(rows.shape[1]):
                centres[own, j] -= push * (rows[i, j] - centres[own, j])
            for j in range(rows.shape[1]):
                centres[to, j] += pull * (rows[i, j] - centres[to, j])
            travel[own] += push * np.sqrt(stay)
            travel[to] += pull * np.sqrt(squares[i, best])
            lists[i, 0] = to
            lists[i, best] = own
            squares[i, 0] = squares[i, best] * (1 - pull) * (1 - pull)
            squares[i, best] = stay * (1 + push) * (1 + push)
            seen[i, 0] = travel[to]
            seen[i, best] = travel[own]
    return gain
