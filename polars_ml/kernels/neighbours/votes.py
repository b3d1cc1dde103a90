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

# A class's rows before and in the current group, its first place, and its summed distance.
_INSIDE, _TIED, _FIRST, _DISTANCE = range(4)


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
        tally = np.zeros((ballots.n_classes, 4))
        _elect(ballots, found, lists, left_out, ks, tally, np.empty(len(tally), np.int64), out)
    else:
        _average(ballots, found, lists, left_out, ks, out)
    return out


@kernel(_nrt=False, forceinline=True)
def _holds(ballots: Ballots, point: int, ballot: int) -> bool:
    holds: bool = (ballots.starts[point] <= ballot) & (ballot < ballots.starts[point + 1])
    return holds


@kernel(_nrt=False, forceinline=True)
def _tied(
    ballots: Ballots, found: Neighbours, q: int, left_out: int, start: int
) -> tuple[int, int]:
    """Where the points that tie with this place in a list end, and how many rows they hold."""
    end, rows, limit = start, 0, found.distances[q, start] * (1 + TIE)
    while end < found.lengths[q] and found.distances[q, end] <= limit:
        point = found.points[q, end]
        end, rows = end + 1, rows + ballots.sizes[point] - _holds(ballots, point, left_out)
    return end, rows


@kernel(_nrt=False)
def _average(
    ballots: Ballots, found: Neighbours, lists: Indices, left_out: Indices, ks: Indices, out: Matrix
) -> None:
    for i in range(len(lists)):
        j = start = inside = 0
        inner = 0.0
        while j < len(ks):
            end, tied = _tied(ballots, found, lists[i], left_out[i], start)
            outer = 0.0
            for place in range(start, end):
                point = found.points[lists[i], place]
                own = _holds(ballots, point, left_out[i])
                outer += ballots.others[left_out[i]] if own else ballots.sums[point]
            while j < len(ks) and ks[j] <= inside + tied:
                out[0, j, i] = (inner + outer * (ks[j] - inside) / tied) / ks[j]
                j += 1
            start, inside, inner = end, inside + tied, inner + outer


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
    """Count one group of tied points at a time. tally (classes, 4) is zeroed room to do so."""
    for i in range(len(lists)):
        j = start = inside = n_standing = 0
        while j < len(ks):
            end, tied = _tied(ballots, found, lists[i], left_out[i], start)
            distance = np.sqrt(found.distances[lists[i], start])
            for place in range(start, end):
                point = found.points[lists[i], place]
                for ballot in range(ballots.starts[point], ballots.starts[point + 1]):
                    rows = ballots.counts[ballot] - (ballot == left_out[i])
                    c = int(ballots.values[ballot])
                    if rows and not tally[c, _INSIDE] + tally[c, _TIED]:
                        standing[n_standing], n_standing = c, n_standing + 1
                        tally[c, _FIRST], tally[c, _DISTANCE] = start, 0.0
                    tally[c, _TIED] += rows
            while j < len(ks) and ks[j] <= inside + tied:
                winner, votes = _winner(
                    tally, standing[:n_standing], tied, ks[j] - inside, distance
                )
                out[0, j, i], out[1, j, i] = winner, votes / (tied * ks[j])
                j += 1
            for place in range(n_standing):
                c = standing[place]
                tally[c, _DISTANCE] += tally[c, _TIED] * distance
                tally[c, _INSIDE] = tally[c, _INSIDE] + tally[c, _TIED] if j < len(ks) else 0.0
                tally[c, _TIED] = 0.0
            start, inside = end, inside + tied


@kernel(_nrt=False, forceinline=True)
def _winner(
    tally: Matrix, standing: Indices, tied: int, left: int, distance: float
) -> tuple[int, float]:
    """More votes win, then the nearest voter, then the nearer voters, then the lower class.

    Votes are in units of 1 / tied, which makes them whole numbers that compare exactly.
    """
    winner, most, least = standing[0], 0.0, 0.0
    for place in range(len(standing)):
        c = standing[place]
        votes = tally[c, _INSIDE] * tied + tally[c, _TIED] * left
        summed = tally[c, _DISTANCE] * tied + tally[c, _TIED] * left * distance
        wins = votes > most
        # Classes stand in the order of their nearest voters, so a later one is never nearer.
        if votes == most and tally[c, _FIRST] == tally[winner, _FIRST]:
            wins = summed < least if abs(summed - least) > TIE * least else c < winner
        if wins:
            winner, most, least = c, votes, summed
    return winner, most
