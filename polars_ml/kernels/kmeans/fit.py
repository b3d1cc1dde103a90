"""Fit k-means to rows in memory: search a sample, pick on a larger one, finish on all rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_ml.kernels.arrays import Matrix, Vector
from polars_ml.kernels.kmeans.lloyd import Run, lloyd
from polars_ml.kernels.kmeans.rows import HeldRows, Span
from polars_ml.kernels.kmeans.sampling import Sample, Sampler, pilot_of
from polars_ml.kernels.kmeans.search import Effort, Pool, Search, agreement
from polars_ml.kernels.kmeans.crew import share_out

LARGE_TOL = 1e-6  # The default `tol` above _EXACT_MAX_ROWS. Up to there, it is 0.
_EXACT_MAX_ROWS = 20_000

_SEARCH_ROWS, _SEARCH_VALUES, _SEARCH_ROWS_PER_CLUSTER = 8192, 1 << 20, 40
_LARGER = 12  # The second sample, as a multiple of the first.
_FINALISTS = 4

_PATIENCE, _GENERATIONS_WORK = 12, 1 << 26


@dataclass(frozen=True)
class Settings:
    """The options that steer a fit."""

    greedy: bool = True
    n_init: int = 10
    max_iter: int = 300
    tol: float | None = None
    seed: int = 0


class Fitter:
    """Fits any number of clusters up to `most` to the same rows, from one sample of them."""

    def __init__(
        self, whole: Span, origin: Vector, factor: Vector, most: int, settings: Settings
    ) -> None:
        self.whole, self.origin, self.factor = whole, origin, factor
        self._most, self._settings = most, settings
        self._size = max(
            min(_SEARCH_ROWS, _SEARCH_VALUES // len(factor)), _SEARCH_ROWS_PER_CLUSTER * most
        )
        self.is_sampled = whole.n > 1.5 * self._size
        self._larger = min(_LARGER * self._size, whole.n // 4) if whole.n > 8 * self._size else 0

    def fit(self, k: int, start: Matrix | None = None) -> tuple[HeldRows, Run]:
        """The rows with their labels, and the run that gave them. A start replaces the search."""
        rows, settings = HeldRows(self.whole, self.factor, k), self._settings
        tol = settings.tol
        if tol is None:
            tol = LARGE_TOL if rows.n > _EXACT_MAX_ROWS else 0.0
        return rows, lloyd(
            rows, self.centres(k) if start is None else start, settings.max_iter, tol
        )

    def centres(self, k: int) -> Matrix:
        """The search's best centres (k, d), the heaviest cluster first."""
        if k == 1:
            return self.origin[None].copy()
        search, settings = self._search, self._settings
        pool = search.descended(search.starts(settings.n_init, k, settings.greedy, settings.seed))
        effort = self._effort(k, pool)
        if self.is_sampled:
            return self._best_on_more_rows(search.evolve(pool, effort, settings.seed))
        return search.polished(
            search.evolve(pool, effort, settings.seed) if effort.patience else pool
        )

    def _effort(self, k: int, restarts: Pool) -> Effort:
        """More clusters have more local optima, and restarts that agree suggest few."""
        patience = min(max(k - 2, 1), _PATIENCE)
        if self._settings.n_init >= 4 and agreement(restarts) >= 0.5:
            patience = min(k // 5, _PATIENCE)
        generations = _GENERATIONS_WORK // (k * self._search.work_per_centre)
        generations = min(max(generations, 6), 80, self._settings.max_iter - 1)
        if self.is_sampled:  # Finer differences would only be the sample's noise.
            return Effort(1e-3, min(patience, 2 if generations > 6 else 1), generations)
        return Effort(1e-5, patience, generations)

    def plain_path(self, k: int) -> list[Matrix]:
        """The centres of each of Lloyd's iterations, from the restart that they serve best."""
        settings, search = self._settings, self._search
        runs = [
            lloyd(
                HeldRows(self._searched, self.factor, k),
                start,
                settings.max_iter,
                0.0,
                refill=False,
            )
            for start in search.to_rows(
                search.starts(settings.n_init, k, settings.greedy, settings.seed)
            )
        ]
        least = min(run.tally.inertia for run in runs)
        return next(run.path for run in runs if run.tally.inertia <= least * (1 + 1e-9))

    def _best_on_more_rows(self, pool: Pool) -> Matrix:
        """Optima that the first sample cannot tell apart are settled on the second."""
        inertia, k = pool.outcomes[:, 0], pool.masses.shape[1]
        close = inertia <= inertia[0] * (1 + 2 / self._size**0.5)
        finalists = list(self._search.to_rows(pool.centres[close][:_FINALISTS]))
        span = self._sample.span() if self._larger else self.whole

        def finish(start: Matrix) -> Run:
            rows = HeldRows(span, self.factor, k)
            return lloyd(rows, start, self._settings.max_iter, 1e-5, refill=False)

        best = min(share_out(finish, finalists), key=lambda run: run.tally.inertia)
        return best.centres[(-best.tally.weights).argsort(kind="stable")]

    @cached_property
    def _search(self) -> Search:
        return Search(self._searched, self.origin, self.factor, self._settings.max_iter)

    @cached_property
    def _searched(self) -> Span:
        if not self.is_sampled:
            return self.whole
        return self._sample.span(self._size / max(self._larger, self._size))

    @cached_property
    def _sample(self) -> Sample:
        seed = self._settings.seed
        pilot = pilot_of(self.whole, self._size // 2, (seed, 1))
        search = Search(pilot, self.origin, self.factor, 0)
        rough = search.to_rows(search.starts(1, self._most, True, seed)[0])
        size = max(self._larger, self._size)
        sampler = Sampler.from_pilot(size, pilot, rough, self.factor, (seed, 2))
        return sampler.sample(HeldRows(self.whole, self.factor, self._most), rough)
