"""Rows in memory that EM runs on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.steps.mixture.kernels.em import Fits, expect_rows, run_em
from polars_ml.steps.mixture.kernels.family import Components, Family, Totals
from polars_ml.threads import share_out

_SPAN_ROWS = 8192  # The rows of one thread's task.


@dataclass(frozen=True)
class WeightedRows:
    """Rows (d + m, n) of z-scores and levels, with weights of mean 1."""

    rows: Matrix
    weights: Vector | None

    @property
    def n(self) -> int:
        """The number of rows."""
        return int(self.rows.shape[1])

    @cached_property
    def products(self) -> Matrix:
        """The mean products of the features."""
        weighted = self.rows if self.weights is None else self.rows * self.weights
        return weighted @ self.rows.T / self.n

    def totals(self, family: Family) -> Totals:
        """What that family's M step needs of these rows."""
        is_tied = family.covariance == "tied"
        return Totals(self.n, self.products[: family.d, : family.d] if is_tied else np.empty(0))

    def expect(self, family: Family, coefficients: Matrix) -> tuple[Matrix, Vector]:
        """The E step. The spans are cut by size alone, so threads do not change the sums."""

        def expect_span(start: int) -> tuple[Matrix, Vector]:
            span = slice(start, start + _SPAN_ROWS)
            weights = None if self.weights is None else self.weights[span]
            return expect_rows(family, self.rows[:, span], weights, coefficients)

        sums, logliks = zip(*share_out(expect_span, range(0, self.n, _SPAN_ROWS)), strict=True)
        return np.sum(sums, axis=0), np.sum(logliks, axis=0)

    def fit(self, family: Family, starts: Matrix, tol: float, most: int) -> Fits:
        """Run EM on these rows from each of the starts."""
        return run_em(family, partial(self.expect, family), self.totals(family), starts, tol, most)

    def starts_from(self, family: Family, partitions: Indices, k: int) -> Matrix:
        """The mean statistics (s, k, width) of s partitions (s, n) of the rows."""
        sums = np.zeros((len(partitions), k, family.width))
        size = max((1 << 18) // (family.width + len(partitions) * k), 64)
        for start in range(0, self.n, size):
            span = slice(start, start + size)
            members = partitions[:, None, span] == np.arange(k)[:, None]
            weights = 1.0 if self.weights is None else self.weights[span]
            sums += (members * weights) @ family.statistics(self.rows[:, span]).T
        return sums / self.n

    def iterates(self, family: Family, labels: Indices, k: int) -> Iterator[Components]:
        """The mixture at each plain step of EM from a partition, without end."""
        sums = self.starts_from(family, labels[None], k)[0]
        while True:
            components = family.maximize(sums, self.totals(family))
            yield components
            sums = self.expect(family, components.coefficients[None])[0][0] / self.n

    def stratified(
        self, labels: Indices, size: int, rng: np.random.Generator
    ) -> tuple["WeightedRows", Indices]:
        """About `size` rows, drawn so that a small cluster keeps its say, and their places."""
        if self.n <= 1.5 * size:
            return self, np.arange(self.n)
        weights = np.ones(self.n) if self.weights is None else self.weights
        masses = np.bincount(labels, weights)
        evenly = 1 / (masses[labels] * np.count_nonzero(masses))
        chances = np.minimum(size * weights * (0.75 / self.n + 0.25 * evenly), 1.0)
        places = np.flatnonzero(rng.random(self.n) < chances)
        weights = weights[places] / chances[places]
        return WeightedRows(self.rows.take(places, axis=1), weights / weights.mean()), places
