"""The moves of the search: add centres, descend to a local optimum, merge centres.

Each works through a batch of solutions (s, k, d), so that a small fit makes few calls. Rows come
twice: as rows (m, d) and as tiles (t, d, lanes), with weights (t * lanes) that end in zeros.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.strided import column_of, value_at
from polars_ml.steps.kmeans.kernels.screen import DOUBLE_LANES, screen

CANDIDATES = 4


@kernel
def lay_out(
    layout: Indices,
    start: int,
    factor: Vector,
    origin: Vector,
    tiles: Matrix,
    rows: Matrix,
    weights: Vector,
) -> None:
    """Fill tiles and rows with `(x - origin) * factor` from row `start` on, and weights with 1.

    origin gets the median of five rows: unlike the mean, it is not drawn to an outlier.
    """
    m, five = len(rows), np.empty(5)
    for j in range(len(layout)):
        for i in range(5):
            five[i] = value_at(column_of(layout, j), start + i * m // 5)
            for other in range(i):
                if five[other] > five[i]:
                    five[other], five[i] = five[i], five[other]
        origin[j] = five[2]
    for i in range(np.uint64(len(weights))):
        t, lane = i // np.uint64(DOUBLE_LANES), i % np.uint64(DOUBLE_LANES)
        weights[i] = 1.0 if i < m else 0.0
        for j in range(len(layout)):
            tiles[t, j, lane] = 0.0
            if i < m:
                x = value_at(column_of(layout, j), start + np.int64(i))
                tiles[t, j, lane] = rows[i, j] = (x - origin[j]) * factor[j]


@kernel(fastmath={"reassoc", "contract"})
def add_centres(
    tiles: Matrix,
    rows: Matrix,
    weights: Vector,
    batch: Matrix,
    given: int,
    wanted: int,
    draws: Matrix,
    greedy: bool,
) -> None:
    """Extend each solution from its first `given` centres to `wanted`, with rows.

    If greedy, each is the best of a few drawn by squared distance (k-means++). Otherwise it is
    any row that is not yet a centre. draws (s, k) are uniform.
    """
    # Row `now` of these describes the solution so far, and the others each candidate's.
    nearest = np.empty((CANDIDATES + 1, len(weights)))  # Each row's chance of being drawn.
    by_tile = np.empty((CANDIDATES + 1, len(tiles)))
    totals = np.empty(CANDIDATES + 1)
    picks = np.empty((CANDIDATES + 1, rows.shape[1]))
    squares = np.empty((2, DOUBLE_LANES))
    found = np.empty((2, DOUBLE_LANES), np.int32)
    k = batch.shape[1]
    for s in range(len(batch)):
        now = 0
        # The first round measures the given centres. With none, all rows are equally far.
        for c in range(given - 1, wanted):
            fresh = c >= given
            tries = CANDIDATES if fresh and greedy and c else 1
            t, passed = 0, 0.0
            for trial in range(tries if fresh else 0):
                # One draw from each equal part of the total, so that a single scan finds them all.
                target = (trial + draws[s, c]) / tries * totals[now]
                while t < len(tiles) - 1 and passed + by_tile[now, t] <= target:
                    passed += by_tile[now, t]
                    t += 1
                i = t * DOUBLE_LANES
                reached = passed + nearest[now, i]
                while i < len(rows) - 1 and reached <= target:
                    i += 1
                    reached += nearest[now, i]
                for j in range(rows.shape[1]):
                    picks[trial + (trial >= now), j] = rows[i, j]
            best, least = 0, np.inf
            for t in range(len(tiles)):
                for trial in range(tries):
                    slot, at = trial + (trial >= now), t * DOUBLE_LANES
                    if fresh:
                        screen(tiles, t, picks, slot, 1, 1.0, found, 0, found, squares)
                    elif given:
                        screen(tiles, t, batch, s * k, given, 1.0, found, 0, found, squares)
                    total = 0.0
                    for lane in range(DOUBLE_LANES):
                        row, square = np.uint64(at + lane), squares[0, lane]
                        chance = weights[row] * (
                            square if c >= 0 and (greedy or not square) else 1.0
                        )
                        before = nearest[now, row] if fresh and c else np.inf
                        squares[1, lane] = chance if chance < before else before
                        total += squares[1, lane]
                    for lane in range(DOUBLE_LANES):
                        nearest[slot, np.uint64(at + lane)] = squares[1, lane]
                    by_tile[slot, t] = total
                    totals[slot] = total + (totals[slot] if t else 0.0)
                    if t == len(tiles) - 1 and (trial == 0 or totals[slot] < least):
                        best, least = slot, totals[slot]
            now = best
            for j in range(rows.shape[1] if fresh else 0):
                batch[s, c, j] = picks[now, j]


@kernel(fastmath={"reassoc", "contract"})
def descend(
    tiles: Matrix,
    rows: Matrix,
    weights: Vector,
    batch: Matrix,
    sweeps: int,
    tol: float,
    ratio: float,
    masses: Matrix,
    outcomes: Matrix,
    labels: Labels,
) -> None:
    """Improve each solution by one step of Lloyd's, then up to `sweeps` of Hartigan's method.

    Hartigan moves a row whenever that lowers the inertia once both centres have followed, which
    also escapes many of Lloyd's fixed points. Rows are tried if their second nearest centre is
    within `ratio`. It stops when a sweep gains no more than `tol` of the inertia.
    Writes each cluster's weight to masses (s, k), and inertia and last gain to outcomes (s, 2).
    labels (t * lanes) is left with those of the last solution.
    """
    k, d = batch.shape[1], batch.shape[2]
    pulls = np.empty((k, d))
    squares = np.empty((2, DOUBLE_LANES))
    found = np.empty((2, DOUBLE_LANES), np.int32)
    for s in range(len(batch)):
        centres, mass = batch[s], masses[s]
        for c in range(k):
            mass[c] = 0.0
            for j in range(d):
                pulls[c, j] = 0.0
        inertia, gained = 0.0, np.inf
        for sweep in range(sweeps + 1):
            gain = 0.0
            for t in range(len(tiles)):
                at = t * DOUBLE_LANES
                sets = screen(tiles, t, centres, 0, k, ratio, labels, at, found, squares)
                flags = sets[0] | sets[1] if sweep else (1 << DOUBLE_LANES) - 1
                while flags:
                    lane = np.uint32(trailing_zeros(flags))
                    flags &= flags - 1
                    i = np.uint32(at + lane)
                    if i >= len(rows):
                        break
                    w, to = weights[i], np.uint32(found[0, lane])
                    if sweep == 0:
                        labels[i] = to
                        mass[to] += w
                        inertia += w * squares[0, lane]
                        for j in range(d):
                            pulls[to, j] += w * (rows[i, j] - centres[to, j])
                        continue
                    own = np.uint32(labels[i])
                    to = np.uint32(found[1, lane]) if to == own else to
                    stay = go = 0.0
                    for j in range(d):
                        near, far = rows[i, j] - centres[own, j], rows[i, j] - centres[to, j]
                        stay += near * near
                        go += far * far
                    left, joined = mass[own] - w, mass[to] + w
                    saved, paid = stay * mass[own] * joined, go * mass[to] * left
                    if saved > paid * (1 + 1e-12) and left > 1e-9 * w and to != own:
                        gain += w * (saved - paid) / (left * joined)
                        labels[i], mass[own], mass[to] = to, left, joined
                        push, pull = w / left, w / joined
                        for j in range(d):
                            centres[own, j] -= push * (rows[i, j] - centres[own, j])
                            centres[to, j] += pull * (rows[i, j] - centres[to, j])
            for c in range(0 if sweep else k):
                share = 1.0 / mass[c] if mass[c] > 0.0 else 0.0
                for j in range(d):
                    centres[c, j] += share * pulls[c, j]
                    gain += share * pulls[c, j] * pulls[c, j]
            inertia = inertia - gain if inertia > gain else 0.0
            gained = gain
            if sweep and gain <= tol * inertia:
                break
        outcomes[s, 0], outcomes[s, 1] = inertia, gained


@kernel(fastmath={"reassoc", "contract"})
def merge_centres(batch: Matrix, masses: Matrix, wanted: int) -> None:
    """Reduce each solution to its first `wanted` centres, by Ward's cheapest merges."""
    partner = np.empty(batch.shape[1], np.int32)
    cost = np.empty(batch.shape[1])
    for s in range(len(batch)):
        centres, mass = batch[s], masses[s]
        kept = gone = -1
        for last in range(len(centres) - 1, wanted - 1, -1):
            cheapest = 0
            for a in range(last + 1):
                # Merging never brings a cluster nearer to a third, so other partners stand.
                known = partner[a]
                if kept < 0 or a in (kept, gone) or known in (kept, gone) or known > last:
                    cost[a], partner[a] = np.inf, last if a < last else 0
                    for b in range(last + 1):
                        square = 0.0
                        for j in range(centres.shape[1]):
                            gap = centres[a, j] - centres[b, j]
                            square += gap * gap
                        square *= mass[a] * mass[b]
                        both = mass[a] + mass[b] + 1e-300
                        if square < cost[a] * both and a != b:
                            cost[a], partner[a] = square / both, b
                if cost[a] < cost[cheapest]:
                    cheapest = a
            kept = cheapest if cheapest < partner[cheapest] else partner[cheapest]
            gone = cheapest + partner[cheapest] - kept
            mass[kept] += mass[gone]
            share = mass[gone] / (mass[kept] + 1e-300)
            mass[gone] = mass[last]
            for j in range(centres.shape[1]):
                centres[kept, j] += share * (centres[gone, j] - centres[kept, j])
                centres[gone, j] = centres[last, j]
