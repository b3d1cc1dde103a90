"""The moves of the search: add centres, descend to a local optimum, merge centres.

Each works through a batch of solutions (s, k, d), so that a small fit makes few calls. Rows come
twice: as rows (m, d) and as tiles (t, d, lanes), with weights (t * lanes) that end in zeros.
"""

import numpy as np

from polars_ml.kernels.arrays import Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.kernels.kmeans.screen import DOUBLE_LANES, lowest_bit, screen

CANDIDATES = 4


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
    nearest = np.empty((CANDIDATES + 1, len(weights)))
    by_tile = np.empty((CANDIDATES + 1, len(tiles)))
    totals = np.empty(CANDIDATES + 1)
    picks = np.empty((CANDIDATES + 1, rows.shape[1]))
    squares = np.empty((2, DOUBLE_LANES))
    found = np.empty((2, DOUBLE_LANES), np.int32)
    for s in range(len(batch)):
        now = 0
        for c in range(given - 1, wanted):
            fresh = c >= given
            tries = CANDIDATES if fresh and greedy else 1
            t, passed = 0, 0.0
            for trial in range(tries if fresh else 0):
                # One draw from each equal part of the mass, so that a single scan finds them all.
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
            for t in range(len(tiles)):
                for trial in range(tries):
                    slot = trial + (trial >= now)
                    points = picks[slot : slot + 1] if fresh else batch[s, :given]
                    screen(tiles[t], points, 1.0, found, 0, found, squares)
                    total = 0.0
                    for lane in range(DOUBLE_LANES):
                        at = np.uint64(t * DOUBLE_LANES + lane)
                        square = squares[0, lane]
                        mass = weights[at] * (square if greedy or square == 0.0 else 1.0)
                        before = nearest[now, at] if fresh else mass
                        mass = mass if mass < before else before
                        squares[1, lane] = mass
                        total += mass
                    for lane in range(DOUBLE_LANES):
                        nearest[slot, np.uint64(t * DOUBLE_LANES + lane)] = squares[1, lane]
                    by_tile[slot, t] = total
                    totals[slot] = total + (totals[slot] if t else 0.0)
            best = 1 if now == 0 else 0
            for trial in range(1, tries):
                if totals[trial + (trial >= now)] < totals[best]:
                    best = trial + (trial >= now)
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
) -> None:
    """Improve each solution by one step of Lloyd's, then up to `sweeps` of Hartigan's method.

    Hartigan moves a row whenever that lowers the inertia once both centres have followed, which
    also escapes many of Lloyd's fixed points. Rows are tried if their second nearest centre is
    within `ratio`. It stops when a sweep gains no more than `tol` of the inertia.
    Writes each cluster's weight to masses (s, k), and inertia and last gain to outcomes (s, 2).
    """
    k, d = batch.shape[1], batch.shape[2]
    labels = np.empty(len(weights), np.int32)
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
                sets = screen(tiles[t], centres, ratio, labels, t * DOUBLE_LANES, found, squares)
                flags = sets[0] | sets[1] if sweep else (1 << DOUBLE_LANES) - 1
                while flags:
                    lane = lowest_bit(flags)
                    flags &= flags - 1
                    i = t * DOUBLE_LANES + lane
                    if i >= len(rows):
                        break
                    w, to = weights[i], found[0, lane]
                    if sweep == 0:
                        labels[i] = to
                        mass[to] += w
                        inertia += w * squares[0, lane]
                        for j in range(d):
                            pulls[to, j] += w * (rows[i, j] - centres[to, j])
                        continue
                    own = labels[i]
                    to = found[1, lane] if to == own else to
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
