"""Fit k-means to rows in memory: search a coreset, pick on a larger one, finish on all rows."""

from functools import cached_property, partial
from operator import itemgetter

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.steps.kmeans.kernels.coreset import Sampler, finalists, pilot_of
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.genetic import POPULATION, GeneticSearch, affordable
from polars_ml.steps.kmeans.kernels.lloyd import LloydRun, lloyd
from polars_ml.steps.kmeans.kernels.rows import HeldRows, Span
from polars_ml.steps.kmeans.kernels.swaps import SwapSearch
from polars_ml.threads import share_out, single_threaded_blas, stop_if_cancelled

_CORESET_ROWS = 8192
_CORESET_VALUES = 1 << 20
_CORESET_ROWS_PER_CLUSTER = 40
_GENEROUS_MAX_CLUSTERS = 400  # Beyond, the swap search's coreset only keeps that least share.
_WHOLE = 1.5  # With up to this multiple of the coreset's size, all rows are searched.
_LARGER = 8  # The second coreset, as a multiple of the first.
_ROUGH_CENTRES = 64  # More would hardly change which rows count as far.
_SWAPS_MIN_WORK = 1500  # For one row and all centres. Below it, a full sweep is as cheap as a list.
_SWAPS_MIN_CLUSTERS = 8  # With fewer, a list would hold them all.
_COUNTED_MIN_CLUSTERS = 32  # For fewer, a needless search is soon over.
_SAMPLE_TOL = 1e-5
_WIDE = 48  # From this many features, lists of near centres are small beside the rows.


def finish(
    whole: Span, factor: Vector, start: Matrix, settings: Settings, *, plain: bool = False
) -> tuple[HeldRows, LloydRun]:
    """Run Lloyd's iterations on all rows. Returns them with their labels, and the run."""
    rows = HeldRows(whole, factor, len(start))
    tol = settings.tol_for(whole.n, len(start))
    last_move = plain or settings.budget.is_exact
    run = lloyd(rows, start, settings.max_iter, tol, overshoot=not plain, last_move=last_move)
    return rows, run


def refine(sample: Span, factor: Vector, start: Matrix, settings: Settings) -> tuple[float, Matrix]:
    """Run Lloyd's iterations on a sample. Returns the inertia, and the centres, heaviest first."""
    rows = HeldRows(sample, factor, len(start))
    tol = _SAMPLE_TOL if settings.budget.is_exact else 10 * _SAMPLE_TOL
    run = lloyd(rows, start, settings.max_iter, tol, refill=False, overshoot=True, last_move=True)
    return run.sums.inertia, run.centres[(-run.sums.weights).argsort(kind="stable")]


