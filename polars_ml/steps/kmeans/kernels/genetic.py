"""The genetic search, for few features or clusters: restarts, then generations of offspring.

A child takes one region's centres from one parent and the rest from another, and a few new ones
where rows are worst served. After a short descent, merging the cheapest pairs brings it back to
k. This joins Fränti's genetic algorithm (2000) with Fritzke's breathing k-means (2020).
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from polars_ml import config
from polars_ml.numerics.arrays import Indices, Labels, Matrix, Vector
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.progress import Progress
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.moves import SWEEPS
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.kernels.tiles import TOL, Population, Tiles

POPULATION = 10  # The restarts, and the children of a generation, if the budget allows.
_DESCENT_SWEEPS = 15  # About what a restart costs.
_LEAST_GENERATIONS = 5  # A population shrinks to leave work for this many.
_MOST_GENERATIONS = 80
_PATIENCE = 12

_THREAD_MIN_WORK = 1 << 21
_SINGLY_MIN_WORK = 1 << 25


def sweep_work(m: Any, d: int, k: int) -> Any:
    """The work of one sweep over m rows. Moving some of them costs as much as eight centres."""
    return m * (k + 8) * (d + 4)


def affordable(m: Any, n: Any, d: int, k: int, settings: Settings) -> Any:
    """How large a population the budget allows, when m of n rows are searched."""
    work = settings.work(sweep_work(n, d, k))
    return work // (sweep_work(m, d, k) * _DESCENT_SWEEPS * _LEAST_GENERATIONS)


def patience_for(k: int, agreeing: int, count: int) -> int:
    """More clusters have more local optima, and restarts that agree on the best suggest few."""
    settled = agreeing >= max(count / 2, 3) or (k <= 3 and agreeing > 1)
    return min(k // 5 if settled else max(3 * (k - 3), 1), _PATIENCE)


def count_best(inertia: Matrix) -> Indices:
    """How many solutions, along the last axis, are as good as the best."""
    counts: Indices = (inertia <= inertia.min(axis=-1, keepdims=True) * (1 + TOL)).sum(axis=-1)
    return counts


class GeneticSearch:
    """Searches some rows, which are all n of the fit's or a coreset of them."""

    def __init__(self, span: Span, factor: Vector, n: int, settings: Settings) -> None:
        self.tiles = Tiles.of(span, factor)
        self._m = span.n
        self._n = n
        self._d = len(factor)
        self._settings = settings

    def seeded(self, count: int, k: int) -> Population:
        """Starting centres: by greedy k-means++, or else distinct rows at random."""
        starts = Population.blank(count, k, self._d)
        draws = uniform_draws(self._settings.seed, 0, count, k)
        greedy = self._settings.greedy
        self._each(
            starts, lambda part: self.tiles.extend(starts.pick(part), 0, draws[part], greedy)
        )
        return starts

    def optima(self, k: int) -> Population:
        """Distinct local optima, the best first."""
        settings = self._settings
        size = POPULATION
        if not settings.budget.generations:
            size = int(min(affordable(self._m, self._n, self._d, k, settings), POPULATION))
        usual = max(size // 2 * 2, 2)
        count = settings.n_init or usual
        if size == POPULATION or self._m < 4 * k:
            restarts = self.seeded(count, k)
            self._each(restarts, lambda part: self._descend(restarts.pick(part)))
        else:
            # With no work to spare for many generations, each start has to be a good one.
            restarts = self._merged_down(self.seeded(count, 2 * k), k)
        # More restarts than usual get more work, or they would leave none for the generations.
        work = settings.work(sweep_work(self._n, self._d, k)) * max(count / usual, 1)
        return restarts.joined(self._evolve(restarts, work)).fittest(3 * count)

    def polished(self, optima: Population) -> tuple[Population, Labels]:
        """The best solution once no single row can move, and its labels."""
        best = optima.pick(slice(1))
        return best, self.tiles.descend(best, self._settings.max_iter, fully=True)

    def _evolve(self, restarts: Population, work: float) -> Population:
        """Breed until the work is spent, or some generations in a row gain next to nothing."""
        settings = self._settings
        count, k, d = restarts.centres.shape
        patience = patience_for(k, int(count_best(restarts.inertia)), count)
        is_coreset = self._m < self._n
        # On a coreset, finer differences would only be its noise.
        worthwhile = 1e-3 if is_coreset else 1e-5
        patience = (min(patience, 4) if is_coreset else patience) * settings.budget.patience
        sweeps = work / sweep_work(self._m, d, k)
        cost = _sweeps_of(restarts)
        sweeps -= cost
        fittest = restarts.fittest(count)
        most = min(_MOST_GENERATIONS * settings.budget.patience, settings.max_iter - 1)
        stalled = 0
        with Progress("KMeans") as progress:
            for generation in range(most):
                is_spent = sweeps < cost / 2 and generation >= settings.budget.generations
                if stalled >= patience or is_spent:
                    break
                children = self._offspring(fittest, count, generation + 1)
                cost = _sweeps_of(children)
                sweeps -= cost
                goal = fittest.inertia[0] * (1 - worthwhile)
                fittest = fittest.joined(children).fittest(2 * count)
                stalled = 0 if fittest.inertia[0] < goal else stalled + 1
                progress.advance()
        return fittest

    def _offspring(self, parents: Population, count: int, generation: int) -> Population:
        _, k, d = parents.centres.shape
        draws = uniform_draws(self._settings.seed, generation, count, 2 * k + 8)
        overlap = int(draws[0, -1] * min(2 + k // 20, k))
        new = 1 + int(draws[0, -2] * min(2 + k // 10, k))
        grown = Population.blank(count, k + overlap + new, d)
        grown.centres[:, : k + overlap] = _crossed(parents.centres, overlap, draws[:, -7:-2])

        def grow(part: slice) -> None:
            self.tiles.extend(grown.pick(part), k + overlap, draws[part], True)

        return self._merged_down(grown, k, grow)

    def _merged_down(
        self, grown: Population, k: int, grow: Callable[[slice], None] | None = None
    ) -> Population:
        """The local optima that solutions with too many centres lead to."""
        merged = Population.blank(len(grown.centres), k, self._d)

        def work(part: slice) -> None:
            if grow is not None:
                grow(part)
            self.tiles.descend(grown.pick(part), 1 if grow else 3)
            grown.pick(part).merge_into(merged.pick(part))
            self._descend(merged.pick(part))

        self._each(merged, work)
        return merged

    def _descend(self, some: Population) -> None:
        self.tiles.descend(some, self._settings.max_iter)

    def _each(self, batch: Population, work: Callable[[slice], object]) -> None:
        """Work through a batch, whose solutions do not depend on how it is cut."""
        count, k, d = batch.centres.shape
        size = count * k * self._m * (d + 4)
        if size < _THREAD_MIN_WORK:
            work(slice(None))
            return
        # Short tasks would spend their time waiting for the interpreter's lock.
        step = -(-count // config.thread_count()) if size < _SINGLY_MIN_WORK else 1
        tracked_share_out(work, [slice(s, s + step) for s in range(0, count, step)], "KMeans")


def _sweeps_of(solutions: Population) -> float:
    """What the solutions have cost, with a few sweeps each for their seeding and merging."""
    return float((solutions.outcomes[:, SWEEPS] + 4).sum())


def _crossed(ranked: Matrix, overlap: int, draws: Matrix) -> Matrix:
    """For each row of five draws, k + overlap centres from two of the solutions (s, k, d)."""
    size, k, _ = ranked.shape
    first = (np.minimum(draws[:, 0], draws[:, 1]) * size).astype(np.int64)  # Favours the fitter.
    second = (first + 1 + (draws[:, 2] * (size - 1)).astype(np.int64)) % size
    parents = np.stack([second, first], axis=1)
    pivots = ranked[first, (draws[:, 3] * k).astype(np.int64)]
    gaps = ranked[parents] - pivots[:, None, None]
    outward = np.vecdot(gaps, gaps).argsort(kind="stable")
    # The second parent gives its centres nearest to the pivot, and the first its farthest.
    places = np.arange(k + overlap)
    inner = (draws[:, 4:] * 0.6 * (k - overlap)).astype(np.int64) + overlap
    side = (places >= inner).astype(np.int64)
    child = np.arange(len(draws))[:, None]
    crossed: Matrix = ranked[parents[child, side], outward[child, side, places - side * overlap]]
    return crossed


@lru_cache(maxsize=8)
def uniform_draws(seed: int, generation: int, count: int, k: int) -> Matrix:
    """Draws that are kept, since setting up a generator takes as long as a small descent."""
    return np.random.default_rng([seed, 0, generation]).random((count, k))
