"""Turn lists of neighbours into predictions.

Rows tied at the k-th distance share the votes that are left. `groups` is that of the index. In
leave-one-out, `own` is each query's point, and `held_out` is how many of its rows may not vote.
"""

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Places, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.steps.knn.kernels.search import TIE, SortedLists

# A class's rows before and in the current tie, its first place, and its summed distance.
_INSIDE, _TIED, _FIRST, _DISTANCE = range(4)


@kernel(_nrt=False)
def average(
    found: SortedLists,
    groups: Places,
    values: Vector,
    sizes: Indices,
    sums: Vector,
    own: Indices,
    held_out: Indices,
    own_sums: Vector,
    ks: Indices,
    out: Matrix,
) -> None:
    """Write the mean target for each k to out (ks, m). `sizes` and `sums` are by group.

    `own_sums` (m) is the sum over the rows of the query's own point that may vote.
    """
    for i in range(len(own)):
        j = end = inside = 0
        inner = 0.0
        while j < len(ks):
            limit = found.distances[i, end] * (1 + TIE)
            tied = 0
            outer = 0.0
            while end < found.counts[i] and found.distances[i, end] <= limit:
                point = found.points[i, end]
                group = groups[point]
                if point == own[i]:
                    tied += sizes[group] - held_out[i]
                    outer += own_sums[i]
                else:
                    tied += sizes[group]
                    outer += sums[group] if group else values[point]
                end += 1
            while j < len(ks) and (ks[j] <= inside + tied or end == found.counts[i]):
                k = ks[j] if ks[j] < inside + tied else inside + tied
                out[j, i] = (inner + outer * (k - inside) / tied) / k
                j += 1
            inside += tied
            inner += outer


@kernel(_nrt=False)
def vote(
    found: SortedLists,
    groups: Places,
    codes: Labels,
    starts: Indices,
    classes: Labels,
    counts: Indices,
    own: Indices,
    held_out: Indices,
    truth: Labels,
    ks: Indices,
    totals: Matrix,
    standing: Indices,
    out: Matrix,
) -> None:
    """Write the winner, its share of the vote and the Brier score to out (3, ks, m).

    A group's `classes`, and their `counts` of rows, lie from its entry in `starts` on. `truth`
    (m) is each query's class. totals (classes, 4), zeroed, and standing (classes) are scratch.
    More votes win, then the nearest voter, then the nearer voters, then the lower class.
    """
    for i in range(len(own)):
        j = end = inside = n_standing = 0
        while j < len(ks):
            start = end
            nearest = found.distances[i, start]
            distance = np.sqrt(nearest)
            tied = 0
            while end < found.counts[i] and found.distances[i, end] <= nearest * (1 + TIE):
                point = found.points[i, end]
                group = groups[point]
                for entry in range(starts[group], starts[group + 1]):
                    c = classes[entry] if group else codes[point]
                    rows = counts[entry] - held_out[i] * ((point == own[i]) & (c == truth[i]))
                    if rows > 0 and totals[c, _INSIDE] + totals[c, _TIED] == 0:
                        standing[n_standing] = c
                        n_standing += 1
                        totals[c, _FIRST] = start
                        totals[c, _DISTANCE] = 0.0
                    totals[c, _TIED] += rows
                    tied += rows
                end += 1
            while j < len(ks) and (ks[j] <= inside + tied or end == found.counts[i]):
                # In units of 1 / tied, votes are whole numbers, which compare exactly.
                left = ks[j] - inside if ks[j] < inside + tied else tied
                total = tied * (inside + left)
                winner = standing[0]
                most = least = 0.0
                brier = 1.0
                for place in range(n_standing):
                    c = standing[place]
                    votes = totals[c, _INSIDE] * tied + totals[c, _TIED] * left
                    summed = totals[c, _DISTANCE] * tied + totals[c, _TIED] * left * distance
                    brier += votes / total * (votes / total - 2 * (c == truth[i]))
                    wins = votes > most
                    # Classes stand in the order of their nearest voters.
                    if votes == most and totals[c, _FIRST] == totals[winner, _FIRST]:
                        wins = summed < least if abs(summed - least) > TIE * least else c < winner
                    if wins:
                        winner = c
                        most = votes
                        least = summed
                out[0, j, i] = winner
                out[1, j, i] = most / total
                out[2, j, i] = brier
                j += 1
            for place in range(n_standing):
                c = standing[place]
                totals[c, _DISTANCE] += totals[c, _TIED] * distance
                totals[c, _INSIDE] = totals[c, _INSIDE] + totals[c, _TIED] if j < len(ks) else 0.0
                totals[c, _TIED] = 0.0
            inside += tied
