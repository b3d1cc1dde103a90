"""Fit k-means to a dataset, and number the clusters."""

from dataclasses import dataclass

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.errors import warn
from polars_ml.numerics.arrays import Indices, Labels, Matrix, Vector
from polars_ml.steps.kmeans.kernels.fit import LARGE_TOL, Settings, Starter, finish
from polars_ml.steps.kmeans.kernels.lloyd import Run, lloyd
from polars_ml.steps.kmeans.kernels.order import by_size, pair_up
from polars_ml.steps.kmeans.kernels.profile import pooled
from polars_ml.steps.kmeans.kernels.rows import HeldRows, Rows
from polars_ml.steps.kmeans.kernels.streamed import STREAMED_TOL, checked
from polars_ml.steps.kmeans.matching import Earlier
from polars_ml.steps.kmeans.reading import Units, holds_all, rows_in_memory, streamed


@dataclass
class Solution:
    """Centres in the order of their numbers, and the tally of all rows about them."""

    data: Dataset
    units: Units
    rows: Rows
    run: Run
    starter: Starter | None  # If there was a search.
    converged: bool

    def __post_init__(self) -> None:
        self.centres, self.tally = self.run.centres, self.run.tally
        self.numbers: Indices = np.arange(len(self.centres))
        self._order = self.numbers  # Each cluster's place in the run.

    def number_by_size(self) -> None:
        """Number the clusters from the heaviest down."""
        # A tied row goes to the lowest number, so a new order can change the sizes in turn.
        while self._reorder(by_size(self.tally.weights, self.centres)):
            pass

    def complete_tally(self) -> None:
        """Measure the distances and the inputs, unless the last pass did."""
        if self.data.upstream is not None and self.tally.profile is None:
            self.tally = streamed(self.data, self.units.factor).tally(self.centres)
        elif isinstance(self.rows, HeldRows):
            self.rows.forget()
            self.tally = self.rows.tally(self.centres)

    def number_like(self, earlier: Earlier) -> None:
        """Give each cluster the number of its partner in an earlier model."""
        means, _, std = self.profile()
        numbers = earlier.numbers_for(self.data.inputs.names, means, std)
        self.numbers = np.sort(numbers)
        if self._reorder(numbers.argsort()):
            self.complete_tally()

    def labels(self) -> Labels | None:
        """Each row's cluster, if the fit has held and labelled every row of the frame."""
        every_row = self.rows.n == self.units.moments.n_seen
        return self.rows.labels if every_row and isinstance(self.rows, HeldRows) else None

    def profile(self) -> tuple[Matrix, Vector, Vector]:
        """The model's inputs: each cluster's means, and the overall means and deviations."""
        by_cluster = self.tally.profile
        if by_cluster is None:
            spread = self.units.moments.complete
            return self.centres + self.tally.shifts(), spread.mean, spread.std()
        overall = pooled(by_cluster)
        return by_cluster.mean, overall.mean, overall.std()

    def history(self) -> tuple[Matrix, Vector]:
        """The centres (t, k, d) and inertia (t) from the start to the result, each step a gain."""
        factor, path = self.units.factor, [centres[self._order] for centres in self.run.path[:-1]]
        if self.starter is not None:
            plain = self.starter.plain_path(len(self.centres))
            _, partners = pair_up(
                *((x - self.centres[0]) * factor for x in (self.centres, plain[-1]))
            )
            path = [centres[partners] for centres in plain] + path
        steps: list[tuple[Matrix, float]] = []
        least, final = np.inf, self.tally.inertia
        for centres, tally in zip(path, streamed(self.data, factor).survey(path)[0], strict=True):
            # The plain run may have been on a sample, where its steps can be no gain on all rows.
            if final * (1 + 1e-12) < tally.inertia < least:
                steps.append((centres, least := tally.inertia))
        steps.append((self.centres, final))
        return np.array([centres for centres, _ in steps]), np.array([value for _, value in steps])

    def _reorder(self, order: Indices) -> bool:
        """Put the clusters in this order, and say whether the rows were assigned anew."""
        if (order[1:] > order[:-1]).all():
            return False
        self.centres, self._order = self.centres[order], self._order[order]
        self.rows.forget()
        if self.tally.ties or isinstance(self.rows, HeldRows):
            self.tally = self.rows.tally(self.centres)
            return True
        self.tally = self.tally.reordered(order)
        return False


def solve(
    data: Dataset, units: Units, k: int, start: Matrix | None, settings: Settings
) -> Solution:
    """Search for k centres, or go on from a given start. Warns if it runs out of iterations."""
    rows: Rows
    factor, starter, tally, tol = units.factor, None, None, settings.tol
    if holds_all(data, k):
        whole = rows_in_memory(data, units, k, settings.seed)
        if start is None:
            starter = Starter(whole, factor, k, settings)
            start = starter.centres(k)
        rows, run = finish(whole, factor, start, settings)
        tol = LARGE_TOL if tol is None else tol
    else:
        rows = streamed(data, factor)
        if start is None:
            starter = Starter(rows_in_memory(data, units, k, settings.seed), factor, k, settings)
            [(start, tally)], _ = checked(rows, starter, [k], settings, profiled=True)
        tol = STREAMED_TOL if tol is None else tol
        run = lloyd(rows, start, settings.max_iter, tol, tally)
    if not (converged := run.converged(tol)):
        warn(
            f"k-means stopped after max_iter={settings.max_iter} without converging: one more "
            f"iteration would lower the inertia by {100 * run.gain:.2g}% or more. Raise `max_iter`."
        )
    solution = Solution(data, units, rows, run, starter, converged)
    if starter is not None:
        solution.number_by_size()
    return solution
