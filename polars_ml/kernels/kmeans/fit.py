"""Fit k-means to rows in memory: search a sample, pick on a larger one, finish on all rows."""

from typing import NamedTuple

from polars_ml.kernels.arrays import Matrix, Vector
from polars_ml.kernels.kmeans.crew import share_out
from polars_ml.kernels.kmeans.lloyd import Run, lloyd
from polars_ml.kernels.kmeans.rows import HeldRows, Span
from polars_ml.kernels.kmeans.sampling import Sample, Sampler, pilot_of
from polars_ml.kernels.kmeans.search import Effort, Pool, Search

LARGE_TOL = 1e-6  # The default `tol` above _EXACT_MAX_ROWS. Up to there, it is 0.
_EXACT_MAX_ROWS = 20_000
_SAMPLE_TOL = 1e-5

_SEARCH_ROWS, _SEARCH_VALUES, _SEARCH_ROWS_PER_CLUSTER = 8192, 1 << 20, 40
_LARGER = 12  # The second sample, as a multiple of the first.
_FINALISTS = 4
_PATIENCE, _GENERATIONS_WORK = 12, 1 << 26


class Settings(NamedTuple):
    """The options that steer a fit."""

    greedy: bool = True
    n_init: int = 10
    max_iter: int = 300
    tol: float | None = None
    seed: int = 0


def finish(whole: Span, factor: Vector, start: Matrix, settings: Settings) -> tuple[HeldRows, Run]:
    """Run Lloyd's iterations on all rows. Returns them with their labels, and the run."""
    rows, tol = HeldRows(whole, factor, len(start)), settings.tol
    if tol is None:
        tol = LARGE_TOL if rows.n > _EXACT_MAX_ROWS else 0.0
    return rows, lloyd(rows, start, settings.max_iter, tol)


def refine(sample: Span, factor: Vector, start: Matrix, settings: Settings) -> tuple[float, Matrix]:
    """Run Lloyd's iterations on a sample. Returns the inertia, and the centres, heaviest first."""
    rows = HeldRows(sample, factor, len(start))
    run = lloyd(rows, start, settings.max_iter, _SAMPLE_TOL, refill=False)
    return run.tally.inertia, run.centres[(-run.tally.weights).argsort(kind="stable")]


def search_size(d: int, k: int) -> int:
    """The rows of the sample that is searched. Up to half as many again are searched whole."""
    return max(min(_SEARCH_ROWS, _SEARCH_VALUES // d), _SEARCH_ROWS_PER_CLUSTER * k)


class Starter:
    """Finds a start for any number of clusters up to `most`, from one sample of the rows."""

    def __init__(self, whole: Span, factor: Vector, most: int, settings: Settings) -> None:
        self.whole, self._factor, self._settings = whole, factor, settings
        self._searched = self._larger = whole
        size = search_size(len(factor), most)
        if whole.n > 8 * size:
            larger = min(_LARGER * size, whole.n // 4)
            sample = self._sample(larger, size // 2, most)
            self._searched, self._larger = sample.span(size / larger), sample.span()
        elif whole.n > 1.5 * size:
            self._searched = self._sample(size, size // 2, most).span()
        self.search = Search(self._searched, factor, settings.max_iter)

    def centres(self, k: int) -> Matrix:
        """The best centres found (k, d), the heaviest cluster first."""
        pool = self.optima(k)
        if self._searched is self.whole:
            best, _ = self.search.polished(pool)
            return self.search.to_rows(best.centres[0, (-best.masses[0]).argsort(kind="stable")])
        # Optima that the first sample cannot tell apart are settled on the second.
        pool = pool.fittest(_FINALISTS)
        close = pool.outcomes[:, 0] <= pool.outcomes[0, 0] * (1 + 2 / self._searched.n**0.5)
        refined = share_out(
            lambda start: refine(self._larger, self._factor, start, self._settings),
            list(self.search.to_rows(pool.centres[close])),
        )
        return min(refined, key=lambda result: result[0])[1]

    def optima(self, k: int) -> Pool:
        """Local optima on the searched rows: the restarts', improved as far as is worthwhile."""
        restarts = self.search.descended(self._starts(k))
        effort = self._effort(k, restarts)
        return self.search.evolve(restarts, effort, self._settings.seed) if effort else restarts

    def plain_path(self, k: int) -> list[Matrix]:
        """The centres at each of Lloyd's iterations, from the restart that they serve best."""
        max_iter = self._settings.max_iter
        runs = [
            lloyd(HeldRows(self._searched, self._factor, k), start, max_iter, 0.0, refill=False)
            for start in self.search.to_rows(self._starts(k))
        ]
        least = min(run.tally.inertia for run in runs)
        return next(run.path for run in runs if run.tally.inertia <= max(least * (1 + 1e-9), 0.0))

    def _starts(self, k: int) -> Matrix:
        settings = self._settings
        return self.search.starts(settings.n_init, k, settings.greedy, settings.seed)

    def _effort(self, k: int, restarts: Pool) -> Effort | None:
        """More clusters have more local optima, and restarts that agree suggest few."""
        agreeing = restarts.count_best()
        settled = agreeing >= max(self._settings.n_init / 2, 3) or (k <= 3 and agreeing > 1)
        patience = min(k // 5 if settled else max(k - 2, 1), _PATIENCE)
        if not patience:
            return None
        generations = _GENERATIONS_WORK // (k * self.search.work_per_centre)
        generations = min(max(generations, 6), 80, self._settings.max_iter - 1)
        if self._searched is self.whole:
            return Effort(1e-5, patience, generations)
        # Finer differences would only be the sample's noise.
        return Effort(1e-3, min(patience, 2 if generations > 6 else 1), generations)

    def _sample(self, size: int, pilot_size: int, k: int) -> Sample:
        """Draw by distance from rough centres, which come from a small uniform sample."""
        factor, seed = self._factor, self._settings.seed
        pilot = pilot_of(self.whole, pilot_size, (seed, 1))
        search = Search(pilot, factor, 0)
        rough = search.to_rows(search.starts(1, k, True, seed)[0])
        sampler = Sampler.from_pilot(size, pilot, rough, factor, (seed, 2))
        return sampler.sample(HeldRows(self.whole, factor, k), rough)
