"""Predict from training rows: for new rows, or for each of them from the others."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Labels, Mask, Matrix, Places, Vector
from polars_ml.numerics.repeats import originals
from polars_ml.numerics.strided import Strided
from polars_ml.steps.knn.kernels import votes
from polars_ml.steps.knn.kernels.search import Index, SortedLists


class Predictor(ABC):
    """An index with a target for each of its rows. Results are (WIDTH, rows)."""

    WIDTH: int

    def __init__(self, index: Index, targets: NDArray[Any]) -> None:
        self._index = index
        self._targets = targets.view()
        self._targets.flags.writeable = False  # As in a loaded model, so kernels compile once.

    @abstractmethod
    def _predictions(self, found: SortedLists, ks: Indices, held_out: Indices | None) -> Matrix:
        """The results (WIDTH or more, ks, m). With `held_out`, the queries are training rows."""

    @abstractmethod
    def _losses(self, predictions: Matrix, rows: Places) -> Matrix:
        """Each kind of loss, summed for each k. The first kind chooses k."""

    def predict(
        self, queries: Strided, kept: Mask | None, k: int, held_out: Indices | None = None
    ) -> Matrix:
        """The results for the kept queries, and NaN for the others."""
        out = np.full((self.WIDTH, queries.n), np.nan)

        def record(found: SortedLists) -> None:
            predictions = self._predictions(found, np.array([k]), held_out)
            out[:, found.queries] = predictions[: self.WIDTH, 0]

        self._index.search(queries, kept, k + (held_out is not None), record)
        return out

    def leave_one_out(self, k: int) -> Matrix:
        """The results for each training row, from the others."""
        return self.predict(self._index.rows, None, k, self._copies())

    def losses(self, ks: list[int]) -> Matrix:
        """The mean leave-one-out losses (kinds, ks), from one search."""
        rows = self._index.rows
        copies = self._copies()

        def score(found: SortedLists) -> Matrix:
            predictions = self._predictions(found, np.array(ks), copies)
            return self._losses(predictions, found.queries)

        sums = self._index.search(rows, None, ks[-1] + 1, score)
        losses: Matrix = np.sum(sums, axis=0) / rows.n
        return losses

    def _copies(self) -> Indices:
        """How many rows are left out with each. A copy would simply recall its target."""
        index = self._index
        if len(index.sizes) == 1:
            return np.broadcast_to(1, index.rows.n)
        points = index.points_of(np.arange(index.rows.n, dtype=np.uint32)).astype(np.uint32)
        copied = originals(index.rows.blocks, self._targets, points)
        return np.bincount(copied)[copied]

    def _own_points(self, found: SortedLists, held_out: Indices | None) -> tuple[Indices, Indices]:
        """Each query's own point, -1 for a new row, and how many of its rows are held out."""
        if held_out is None:
            return np.full(len(found.queries), -1), np.zeros(len(found.queries), np.int64)
        return self._index.points_of(found.queries), held_out[found.queries]


class Classifier(Predictor):
    """Gives the winning class and its share of the vote. Losses: Brier (1950), error rate."""

    WIDTH = 2

    def __init__(self, index: Index, codes: Labels, n_classes: int) -> None:
        super().__init__(index, codes)
        self._n_classes = n_classes
        # Each group's classes with their rows. Group 0 has one entry, of one row.
        members = np.flatnonzero(index.groups)
        pairs = np.append(0, index.groups[members] * np.int64(n_classes) + codes[members])
        pairs, self._counts = np.unique(pairs, return_counts=True)
        self._classes = (pairs % n_classes).astype(np.int32)
        self._starts = pairs.searchsorted(np.arange(len(index.sizes) + 1) * n_classes)

    def _predictions(self, found: SortedLists, ks: Indices, held_out: Indices | None) -> Matrix:
        m = len(found.queries)
        truth = np.full(m, -1, np.int32) if held_out is None else self._targets[found.queries]
        out = np.empty((3, len(ks), m))
        votes.vote(
            found,
            self._index.groups,
            self._targets,
            self._starts,
            self._classes,
            self._counts,
            *self._own_points(found, held_out),
            truth.astype(np.int32),
            ks,
            np.zeros((self._n_classes, 4)),
            np.empty(self._n_classes, np.int64),
            out,
        )
        return out

    def _losses(self, predictions: Matrix, rows: Places) -> Matrix:
        winners, _, brier = predictions
        return np.array([brier.sum(axis=1), (winners != self._targets[rows]).sum(axis=1)])


class Regressor(Predictor):
    """Gives the neighbours' mean. Its loss is the squared error."""

    WIDTH = 1

    def __init__(self, index: Index, values: Vector) -> None:
        super().__init__(index, values)
        self._members = np.flatnonzero(index.groups)
        groups = index.groups[self._members]
        values = values[self._members]
        self._sums = np.bincount(groups, values).astype(np.float64)
        # By member, the sum over the other rows of its group. Subtracting a target that dwarfs the
        # others would leave a trace of it, so there the others are added up anew.
        dwarfs = np.abs(values) > 0.75 * np.bincount(groups, np.abs(values))[groups]
        rest = np.bincount(groups, values * ~dwarfs)[groups]
        self._others = np.where(dwarfs, rest, self._sums[groups] - values)

    def _predictions(self, found: SortedLists, ks: Indices, held_out: Indices | None) -> Matrix:
        index = self._index
        own, held_out = self._own_points(found, held_out)
        own_sums = np.zeros(len(own))
        shares = np.flatnonzero(held_out == 1)
        shares = shares[index.groups[found.queries[shares]] > 0]
        own_sums[shares] = self._others[self._members.searchsorted(found.queries[shares])]
        out = np.empty((1, len(ks), len(own)))
        targets = (index.groups, self._targets, index.sizes, self._sums)
        votes.average(found, *targets, own, held_out, own_sums, ks, out[0])
        return out

    def _losses(self, predictions: Matrix, rows: Places) -> Matrix:
        squares: Matrix = ((predictions - self._targets[rows]) ** 2).sum(axis=2)
        return squares
