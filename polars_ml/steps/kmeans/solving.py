"""Fit k-means to a dataset, and number the clusters."""

from dataclasses import dataclass, replace

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.errors import warn
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.fit import Starter, finish
from polars_ml.steps.kmeans.kernels.lloyd import LloydRun, lloyd
from polars_ml.steps.kmeans.kernels.order import by_size, partners_of
from polars_ml.steps.kmeans.kernels.rows import FitRows, HeldRows
from polars_ml.steps.kmeans.reading import DistanceUnits, profile_held
from polars_ml.steps.kmeans.streaming import StreamedRows, checked, holds_all, rows_in_memory

_UNNOTICED = 1e-6  # Stopping short of a default `tol` of 0 by less than this draws no warning.


@dataclass
class Solution:
    """Centres in the order of their numbers, and the sums of all rows about them."""

    data: Dataset
    units: DistanceUnits
    rows: FitRows
    run: LloydRun
    starter: Starter | None  # If there was a search.
    converged: bool

    def __post_init__(self) -> None:
        self.centres = self.run.centres
        self.sums = self.run.sums
        self.numbers: Indices = np.arange(len(self.centres))
        self._order = self.numbers  # Each cluster's place in the run.

    @property
    def inertia(self) -> float:
        """The weighted sum of the rows' squared distances from their centres."""
        return self.sums.inertia

    def number_by_size(self) -> None:
        """Number the clusters from the heaviest down."""
        # A tied row goes to the lowest number, so a new order can change the sizes in turn.
        while self._reorder(by_size(self.sums.weights, self.centres)):
            pass

    def renumber(self, numbers: Indices) -> None:
        """Give the clusters these distinct numbers, which may have gaps."""
        self.numbers = np.sort(numbers)
        self._reorder(numbers.argsort())

    def complete_sums(self) -> None:
        """Measure the distances and the model's inputs, unless the last pass did."""
        lacks_profile = self.data.upstream is not None and self.sums.profile is None
        if lacks_profile and isinstance(self.rows, HeldRows) and self.rows.n == self.data.n_seen:
            self._assign_afresh()
            profile = profile_held(self.data, self.rows, self.centres)
            self.sums = replace(self.sums, profile=profile)
        elif lacks_profile:
            self.sums = StreamedRows(self.data, self.units.factor).assign(self.centres)
        elif not self.sums.has_distances:
            self._assign_afresh()

    def profile(self) -> tuple[Matrix, Vector, Vector]:
        """The model's inputs: each cluster's means, and the overall means and deviations."""
        by_cluster = self.sums.profile
        if by_cluster is None:
            spread = self.units.moments.complete
            return self.centres + self.sums.shifts(), spread.mean, spread.std()
        overall = by_cluster.pooled()
        return by_cluster.mean, overall.mean, overall.std()

    def history(self) -> tuple[Matrix, Vector]:
        """The centres (t, k, d) and inertia (t) from the start to the result, each step a gain."""
        factor = self.units.factor
        path = [centres[self._order] for centres in self.run.path[:-1]]
        if self.starter is not None:
            plain = self.starter.plain_path(len(self.centres))
            partners = partners_of(self.centres, plain[-1], factor)
            path = [centres[partners] for centres in plain] + path
        steps = []
        inertia = [np.inf]
        all_sums, _ = StreamedRows(self.data, factor).survey(path)
        for centres, sums in zip(path, all_sums, strict=True):
            # The plain run may have been on a coreset, where its steps can be no gain on all rows.
            if self.inertia * (1 + 1e-12) < sums.inertia < inertia[-1]:
                steps.append(centres)
                inertia.append(sums.inertia)
        return np.array([*steps, self.centres]), np.array([*inertia[1:], self.inertia])

    def warn_unless_converged(self, max_iter: int) -> None:
        """Say so if it ran out of iterations."""
        if not self.converged:
            warn(
                f"k-means stopped after max_iter={max_iter} without converging: one more iteration "
                f"would lower the inertia by {100 * self.run.gain:.2g}% or more. Raise `max_iter`."
            )

    def _reorder(self, order: Indices) -> bool:
        """Put the clusters in this order, and say whether the rows were assigned anew."""
        if (order[1:] > order[:-1]).all():
            return False
        self.centres = self.centres[order]
        self._order = self._order[order]
        if self.sums.ties:
            self._assign_afresh()
            return True
        self.sums = self.sums.reordered(order)
        return False

    def _assign_afresh(self) -> None:
        self.rows.forget()
        self.sums = self.rows.assign(self.centres)


def solve(
    data: Dataset, units: DistanceUnits, k: int, start: Matrix | None, settings: Settings
) -> Solution:
    """Search for k centres and number them by size, or go on from a start (k, d) in its order."""
    rows: FitRows
    factor = units.factor
    starter = None
    if holds_all(data, k):
        whole = rows_in_memory(data, units, k, settings.seed)
        if start is None:
            starter = Starter(whole, factor, k, settings)
            start = starter.centres(k)
        rows, run = finish(whole, factor, start, settings, plain=starter is None)
        tol = settings.tol_for(whole.n, k)
    else:
        rows = StreamedRows(data, factor)
        sums = None
        if start is None:
            starter = Starter(rows_in_memory(data, units, k, settings.seed), factor, k, settings)
            [(start, sums)], _ = checked(rows, starter, [k], settings, profiled=True)
        tol = settings.tol_for(rows.n, k, streamed=True)
        run = lloyd(rows, start, settings.max_iter, tol, sums)
    converged = run.converged(max(tol, _UNNOTICED) if settings.tol is None else tol)
    solution = Solution(data, units, rows, run, starter, converged)
    if starter is not None:
        solution.number_by_size()
    return solution
