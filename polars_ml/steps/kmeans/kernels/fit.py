"""Fit k-means to rows in memory: search a sample, pick on a larger one, finish on all rows."""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.steps.kmeans.kernels.lloyd import Run, lloyd
from polars_ml.steps.kmeans.kernels.rows import HeldRows, Span
from polars_ml.steps.kmeans.kernels.sampling import Sample, Sampler, pilot_of, rivals
from polars_ml.steps.kmeans.kernels.search import Effort, Pool, Search, count_best
from polars_ml.threads import share_out

LARGE_TOL = 1e-6  # The default `tol` above _EXACT_MAX_ROWS. Up to there, it is 0.
_EXACT_MAX_ROWS = 20_000
_SAMPLE_TOL = 3e-6

_SEARCH_ROWS, _SEARCH_VALUES, _SEARCH_ROWS_PER_CLUSTER = 8192, 1 << 20, 40
_WHOLE = 1.5  # With up to this multiple of the sample's size, all rows are searched.
_LARGER = 8  # The second sample, as a multiple of the first.
_MOST_RIVALS, _MOST_FINALISTS = 8, 4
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


def search_size(n: int, d: int, k: int) -> int:
    """The rows of the sample that is searched."""
    rows = min(max(n // 6, _SEARCH_ROWS), 2 * _SEARCH_ROWS, _SEARCH_VALUES // d)
    return max(rows, _SEARCH_ROWS_PER_CLUSTER * k)


def most_searched_whole(d: int, k: int) -> int:
    """Up to so many rows, none is left out of the search."""
    return int(_WHOLE * search_size(0, d, k))


def patience_for(k: int, agreeing: int, n_init: int) -> int:
    """More clusters have more local optima, and restarts that agree on the best suggest few."""
    settled = agreeing >= max(n_init / 2, 3) or (k <= 3 and agreeing > 1)
    return min(k // 5 if settled else max(3 * (k - 3), 1), _PATIENCE)


class Starter:
    """Finds a start for any number of clusters up to `most`, from one sample of the rows."""

    def __init__(self, whole: Span, factor: Vector, most: int, settings: Settings) -> None:
        self.whole, self._factor, self._settings = whole, factor, settings
        self._searched, self._larger = whole, [whole]
        size = search_size(whole.n, len(factor), most)
        if whole.n > 8 * size:
            larger = min(_LARGER * size, whole.n // 4)
            sample = self._sample(larger, size // 2, most)
            self._searched, self._larger = sample.span(size / larger), [sample.span(), whole]
        elif whole.n > _WHOLE * size:
            self._searched = self._sample(size, size // 2, most).span()
        self.search = Search(self._searched, factor, settings.max_iter)

    def centres(self, k: int) -> Matrix:
        """The best centres found (k, d), the heaviest cluster first."""
        restarts, pool = self.optima(k)
        if self._searched is self.whole:
            best, _ = self.search.polished(pool)
            return self.search.to_rows(best.centres[0, (-best.masses[0]).argsort(kind="stable")])
        # Optima that a sample cannot tell apart meet again on more rows.
        found = restarts.joined(pool).fittest(_MOST_RIVALS * 4)
        ranked: list[tuple[float, Matrix]] = list(
            zip(found.outcomes[:, 0], self.search.to_rows(found.centres), strict=True)
        )
        judged, factor, most = self._searched, self._factor, _MOST_RIVALS
        for span in self._larger:
            starts = rivals(judged, factor, ranked, most)
            if len(starts) == 1 and span is self.whole and judged is not self._searched:
                break
            refine_one = partial(refine, span, factor, settings=self._settings)
            # On all rows, one at a time: each keeps a label and a bound for every row.
            runs = map(refine_one, starts) if span is self.whole else share_out(refine_one, starts)
            ranked, judged, most = sorted(runs, key=itemgetter(0)), span, _MOST_FINALISTS
        return ranked[0][1]

    def optima(self, k: int) -> tuple[Pool, Pool]:
        """Local optima on the searched rows: the restarts', and those that the search ends with."""
        restarts = self.search.descended(self._starts(k))
        effort, seed = self._effort(k, restarts), self._settings.seed
        return restarts, self.search.evolve(restarts, effort, seed) if effort else restarts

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
        """How long to search on from the restarts, if at all."""
        patience = patience_for(k, int(count_best(restarts.outcomes[:, 0])), self._settings.n_init)
        if not patience:
            return None
        generations = _GENERATIONS_WORK // (k * self.search.work_per_centre)
        generations = min(max(generations, 6), 80, self._settings.max_iter - 1)
        if self._searched is self.whole:
            return Effort(1e-5, patience, generations)
        # Finer differences would only be the sample's noise.
        return Effort(1e-3, min(patience, 4 if generations > 6 else 1), generations)

    def _sample(self, size: int, pilot_size: int, k: int) -> Sample:
        """Draw by distance from rough centres, which come from a small uniform sample."""
        factor, seed = self._factor, self._settings.seed
        pilot = pilot_of(self.whole, pilot_size, (seed, 1))
        search = Search(pilot, factor, 0)
        rough = search.to_rows(search.starts(1, k, True, seed)[0])
        sampler = Sampler.from_pilot(size, pilot, rough, factor, (seed, 2))
        return sampler.sample(HeldRows(self.whole, factor, k), rough)
