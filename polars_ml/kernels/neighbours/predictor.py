"""Predict from training rows: for new rows, or for each of them from the others."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from polars_ml.errors import LimitError
from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.neighbours.grouping import buckets, first_twins
from polars_ml.kernels.neighbours.search import points_scanned, search
from polars_ml.kernels.neighbours.tree import build_tree, leaves_of
from polars_ml.kernels.neighbours.votes import collect_ballots, vote
from polars_ml.progress import track
from polars_ml.threads import parallel_map

MAX_WORK = 1e15  # Pairs of rows that the tree cannot prune, times the features.
_TASK_WORK = 2e10
_TASK_VOTES = 1 << 21
_PROBES = 24
_MOST_KEPT = 1 << 24  # Predictions held for every k, until the best one is known.

_Votes: TypeAlias = tuple[Indices, Matrix]  # Which queries or ballots, and the result of `vote`.


class Predictor:
    """Rows (n, d) with targets (n), which are classes from 0 unless `n_classes` is 0.

    Results are (2, rows) for classes, the winner and its share of the vote, else (1, rows).
    """

    def __init__(
        self, rows: Matrix, factor: Vector, targets: Vector, n_classes: int, k: int
    ) -> None:
        rows = _read_only(rows)
        twins = first_twins(rows)
        self._tree = tree = build_tree(
            rows, np.flatnonzero(twins == np.arange(len(rows))), factor, k
        )
        places = np.empty_like(twins)
        places[tree.points] = np.arange(len(tree.points))
        self._ballots = collect_ballots(places[twins], len(tree.points), targets, n_classes)
        self._width = 2 if n_classes else 1

    def predict(self, queries: Matrix, k: int) -> Matrix:
        """The results for new rows (m, d)."""
        tree, queries, ks = self._tree, _read_only(queries), np.array([k])
        leaves = leaves_of(tree.splits, queries, np.arange(len(queries)))
        order = self._in_tree_order(leaves)
        out = np.empty((self._width, len(queries)))

        def run(part: slice) -> None:
            rows = order[part]
            for which, found in search(tree, queries[rows], leaves[rows], k):
                lists, nobody = np.arange(len(which)), np.full(len(which), -1)
                out[:, rows[which]] = vote(self._ballots, found, lists, nobody, ks)[:, 0]

        parts = self._parts(queries, order, k)
        list(track(parallel_map(run, parts), "KNN", len(parts)))
        return out

    def _in_tree_order(self, leaves: Indices) -> Indices:
        nodes = len(self._tree.scale)
        return buckets(leaves, nodes)[0] if len(leaves) > nodes else np.argsort(leaves)

    def leave_one_out(self, ks: list[int], predict: bool) -> tuple[Vector, Matrix]:
        """The loss for each k, as errors or squared error, and on request the best k's results."""
        ballots, losses = self._ballots, np.zeros(len(ks))
        keep = predict and (len(ks) == 1 or len(ks) * len(ballots.values) <= _MOST_KEPT)
        kept = np.empty((self._width, len(ks), len(ballots.values) if keep else 0))
        tree = self._tree
        leaves = np.repeat(np.arange(len(tree.scale)), np.diff(tree.starts))

        def run(part: slice) -> Vector:
            loss = np.zeros(len(ks))
            for own, out in self._votes_without(part, leaves[part], np.array(ks)):
                misses = out[0] - ballots.values[own]
                loss += (misses != 0 if ballots.n_classes else misses**2) @ ballots.counts[own]
                if keep:
                    kept[:, :, own] = out
            return loss

        parts = self._parts(tree.rows, tree.points, ks[-1] + 1)
        losses = sum(track(parallel_map(run, parts), "KNN", len(parts)), losses)
        best = int(losses.argmin())
        if predict and not keep:
            return losses, self.leave_one_out([ks[best]], predict)[1]
        return losses, kept[:, best].take(ballots.of_row, axis=1) if keep else np.empty((0, 0))

    def _votes_without(self, part: slice, leaves: Indices, ks: Indices) -> Iterator[_Votes]:
        """The vote for each ballot of these points, with one row of that ballot left out."""
        tree, starts, step = self._tree, self._ballots.starts, max(1, _TASK_VOTES // len(ks))
        for which, found in search(tree, tree.rows[tree.points[part]], leaves, int(ks[-1]) + 1):
            first = starts[part.start + which]
            counts = starts[part.start + which + 1] - first
            lists = np.repeat(np.arange(len(which)), counts)
            own = np.arange(len(lists)) + (first + counts - counts.cumsum())[lists]
            for at in range(0, len(own), step):
                some = slice(at, at + step)
                yield own[some], vote(self._ballots, found, lists[some], own[some], ks)

    def _parts(self, rows: Matrix, queries: Indices, k: int) -> list[slice]:
        """Cut the queries into tasks of under a second, or refuse a search that would not end."""
        tree, m = self._tree, len(queries)
        pairs, d = len(tree.points), len(tree.factor)
        if m * pairs * d > MAX_WORK / 100:
            probes = queries[np.linspace(0, m - 1, _PROBES).astype(np.int64)]
            leaves = leaves_of(tree.splits, rows, probes)
            pairs = 1 + points_scanned(tree, rows[probes], leaves, k) // _PROBES
        if m * pairs * d > MAX_WORK:
            raise LimitError(
                f"an exact search would compare each of {m:,} rows with about {pairs:,} others "
                f"on {d:,} features, and the limit on that product is {MAX_WORK:.0e}",
                "train on a sample of the rows, or reduce the features first with `pca`.",
            )
        size = int(np.clip(min(_TASK_WORK / (pairs * d), _TASK_VOTES / 16 / k), 32, 4096))
        if m * pairs * d > 1e7:
            size = min(size, max(256, -(-m // 8)))  # Enough tasks to keep the threads level.
        return [slice(start, start + size) for start in range(0, m, size)]


def _read_only(rows: Matrix) -> Matrix:
    """A read-only view, so that kernels compile for one type of array."""
    view = np.ascontiguousarray(rows).view()
    view.flags.writeable = False
    return view