def _coreset_size(n: int, d: int, k: int) -> int:
    rows = min(max(n // 6, _CORESET_ROWS), 2 * _CORESET_ROWS, _CORESET_VALUES // d)
    return max(rows, _CORESET_ROWS_PER_CLUSTER * k)


def most_searched_whole(d: int, k: int) -> int:
    """Up to so many rows, none is left out of the search."""
    return int(_WHOLE * _coreset_size(0, d, k))


def suits_swaps(n: int, d: int, k: int, settings: Settings) -> bool:
    """Whether to make the swap search. It does best unless a small job can afford long breeding."""
    if k * (d + 4) < _SWAPS_MIN_WORK or k < _SWAPS_MIN_CLUSTERS:
        return False
    modest = settings._replace(effort="normal") if settings.effort == "thorough" else settings
    return not _affords_breeding(n, d, k, modest)


def _affords_breeding(n: int, d: int, k: int, settings: Settings) -> bool:
    return bool(affordable(min(n, _coreset_size(n, d, k)), n, d, k, settings) >= POPULATION / 2)


def _few_distinct(span: Span, k: int) -> Matrix | None:
    """The distinct rows, with the last repeated to make k, or None if there are more."""
    stride = span.n // max(2 * k, 512) + 1
    places: dict[bytes, int] = {}
    for first in range(stride):
        stop_if_cancelled()
        at = np.arange(first, span.n, stride)
        rows = np.ascontiguousarray(span.take(at).T)
        places.update(zip(rows.view(f"V{rows[0].nbytes}")[:, 0].tolist(), at.tolist(), strict=True))
        if len(places) > k:
            return None
    at = np.pad(list(places.values()), (0, k - len(places)), mode="edge")
    return np.ascontiguousarray(span.take(at).T, np.float64)


class Starter:
    """Finds a start for any number of clusters up to `most`. Its coresets serve them all."""

    def __init__(self, whole: Span, factor: Vector, most: int, settings: Settings) -> None:
        self.whole = whole
        self._factor = factor
        self._most = most
        self._settings = settings
        self._size = _coreset_size(whole.n, len(factor), most)  # For the genetic search.

    def centres(self, k: int) -> Matrix:
        """The best centres found (k, d)."""
        if k >= _COUNTED_MIN_CLUSTERS and (few := _few_distinct(self.whole, k)) is not None:
            return few
        job = (self.whole.n, len(self._factor), k, self._settings)
        swapped = None
        if suits_swaps(*job):
            with single_threaded_blas():
                swapped = self._by_swaps(k)
        if swapped is None:
            return self._by_breeding(k)
        if not _affords_breeding(*job):
            return swapped
        return self._best_on(self.whole, [swapped, self._by_breeding(k)])

    def plain_path(self, k: int) -> list[Matrix]:
        """The centres at each of Lloyd's iterations, from the restart that they serve best."""
        settings = self._settings
        genetic, searched = self._genetic
        count = affordable(searched.n, self.whole.n, len(self._factor), k, settings)
        starts = genetic.seeded(settings.n_init or int(min(max(count, 1), POPULATION)), k)
        runs = [
            lloyd(HeldRows(searched, self._factor, k), start, settings.max_iter, 0.0, refill=False)
            for start in genetic.tiles.to_rows(starts.centres)
        ]
        least = min(run.sums.inertia for run in runs)
        return next(run.path for run in runs if run.sums.inertia <= max(least * (1 + 1e-9), 0.0))

    @cached_property
    def _genetic(self) -> tuple[GeneticSearch, Span]:
        span = self._searched_rows(self._size, self._size // 2)
        return GeneticSearch(span, self._factor, self.whole.n, self._settings), span

    @cached_property
    def _larger(self) -> Span:
        size = _LARGER * self._size
        if self.whole.n <= size or self._settings.effort == "thorough":
            return self.whole
        return self._searched_rows(min(size, self.whole.n // 4), self._size // 2)

    def _by_breeding(self, k: int) -> Matrix:
        search, searched = self._genetic
        optima = search.optima(k)
        if searched is self.whole:
            best, _ = search.polished(optima)
            return search.tiles.to_rows(best.centres[0, (-best.masses[0]).argsort(kind="stable")])
        # Optima that a coreset cannot tell apart meet again on more rows.
        ranked = search.tiles.to_rows(optima.centres)
        most = self._settings.budget.finalists
        starts = finalists(searched, self._factor, ranked, optima.inertia, most)
        return starts[0] if len(starts) == 1 else self._best_on(self._larger, starts)

    def _best_on(self, span: Span, starts: list[Matrix]) -> Matrix:
        runs = share_out(partial(refine, span, self._factor, settings=self._settings), starts)
        return min(runs, key=itemgetter(0))[1]

    @cached_property
    def _swaps(self) -> tuple[SwapSearch, Span]:
        size = self._settings.budget.rows_per_cluster * min(self._most, _GENEROUS_MAX_CLUSTERS)
        size = max(size, _CORESET_ROWS_PER_CLUSTER * self._most, 2 * _CORESET_ROWS)
        span = self._searched_rows(size, _CORESET_ROWS // 2)
        return SwapSearch(span, self._factor, self.whole.n, self._settings), span

    def _by_swaps(self, k: int) -> Matrix | None:
        search, searched = self._swaps
        found = search.centres(k)
        if found is None or searched is self.whole or len(self._factor) < _WIDE:
            return found
        if self._most == k:
            del search, searched, self._swaps  # Or two copies would be held at once.
        return SwapSearch(self.whole, self._factor, self.whole.n, self._settings).refined(found)

    def _searched_rows(self, size: int, pilot_size: int) -> Span:
        """A coreset, drawn by distance from rough centres that a small uniform sample gives."""
        if self.whole.n <= _WHOLE * size:
            return self.whole
        factor = self._factor
        seed = self._settings.seed
        count = min(self._most, _ROUGH_CENTRES)
        pilot = pilot_of(self.whole, pilot_size, (seed, 1))
        search = GeneticSearch(pilot, factor, pilot.n, Settings(seed=seed))
        rough = search.tiles.to_rows(search.seeded(1, count).centres[0])
        del search  # It holds the pilot twice in float64.
        sampler = Sampler.from_pilot(size, pilot, rough, factor, (seed, 2))
        return sampler.sample(HeldRows(self.whole, factor, count), rough).span()


def find_centres(whole: Span, factor: Vector, k: int, settings: Settings) -> Matrix:
    """K-means centres (k, d). It raises `TooFewRowsError` if under k of the rows are distinct."""
    start = Starter(whole, factor, k, settings).centres(k)
    return finish(whole, factor, start, settings)[1].centres
