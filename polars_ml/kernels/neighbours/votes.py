"""Turn lists of neighbours into predictions.

Equal rows are one point. A point holds ballots: one for each class
among its rows, or one for each row in a regression. Rows tied at the k-th distance share the
votes that are left.
"""

from typing import NamedTuple

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.jit import kernel
from polars_ml.kernels.neighbours.grouping import buckets
from polars_ml.kernels.neighbours.search import TIE, Neighbours


class Ballots(NamedTuple):
    """The targets of the training rows."""

    sizes: Indices  # By point: its rows.
    sums: Vector  # By point, in a regression: the sum of its targets.
    starts: Indices  # By point, and one more: where its ballots start.
    values: Vector  # By ballot: the class or the target.
    counts: Indices  # By ballot: the rows that it stands for.
    others: Vector  # By ballot, in a regression: the sum of the point's other targets.
    of_row: Indices  # By row: its ballot.
    n_classes: int  # 0 in a regression.


def collect_ballots(points: Indices, n: int, targets: Vector, n_classes: int) -> Ballots:
    """The ballots of rows that lie at these of n points, with these targets or classes from 0."""
    none = np.empty(0)
    if n == len(points):
        values, ones = np.empty(n), np.ones(n, dtype=np.int64)
        values[points] = targets
        return Ballots(ones, values, np.arange(n + 1), values, ones, np.zeros(n), points, n_classes)
    sizes = np.bincount(points)
    if n_classes:
        keys = points * n_classes + targets.astype(np.int64)
        keys, of_row, counts = np.unique(keys, return_inverse=True, return_counts=True)
        starts = np.concatenate([[0], np.bincount(keys // n_classes, minlength=n).cumsum()])
        classes = (keys % n_classes).astype(np.float64)
        return Ballots(sizes, none, starts, classes, counts, none, of_row, n_classes)
    order, starts = buckets(points, n)
    of_row, values, others = np.empty_like(order), targets[order], np.empty(len(order))
    of_row[order] = np.arange(len(order))
    _sum_others(starts, values, others)
    sums = np.bincount(points, targets).astype(np.float64)
    return Ballots(sizes, sums, starts, values, np.ones_like(order), others, of_row, 0)


@kernel
def _sum_others(starts: Indices, values: Vector, others: Vector) -> None:
    # From both ends: taking a row's own target from the total would leave a trace of it.
    for point in range(len(starts) - 1):
        before = after = 0.0
        for i in range(starts[point], starts[point + 1]):
            others[i] = before
            before += values[i]
        for i in range(starts[point + 1] - 1, starts[point] - 1, -1):
            others[i] += after
            after += values[i]


def vote(
    ballots: Ballots, found: Neighbours, lists: Indices, left_out: Indices, ks: Indices
) -> Matrix:
    """The predictions (ks, m) from m of the lists, and for classes their shares of the vote.

    The result is (2, ks, m) for classes, else (1, ks, m). `left_out` (m) is the ballot of the
    row that may not vote, or -1.
    """
    out = np.empty((2 if ballots.n_classes else 1, len(ks), len(lists)))
    if ballots.n_classes:
        tally = np.zeros((ballots.n_classes, 3))
        _elect(ballots, found, lists, left_out, ks, tally, np.empty(len(tally), np.int64), out)
    else:
        _average(ballots, found, lists, left_out, ks, out)
    return out


@kernel(_nrt=False, forceinline=True)
def _holds(ballots: Ballots, point: int, ballot: int) -> bool:
    holds: bool = (ballots.starts[point] <= ballot) & (ballot < ballots.starts[point + 1])
    return holds


@kernel(_nrt=False, forceinline=True)
def _boundary(
    ballots: Ballots, found: Neighbours, q: int, left_out: int, k: int
) -> tuple[int, int, int, int]:
    """Where the points tied at the k-th distance start and end, their rows, and their votes."""
    distances, points = found.distances[q], found.points[q]
    end = reached = 0
    while reached < k:
        reached += ballots.sizes[points[end]] - _holds(ballots, points[end], left_out)
        end += 1
    kth, start, inside = distances[end - 1], end, reached
    while start and distances[start - 1] * (1 + TIE) >= kth:
        start -= 1
        inside -= ballots.sizes[points[start]] - _holds(ballots, points[start], left_out)
    while end < found.lengths[q] and distances[end] <= kth * (1 + TIE):
        reached += ballots.sizes[points[end]] - _holds(ballots, points[end], left_out)
        end += 1
    return start, end, reached - inside, k - inside


@kernel(_nrt=False)
def _average(
    ballots: Ballots, found: Neighbours, lists: Indices, left_out: Indices, ks: Indices, out: Matrix
) -> None:
    for i in range(len(lists)):
        for j in range(len(ks)):
            start, end, tied, votes = _boundary(ballots, found, lists[i], left_out[i], ks[j])
            inner = outer = 0.0
            for place in range(end):
                point = found.points[lists[i], place]
                own = _holds(ballots, point, left_out[i])
                value = ballots.others[left_out[i]] if own else ballots.sums[point]
                inner += value if place < start else 0.0
                outer += 0.0 if place < start else value
            out[0, j, i] = (inner + outer * votes / tied) / ks[j]


@kernel(_nrt=False)
def _elect(
    ballots: Ballots,
    found: Neighbours,
    lists: Indices,
    left_out: Indices,
    ks: Indices,
    tally: Matrix,
    standing: Indices,
    out: Matrix,
) -> None:
    """tally (classes, 3) is zeroed room for votes, nearest distance and summed distance."""
    for i in range(len(lists)):
        for j in range(len(ks)):
            start, end, tied, votes = _boundary(ballots, found, lists[i], left_out[i], ks[j])
            n_standing = 0
            for place in range(end):
                point, distance = found.points[lists[i], place], found.distances[lists[i], place]
                # In units of 1 / tied, votes are whole numbers and compare exactly.
                weight = tied if place < start else votes
                for ballot in range(ballots.starts[point], ballots.starts[point + 1]):
                    cast = weight * (ballots.counts[ballot] - (ballot == left_out[i]))
                    c = int(ballots.values[ballot])
                    if cast and not tally[c, 0]:
                        standing[n_standing], tally[c, 1], tally[c, 2] = c, distance, 0.0
                        n_standing += 1
                    tally[c, 0] += cast
                    tally[c, 2] += cast * np.sqrt(distance)
            winner = standing[0]
            for place in range(1, n_standing):
                if _beats(tally, standing[place], winner):
                    winner = standing[place]
            out[0, j, i], out[1, j, i] = winner, tally[winner, 0] / (tied * ks[j])
            for place in range(n_standing):
                tally[standing[place], 0] = 0.0


@kernel(_nrt=False, forceinline=True)
def _beats(tally: Matrix, a: int, b: int) -> bool:
    """More votes win, then the nearest voter, then the nearer voters, then the lower class."""
    if tally[a, 0] != tally[b, 0]:
        return bool(tally[a, 0] > tally[b, 0])
    for measure in range(1, 3):
        if abs(tally[a, measure] - tally[b, measure]) > TIE * tally[a, measure]:
            return bool(tally[a, measure] < tally[b, measure])
    return a < b
