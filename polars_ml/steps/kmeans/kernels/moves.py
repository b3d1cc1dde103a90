"""The moves of the genetic search: add centres, descend to a local optimum, merge centres.

Each works through a batch of solutions (s, k, d), so that a small fit makes few calls. Rows come
twice: as rows (t * lanes, d) and as tiles (t, d, lanes). Solution s is for the rows from
`extents[s, 0]`, which starts a tile, up to `extents[s, 1]`. Rows that fill up a tile weigh 0.
"""

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.screen import DOUBLE_LANES, screen
from polars_ml.numerics.simd import trailing_zeros

TRIALS = 4
INERTIA, GAIN, SWEEPS = range(3)  # The columns of a descent's outcomes.


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def add_centres(
    tiles: Matrix,
    rows: Matrix,
    weights: Vector,
    extents: Indices,
    batch: Matrix,
    given: int,
    wanted: int,
    draws: Matrix,
    greedy: bool,
    chances: Matrix,
    by_tile: Matrix,
    picks: Matrix,
    found: Labels,
    squares: Matrix,
) -> None:
    """Extend each solution from its first `given` centres to `wanted`, with rows.

    If greedy, each is the best of a few drawn by squared distance (greedy k-means++; Arthur and
    Vassilvitskii 2007). Otherwise it is any row that is not yet a centre. draws (s, k) are uniform.
    The rest is room to work in. chances, by_tile (with the total last) and picks have a line for
    the solution so far, which is line `now`, and one for each trial.
    """
    for s in range(len(batch)):
        first = extents[s, 0] // DOUBLE_LANES
        last = (extents[s, 1] - 1) // DOUBLE_LANES
        now = 0
        # The first round measures the given centres. With none, all rows are equally far.
        for c in range(given - 1, wanted):
            is_new = c >= given
            trials = TRIALS if is_new and greedy and c else 1
            best = -1
            t = first
            passed = 0.0
            for trial in range(trials):
                line = trial + (trial >= now)
                if is_new:
                    # One draw from each equal part of the total, so that one scan finds them all.
                    target = (trial + draws[s, c]) / trials * by_tile[now, -1]
                    while t < last and passed + by_tile[now, t] <= target:
                        passed += by_tile[now, t]
                        t += 1
                    i = t * DOUBLE_LANES
                    reached = passed + chances[now, i]
                    while i < extents[s, 1] - 1 and reached <= target:
                        i += 1
                        reached += chances[now, i]
                    for j in range(rows.shape[1]):
                        picks[0, line, j] = rows[i, j]
                points = picks if is_new else batch
                start = line if is_new else s * batch.shape[1]
                count = given if given and not is_new else 1
                by_tile[line, -1] = 0.0
                for tile in range(first, last + 1):
                    screen(tiles, tile, points, start, count, 1.0, found, 0, found, squares)
                    total = 0.0
                    for lane in range(DOUBLE_LANES):
                        row = np.uint64(tile * DOUBLE_LANES + lane)
                        square = squares[0, lane]
                        chance = weights[row] * (square if c >= 0 and (greedy or not square) else 1)
                        before = chances[now, row] if is_new and c else np.inf
                        squares[1, lane] = chance if chance < before else before
                        total += squares[1, lane]
                    for lane in range(DOUBLE_LANES):
                        chances[line, np.uint64(tile * DOUBLE_LANES + lane)] = squares[1, lane]
                    by_tile[line, tile] = total
                    by_tile[line, -1] += total
                if best < 0 or by_tile[line, -1] < by_tile[best, -1]:
                    best = line
            now = best
            if is_new:
                for j in range(rows.shape[1]):
                    batch[s, c, j] = picks[0, now, j]


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def descend(
    tiles: Matrix,
    rows: Matrix,
    weights: Vector,
    extents: Indices,
    batch: Matrix,
    sweeps: int,
    tol: float,
    reach: float,
    masses: Matrix,
    outcomes: Matrix,
    labels: Labels,
    deviations: Matrix,
    found: Labels,
    squares: Matrix,
) -> None:
    """Improve each solution by one step of Lloyd's, then up to `sweeps` of Hartigan's (1975).

    Hartigan moves a row whenever that lowers the inertia once both centres have followed, which
    also escapes many of Lloyd's fixed points. A row is tried if that could be so between clusters
    of 2 / reach times the average size. It stops when a sweep gains at most `tol` of the inertia.
    Adds each cluster's weight to masses (s, k) and its rows' deviations to deviations (s, k, d),
    which start at 0. labels are left with those of the last solution for each row.
    """
    k = batch.shape[1]
    d = batch.shape[2]
    for s in range(len(batch)):
        centres = batch[s]
        mass = masses[s]
        ratio = 1.0 + reach * k / (extents[s, 1] - extents[s, 0])
        inertia = 0.0
        for sweep in range(sweeps + 1):
            gain = 0.0
            for at in range(extents[s, 0], extents[s, 1], DOUBLE_LANES):
                t = at // DOUBLE_LANES
                sets = screen(tiles, t, centres, 0, k, ratio, labels, at, found, squares)
                flags = sets[0] | sets[1] if sweep else (1 << DOUBLE_LANES) - 1
                while flags:
                    lane = np.uint32(trailing_zeros(flags))
                    flags &= flags - 1
                    i = np.uint32(at + lane)
                    if i >= extents[s, 1]:
                        break
                    w = weights[i]
                    to = np.uint32(found[0, lane])
                    if sweep == 0:
                        labels[i] = to
                        mass[to] += w
                        inertia += w * squares[0, lane]
                        for j in range(d):
                            deviations[s, to, j] += w * (rows[i, j] - centres[to, j])
                        continue
                    own = np.uint32(labels[i])
                    to = np.uint32(found[1, lane]) if to == own else to
                    stay = go = 0.0
                    for j in range(d):
                        near = rows[i, j] - centres[own, j]
                        far = rows[i, j] - centres[to, j]
                        stay += near * near
                        go += far * far
                    left = mass[own] - w
                    joined = mass[to] + w
                    saved = stay * mass[own] * joined
                    paid = go * mass[to] * left
                    if saved > paid * (1 + 1e-12) and left > 1e-9 * w and to != own:
                        gain += w * (saved - paid) / (left * joined)
                        labels[i] = to
                        mass[own] = left
                        mass[to] = joined
                        push = w / left
                        pull = w / joined
                        for j in range(d):
                            centres[own, j] -= push * (rows[i, j] - centres[own, j])
                            centres[to, j] += pull * (rows[i, j] - centres[to, j])
            if sweep == 0:
                for c in range(k):
                    share = 1.0 / mass[c] if mass[c] > 0.0 else 0.0
                    for j in range(d):
                        centres[c, j] += share * deviations[s, c, j]
                        gain += share * deviations[s, c, j] * deviations[s, c, j]
            inertia = inertia - gain if inertia > gain else 0.0
            outcomes[s, INERTIA] = inertia
            outcomes[s, GAIN] = gain
            outcomes[s, SWEEPS] += 1
            if sweep and gain <= tol * inertia:
                break


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def merge_centres(
    batch: Matrix, masses: Matrix, wanted: int, partner: Labels, cost: Vector
) -> None:
    """Reduce each solution to its first `wanted` centres, by Ward's (1963) cheapest merges.

    partner and cost are room for a value to each centre.
    """
    for s in range(len(batch)):
        kept = gone = -1
        for last in range(batch.shape[1] - 1, wanted - 1, -1):
            cheapest = 0
            for a in range(last + 1):
                # Merging never brings a cluster nearer to a third, so other partners stand.
                known = partner[a]
                is_stale = (a == kept) | (a == gone) | (known == kept) | (known == gone)
                if kept < 0 or is_stale or known > last:
                    cost[a] = np.inf
                    partner[a] = last if a < last else 0
                    for b in range(last + 1):
                        square = 0.0
                        for j in range(batch.shape[2]):
                            gap = batch[s, a, j] - batch[s, b, j]
                            square += gap * gap
                        square *= masses[s, a] * masses[s, b]
                        both = masses[s, a] + masses[s, b] + 1e-300
                        # An empty cluster would be everyone's partner, and its merge outdate all.
                        if square < cost[a] * both and a != b and masses[s, b] > 0:
                            cost[a] = square / both
                            partner[a] = b
                            if square == 0:
                                break
                if cost[a] < cost[cheapest]:
                    cheapest = a
            kept = cheapest if cheapest < partner[cheapest] else partner[cheapest]
            gone = cheapest + partner[cheapest] - kept
            masses[s, kept] += masses[s, gone]
            share = masses[s, gone] / (masses[s, kept] + 1e-300)
            masses[s, gone] = masses[s, last]
            for j in range(batch.shape[2]):
                batch[s, kept, j] += share * (batch[s, gone, j] - batch[s, kept, j])
                batch[s, gone, j] = batch[s, last, j]
