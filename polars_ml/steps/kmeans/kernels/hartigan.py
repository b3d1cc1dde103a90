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
    inertia = float(weights @ squares - masses @ np.vecdot(shifts, shifts))
    centres = centres + shifts
    for _ in range(sweeps):
        gain = 0.0
        for at in calls:
            stop_if_cancelled()
            gain += _sweep(widened(rows[at]), weights[at], lists[at], squares[at], centres, masses)
        inertia -= gain
        if gain <= tol * abs(inertia):
            break
    return Optimum(centres, masses, inertia, lists[:, 0].copy(), squares)


def nearest_centres(points: Points, centres: Singles, count: int) -> tuple[Labels, Singles]:
    """Each row's nearest centres (m, count), the nearest first, and its squared distance (m)."""
    m = len(points.rows)
    lists = np.empty((m, count), np.int32)
    squares = np.empty(m, np.float32)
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
            lists[i, place] = (least + passed) & tag
            passed = np.uint32(passed + least + 1)
        squares[i] = scores[i, lists[i, 0]]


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
        squares[i] = square


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def _sweep(
    rows: Singles, weights: Vector, lists: Labels, squares: Singles, centres: Singles, mass: Vector
) -> float:
    """Move each row to the listed centre that lowers the inertia most. Returns the gain.

    A row's own centre is the first in its list.
    """
    gain = 0.0
    for i in range(len(rows)):
        w = weights[i]
        own = np.uint32(lists[i, 0])
        left = mass[own] - w
        if left <= 1e-9 * w:
            continue
        best = 0
        saved = least = 0.0
        for place in range(lists.shape[1]):
            c = np.uint32(lists[i, place])
            square = np.float32(0.0)
            for j in range(rows.shape[1]):
                gap = rows[i, j] - centres[c, j]
                square += gap * gap
            if place == 0:
                squares[i] = square
                saved = square * mass[own] / left
                least = saved * (1 - 1e-5)  # A smaller gain may be rounding.
            elif square * mass[c] < least * (mass[c] + w):
                squares[i] = square
                least = square * mass[c] / (mass[c] + w)
                best = place
        if best:
            to = np.uint32(lists[i, best])
            gain += w * (saved - least)
            mass[own] = left
            mass[to] += w
            push = np.float32(w / left)
            pull = np.float32(w / mass[to])
            for j in range(rows.shape[1]):
                centres[own, j] -= push * (rows[i, j] - centres[own, j])
            for j in range(rows.shape[1]):
                centres[to, j] += pull * (rows[i, j] - centres[to, j])
            lists[i, 0] = to
            lists[i, best] = own
            squares[i] *= (1 - pull) * (1 - pull)
    return gain
