"""Turn lists of neighbours into predictions.

Rows tied at the k-th distance share the votes that are left.
"""

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Places
from polars_ml.numerics.jit import kernel
from polars_ml.steps.knn.kernels.ballots import Ballots, group_of
from polars_ml.steps.knn.kernels.inline import inlined
from polars_ml.steps.knn.kernels.lists import TIE, Neighbours

# A class's rows before and in the current group, its first place, and its summed distance.
_INSIDE, _TIED, _FIRST, _DISTANCE = range(4)


def vote(
    ballots: Ballots, found: Neighbours, lists: Indices, left_out: Indices, ks: Indices
) -> Matrix:
    """The predictions (ks, m) from m of the lists, and for classes their shares of the vote.

    The result is (2, ks, m) for classes, else (1, ks, m). `left_out` (m) is the row that may
    not vote, or -1.
    """
    out = np.empty((2 if ballots.n_classes else 1, len(ks), len(lists)))
    if ballots.n_classes:
        tally = np.zeros((ballots.n_classes, 4))
        _elect(ballots, found, lists, left_out, ks, tally, np.empty(len(tally), np.int64), out)
    else:
        _average(ballots, found, lists, left_out, ks, out)
    return out


@inlined
def _point_of(ballots: Ballots, row: int) -> int:
    """The row that stands for this one in the lists; -1 for -1."""
    group = group_of(ballots, row) if row >= 0 else 0
    point: int = ballots.firsts[group] if group else row
    return point


@inlined
def _tied(ballots: Ballots, found: Neighbours, start: int, stop: int, own: int) -> tuple[int, int]:
    """Where the points that tie with this place in a list end, and how many rows they hold."""
    end, rows, limit = start, 0, found.distances[start] * (1 + TIE)
    while end < stop and found.distances[end] <= limit:
        point = found.rows[end]
        end, rows = end + 1, rows + ballots.sizes[group_of(ballots, point)] - (point == own)
    return end, rows


@kernel(_nrt=False)
def _average(
    ballots: Ballots, found: Neighbours, lists: Indices, left_out: Indices, ks: Indices, out: Matrix
) -> None:
    for i in range(len(lists)):
        start, own = found.starts[lists[i]], _point_of(ballots, left_out[i])
        j = inside = 0
        inner = 0.0
        while j < len(ks):
            end, tied = _tied(ballots, found, start, found.ends[lists[i]], own)
            outer = 0.0
            for place in range(start, end):
                point = found.rows[place]
                group = group_of(ballots, point)
                if group:
                    outer += ballots.others[left_out[i]] if point == own else ballots.sums[group]
                elif point != own:
                    outer += ballots.values[point]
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
    is_plain = len(ks) == 1 and len(ballots.groups) == 0
    for i in range(len(lists)):
        first = start = found.starts[lists[i]]
        if is_plain and left_out[i] < 0 and found.ends[lists[i]] - first == ks[0]:
            out[0, 0, i], out[1, 0, i] = _plurality(ballots, found.rows[first:][: ks[0]], tally)
            if out[0, 0, i] >= 0:
                continue
        own, j, inside, n_standing = _point_of(ballots, left_out[i]), 0, 0, 0
        while j < len(ks):
            end, tied = _tied(ballots, found, start, found.ends[lists[i]], own)
            distance = np.sqrt(found.distances[start])
            for place in range(start, end):
                point = found.rows[place]
                group = group_of(ballots, point)
                for ballot in range(ballots.starts[group], ballots.starts[group + 1]):
                    c = ballots.classes[ballot] if group else ballots.codes[point]
                    rows = ballots.counts[ballot]
                    rows -= point == own and c == ballots.codes[left_out[i]]
                    if rows and not tally[c, _INSIDE] + tally[c, _TIED]:
                        standing[n_standing], n_standing = c, n_standing + 1
                        tally[c, _FIRST], tally[c, _DISTANCE] = start - first, 0.0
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


@inlined
def _plurality(ballots: Ballots, rows: Places, tally: Matrix) -> tuple[int, float]:
    """The class with the most of these rows, or -1 if two have as many, and its share."""
    winner, most, second = -1, 0.0, 0.0
    for i in range(len(rows)):
        c = np.uint32(ballots.codes[rows[i]])
        tally[c, _INSIDE] = votes = tally[c, _INSIDE] + 1.0
        second = votes if votes == most else second
        winner, most = int(c) if votes > most else winner, max(most, votes)
    for i in range(len(rows)):
        tally[np.uint32(ballots.codes[rows[i]]), _INSIDE] = 0.0
    return winner if most > second else -1, most / len(rows)


@inlined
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
