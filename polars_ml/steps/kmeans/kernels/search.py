"""Find good centres for a few thousand rows: restarts, then a search among their offspring.

A child takes one region's centres from one parent and the rest from another, and a few new ones
where rows are worst served. After a short descent, merging the cheapest pairs brings it back to
k. This joins Fränti's genetic algorithm (2000) with Fritzke's breathing k-means (2020).
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from polars_ml import config
from polars_ml.numerics.arrays import Indices, Labels, Matrix, Vector
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.progress import Progress
from polars_ml.steps.kmeans.kernels.moves import (
    CANDIDATES,
    add_centres,
    descend,
    lay_out,
    merge_centres,
)
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.kernels.screen import DOUBLE_LANES
from polars_ml.threads import stop_if_cancelled

# Work is counted as in `rows`. A call of the most work takes about a quarter of a second.
_THREAD_MIN_WORK, _SINGLY_MIN_WORK, _CALL_MAX_WORK = 1 << 19, 1 << 25, 1 << 33
_SAME = 1e-7  # Solutions this close in inertia count as one.
TOL = 1e-4  # A descent ends when a sweep gains less than this share of the inertia.


class Effort(NamedTuple):
    """When the search ends: after `patience` generations in a row gain less than `worthwhile`."""

    worthwhile: float
    patience: int
    generations: int


class Pool(NamedTuple):
    """Solutions, in the search's own coordinates."""

    centres: Matrix  # (s, k, d)
    masses: Matrix  # (s, k)
    outcomes: Matrix  # (s, 2): the inertia, and the last sweep's gain.

    @classmethod
    def of(cls, centres: Matrix) -> "Pool":
        """Solutions that are still to be measured."""
        return cls(centres, np.empty(centres.shape[:2]), np.empty((len(centres), 2)))

    def pick(self, which: Indices | slice) -> "Pool":
        """Some of the solutions. A slice shares their memory."""
        return Pool(self.centres[which], self.masses[which], self.outcomes[which])

    def joined(self, other: "Pool") -> "Pool":
        """The solutions of both."""
        return Pool(*map(np.concatenate, zip(self, other, strict=True)))

    def fittest(self, count: int) -> "Pool":
        """The best distinct solutions, best first."""
        order = self.outcomes[:, 0].argsort(kind="stable")
        inertia = self.outcomes[order, 0]
        distinct = np.concatenate([[True], inertia[1:] > inertia[:-1] * (1 + _SAME)])
        return self.pick(order[distinct][:count])


