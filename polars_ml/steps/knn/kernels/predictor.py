"""Predict from training rows: for new rows, or for each of them from the others."""

from collections.abc import Iterator

import numpy as np

from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Indices, Labels, Mask, Matrix, Places, Vector
from polars_ml.numerics.strided import Strided
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.knn.kernels.ballots import collect_ballots
from polars_ml.steps.knn.kernels.search import points_scanned, search
from polars_ml.steps.knn.kernels.splits import by_leaf
from polars_ml.steps.knn.kernels.tree import build_tree
from polars_ml.steps.knn.kernels.votes import vote

MAX_WORK = 1e15  # Pairs of rows that the tree cannot prune, times the features.
_TASK_WORK = 2e10
_TASK_VOTES = 1 << 17
_PROBES = 24
_MOST_KEPT = 1 << 24  # Predictions held for every k, until the best one is known.


class Predictor:
    """The kept ones of n rows, with targets (n) that are classes from 0 unless `n_classes` is 0.

    Results are (2, rows) for classes, the winner and its share of the vote, else (1, rows).
    They are NaN for rows that are not kept.
    """

    def __init__(
        self,
        rows: Strided,
        kept: Mask | None,
        factor: Vector,
        targets: Vector | Labels,
        n_classes: int,
        k: int,
    ) -> None:
        self._rows, self._targets = rows, targets
        self._tree, twins = build_tree(rows, kept, factor, k)
        self._n_points = int(self._tree.sizes.sum())
        n_repeats = len(self._tree.rows) - self._n_points
        self._ballots = collect_ballots(twins, n_repeats, targets, n_classes)
        self._width = 2 if n_classes else 1

    def predict(self, queries: Strided, kept: Mask | None, k: int) -> Matrix:
        """The results for new rows."""
        order, starts = by_leaf(self._tree.splits, queries, kept)
        out, ks = np.full((self._width, queries.n), np.nan), np.array([k])

        def run(part: slice) -> None:
            rows, leaves = _with_leaves(order, starts, part)
            wanted = min(k, self._n_points)
            for which, found in search(self._tree, queries.layout, rows, leaves, wanted):
                lists, nobody = np.arange(len(which)), np.full(len(which), -1)
                out[:, rows[which]] = vote(self._ballots, found, lists, nobody, ks)[:, 0]

        tracked_share_out(run, self._parts(queries, order, starts, k, len(order)), "KNN")
        return out

    def leave_one_out(self, ks: list[int], predict: bool) -> tuple[Vector, Matrix]:
        """The loss for each k, as errors or squared error, and on request the best k's results."""
        tree, n = self._tree, self._rows.n
        keep = predict and (len(ks) == 1 or len(ks) * n <= _MOST_KEPT)
        kept = np.full((self._width, len(ks), n if keep else 0), np.nan)

        def run(part: slice) -> Vector:
            loss = np.zeros(len(ks))
            for rows, out in self._votes_without(*_with_leaves(tree.rows, tree.starts, part), ks):
                misses = out[0] - self._targets[rows]
                loss += (misses != 0 if self._ballots.n_classes else misses**2).sum(axis=1)
                if keep:
                    kept[:, :, rows] = out
            return loss

        parts = self._parts(self._rows, tree.rows, tree.starts, ks[-1] + 1, self._n_points)
        losses: Vector = np.sum(tracked_share_out(run, parts, "KNN"), axis=0)
        best = int(losses.argmin())
        if predict and not keep:
            return losses, self.leave_one_out([ks[best]], predict)[1]
        return losses, np.ascontiguousarray(kept[:, best])

    def _votes_without(
        self, rows: Indices, leaves: Indices, ks: list[int]
    ) -> Iterator[tuple[Indices, Matrix]]:
        """Yield some of these training rows at a time, with the votes of all but themselves."""
        tree, ballots, points = self._tree, self._ballots, rows
        searches = np.arange(len(rows))
        if len(ballots.groups):  # Equal rows share one search.
            groups = ballots.groups[rows]
            points = np.where(groups > 0, ballots.firsts[groups], rows)
            _, firsts, searches = np.unique(leaves << 32 | points, True, True)
            points, leaves = points[firsts], leaves[firsts]
        k = min(ks[-1] + 1, self._n_points)
        for which, found in search(tree, tree.layout, points, leaves, k):
            lists = np.full(len(points), -1)
            lists[which] = np.arange(len(which))
            lists = lists[searches]
            own = rows[lists >= 0]
            yield own, vote(ballots, found, lists[lists >= 0], own, np.array(ks))

    def _parts(
        self, queries: Strided, order: Places, starts: Indices, k: int, m: int
    ) -> list[slice]:
        """Cut the queries into tasks of under a second, or refuse m searches that would not end."""
        pairs, d = self._n_points, len(queries.layout)
        if m * pairs * d > MAX_WORK / 100:
            probes = _with_leaves(order, starts, slice(0, None, -(-len(order) // _PROBES)))
            scanned = points_scanned(self._tree, queries.layout, *probes, min(k, pairs))
            pairs = 1 + scanned // len(probes[0])
        if m * pairs * d > MAX_WORK:
            raise LimitError(
                f"an exact search would compare each of {m:,} rows with about {pairs:,} others "
                f"on {d:,} features, and the limit on that product is {MAX_WORK:.0e}",
                "train on a sample of the rows, or reduce the features first with `pca`.",
            )
        most = 4096 * min(len(order) // max(m, 1), 8)  # Equal rows cost only their votes.
        size = int(max(min(_TASK_WORK / (pairs * d), _TASK_VOTES / k, most), 32))
        if m * pairs * d > 1e7:
            size = min(size, max(256, -(-len(order) // 8)))  # Enough to keep the threads level.
        return [slice(start, start + size) for start in range(0, len(order), size)]


def _with_leaves(order: Places, starts: Indices, part: slice) -> tuple[Indices, Indices]:
    """Some of the rows that `by_leaf` has ordered, and the leaf of each."""
    places = np.arange(*part.indices(len(order)))
    return order[part].astype(np.int64), starts[1:].searchsorted(places, side="right")