class Search:
    """Rows laid out for the kernels of `moves`, as `(x - origin) * factor`."""

    def __init__(self, span: Span, factor: Vector, max_sweeps: int) -> None:
        m, d, t = span.n, len(factor), -(-span.n // DOUBLE_LANES)
        self._origin, self._factor, self._max_sweeps = np.empty(d), rounded(factor), max_sweeps
        tiles, rows = np.empty((t, d, DOUBLE_LANES)), np.empty((m, d))
        weights = np.empty(t * DOUBLE_LANES)
        lay_out(span.layout, 0, self._factor, self._origin, tiles, rows, weights)
        weights[: len(span.weights)] = span.weights
        self._data = tiles, rows, weights
        self.work_per_centre = m * (d + 4)

    def to_rows(self, centres: Matrix) -> Matrix:
        """Centres in the rows' own units."""
        unscaled: Matrix = centres / np.where(self._factor > 0, self._factor, 1.0) + self._origin
        return unscaled

    def starts(self, count: int, k: int, greedy: bool, seed: int) -> Matrix:
        """Starting centres (count, k, d): by greedy k-means++, or else distinct rows at random."""
        draws, batch = first_draws(seed, count, k), np.empty((count, k, len(self._factor)))
        self._each(batch, lambda part: self._extend(batch[part], 0, draws[part], greedy))
        return batch

    def descended(self, starts: Matrix) -> Pool:
        """The local optima that these starts lead to. It overwrites them."""
        pool = Pool.of(starts)
        self._each(starts, lambda part: self._descend(pool.pick(part), self._max_sweeps))
        return pool

    def polished(self, pool: Pool) -> tuple[Pool, Labels]:
        """The best solution once no single row can move, and its labels."""
        first = int(pool.outcomes[:, 0].argmin())
        best = pool.pick(slice(first, first + 1))
        return best, self._descend(best, self._max_sweeps, thorough=True)

    def evolve(self, pool: Pool, effort: Effort, seed: int) -> Pool:
        """Improve on a pool of local optima. Returns the best distinct solutions, best first."""
        count = len(pool.centres)
        pool, stalled, generation = pool.fittest(count), 0, 0
        with Progress("KMeans") as progress:
            while stalled < effort.patience and generation < effort.generations:
                generation += 1
                children = self._offspring(pool, count, seed, generation)
                goal = pool.outcomes[0, 0] * (1 - effort.worthwhile)
                pool = pool.joined(children).fittest(2 * count)
                stalled = 0 if pool.outcomes[0, 0] < goal else stalled + 1
                progress.advance()
        return pool

    def _offspring(self, pool: Pool, count: int, seed: int, generation: int) -> Pool:
        _, k, d = pool.centres.shape
        draws = _uniform(seed, generation, count, 2 * k + 8)
        overlap = int(draws[0, -1] * min(2 + k // 20, k))
        new = 1 + int(draws[0, -2] * min(2 + k // 10, k))
        grown = Pool.of(np.empty((count, k + overlap + new, d)))
        grown.centres[:, : k + overlap] = _crossed(pool.centres, overlap, draws[:, -7:-2])
        children = Pool.of(np.empty((count, k, d)))

        def breed(part: slice) -> None:
            some = grown.pick(part)
            self._extend(some.centres, k + overlap, draws[part], True)
            self._descend(some, 1)
            merge_centres(some.centres, some.masses, k)
            children.centres[part] = some.centres[:, :k]
            self._descend(children.pick(part), self._max_sweeps)

        self._each(children.centres, breed)
        return children

    def _each(self, batch: Matrix, work: Callable[[slice], object]) -> None:
        """Work through a batch, whose solutions do not depend on how it is cut."""
        count, k, _ = batch.shape
        size = count * k * self.work_per_centre
        if size < _THREAD_MIN_WORK:
            work(slice(None))
            return
        # Short tasks would spend their time waiting for the interpreter's lock.
        step = -(-count // config.thread_count()) if size < _SINGLY_MIN_WORK else 1
        tracked_share_out(work, [slice(s, s + step) for s in range(0, count, step)], "KMeans")

    def _extend(self, batch: Matrix, given: int, draws: Matrix, greedy: bool) -> None:
        k = batch.shape[1]
        step = max(8, _CALL_MAX_WORK // (4 * CANDIDATES * self.work_per_centre))
        for start in range(given, k, step):
            stop_if_cancelled()
            add_centres(*self._data, batch, start, min(start + step, k), draws, greedy)

    def _descend(self, pool: Pool, sweeps: int, *, thorough: bool = False) -> Labels:
        """Descend in place. Returns the last solution's labels."""
        centres, masses, outcomes = pool
        k, m = centres.shape[1], len(self._data[1])
        tol, ratio = (0.0, np.inf) if thorough else (TOL, reach(k, m))
        step = max(1, _CALL_MAX_WORK // (k * self.work_per_centre))
        labels = np.empty(len(self._data[2]), np.int32)
        while True:
            stop_if_cancelled()
            descend(*self._data, centres, min(sweeps, step), tol, ratio, masses, outcomes, labels)
            sweeps -= step
            if sweeps <= 0 or (outcomes[:, 1] <= tol * outcomes[:, 0]).all():
                return labels[:m]


def rounded(factor: Vector) -> Vector:
    """The factors, cut so short that a deviation's last digits never choose between optima."""
    return (factor.view(np.int64) + (1 << 27) & -(1 << 28)).view(np.float64)


def reach(k: int, m: Any) -> Any:
    """The ratio of squared distances within which Hartigan's rule may move one of m rows.

    It holds between clusters of half the average size.
    """
    return 1 + 4 * k / m


def count_best(inertia: Matrix) -> Indices:
    """How many solutions, along the last axis, are as good as the best."""
    counts: Indices = (inertia <= inertia.min(axis=-1, keepdims=True) * (1 + TOL)).sum(axis=-1)
    return counts


def first_draws(seed: int, count: int, k: int) -> Matrix:
    """The draws that choose the restarts' centres."""
    return _uniform(seed, 0, count, k)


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
    side, child = (places >= inner).astype(np.int64), np.arange(len(draws))[:, None]
    crossed: Matrix = ranked[parents[child, side], outward[child, side, places - side * overlap]]
    return crossed


@lru_cache(maxsize=8)
def _uniform(seed: int, generation: int, count: int, k: int) -> Matrix:
    """Draws that are kept, since setting up a generator takes as long as a small descent."""
    return np.random.default_rng([seed, 0, generation]).random((count, k))
