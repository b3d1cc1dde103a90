"""Find good centres for a few thousand rows: restarts, then a search among their offspring.

A child starts with too many centres: a parent's, and either a second parent's (Fränti's genetic
algorithm, 2000) or a few new ones where rows are worst served (Fritzke's breathing, 2020).
Merging the cheapest pairs then brings it back to k.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.kmeans.moves import CANDIDATES, add_centres, descend, merge_centres
from polars_ml.kernels.kmeans.rows import Span
from polars_ml.kernels.kmeans.screen import DOUBLE_LANES
from polars_ml.progress import track
from polars_ml.threads import parallel_map, stop_if_cancelled

# Work is counted as in `rows`. A call of the most work takes about a quarter of a second.
_THREAD_MIN_WORK, _CALL_MAX_WORK = 1 << 18, 1 << 33
_SAME = 1e-7  # Solutions this close in inertia count as one.


@dataclass(frozen=True)
class Effort:
    """When to stop."""

    tol: float  # A descent ends when a sweep gains less than this share of the inertia.
    worthwhile: float  # A generation that gains less has stalled.
    patience: int  # Stalled generations in a row.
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

    def fittest(self, count: int) -> "Pool":
        """The best distinct solutions, best first."""
        order = self.outcomes[:, 0].argsort(kind="stable")
        inertia = self.outcomes[order, 0]
        distinct = np.concatenate([[True], inertia[1:] > inertia[:-1] * (1 + _SAME)])
        return self.pick(order[distinct][:count])


class Search:
    """Rows laid out for the kernels of `moves`, as `(x - origin) * factor`."""

    def __init__(self, span: Span, origin: Vector, factor: Vector, max_sweeps: int) -> None:
        self._origin, self._factor, self._max_sweeps = origin, factor, max_sweeps
        m, d = span.n, len(factor)
        padded = np.zeros((-(-m // DOUBLE_LANES) * DOUBLE_LANES, d))
        rows = np.subtract(np.asarray(span.columns).T, origin, out=padded[:m])
        rows *= factor
        tiles = padded.reshape(-1, DOUBLE_LANES, d).transpose(0, 2, 1).copy()
        weights = np.zeros(len(padded))
        weights[:m] = span.weights if len(span.weights) else 1.0
        self._data, self._weighted = (tiles, rows, weights), len(span.weights) > 0
        self._work_per_centre = m * (d + 4)

    def to_rows(self, centres: Matrix) -> Matrix:
        """Centres in the rows' own units."""
        return centres / np.where(self._factor > 0, self._factor, 1.0) + self._origin

    def from_rows(self, centres: Matrix) -> Matrix:
        """Centres in the search's coordinates."""
        return (centres - self._origin) * self._factor

    def starts(self, count: int, k: int, greedy: bool, seed: int) -> Matrix:
        """Starting centres (count, k, d): by greedy k-means++, or else distinct rows at random."""
        _, rows, weights = self._data
        draws, batch = _uniform((seed, 0), count, k), np.empty((count, k, rows.shape[1]))
        if self._weighted:
            reached = weights[: len(rows)].cumsum()
            batch[:, 0] = rows[reached.searchsorted(draws[:, 0] * reached[-1])]
        else:
            batch[:, 0] = rows[(draws[:, 0] * len(rows)).astype(np.int64)]
        self._each(batch, lambda part: self._extend(batch[part], 1, draws[part], greedy))
        return batch

    def descended(self, starts: Matrix, tol: float, ratio: float | None = None) -> Pool:
        """The local optima that these starts lead to."""
        pool = Pool.of(starts.copy())
        self._each(starts, lambda part: self._descend(pool.pick(part), tol, ratio=ratio))
        return pool

    def evolve(self, pool: Pool, effort: Effort, seed: int) -> Pool:
        """Improve on a pool of local optima. Returns the best distinct solutions, best first."""
        size, k = pool.masses.shape
        pool, stalled = pool.fittest(size), 0
        for generation in track(range(1, effort.generations + 1), "KMeans"):
            children = self._offspring(pool, size, effort, (seed, generation))
            before = pool.outcomes[0, 0]
            pool = Pool(*map(np.concatenate, zip(pool, children, strict=True))).fittest(size)
            stalled = 0 if pool.outcomes[0, 0] < before * (1 - effort.worthwhile) else stalled + 1
            if stalled >= effort.patience:
                break
        return pool

    def _offspring(self, pool: Pool, count: int, effort: Effort, seed: tuple[int, int]) -> Pool:
        size, k, d = pool.centres.shape
        breath = min(k, 2 + k // 10)
        draws = _uniform(seed, count, 2 * k + breath)
        children = Pool.of(np.empty((count, k, d)))

        def breed(part: slice) -> None:
            for child in range(count)[part]:
                first = child % size
                second = (first + 1 + int(draws[child, 0] * (size - 1))) % size
                crossed = size > 1 and draws[child, 1] < CROSS
                given = 2 * k if crossed else k
                extra = EXTRA if crossed else 1 + int(draws[child, 2] * breath)
                grown = Pool.of(np.empty((1, given + extra, d)))
                grown.centres[0, :given] = pool.centres[[first, second][: 1 + crossed]].reshape(
                    -1, d
                )
                if extra:
                    self._extend(grown.centres, given, draws[child : child + 1], True)
                self._descend(grown, effort.tol, SW[int(crossed)])
                merge_centres(grown.centres, grown.masses, k)
                children.centres[child] = grown.centres[0, :k]
            self._descend(children.pick(part), effort.tol)

        self._each(children.centres, breed)
        return children

    def _each(self, batch: Matrix, work) -> None:
        """Work through a batch: in one call if it is small, else a solution to a thread."""
        count, k, _ = batch.shape
        if count * k * self._work_per_centre < _THREAD_MIN_WORK:
            work(slice(None))
            return
        parts = [slice(s, s + 1) for s in range(count)]
        for _ in track(parallel_map(work, parts), "KMeans", count):
            pass

    def _extend(self, batch: Matrix, given: int, draws: Matrix, greedy: bool) -> None:
        k = batch.shape[1]
        step = max(8, _CALL_MAX_WORK // (4 * CANDIDATES * self._work_per_centre))
        for start in range(given, k, step):
            stop_if_cancelled()
            add_centres(*self._data, batch, start, min(start + step, k), draws, greedy)

    def _descend(
        self, pool: Pool, tol: float, sweeps: int | None = None, ratio: float | None = None
    ) -> None:
        centres, masses, outcomes = pool
        k, m = centres.shape[1], len(self._data[1])
        # Hartigan's rule reaches this far between clusters of half the average size.
        ratio = 1 + REACH * k / m if ratio is None else ratio
        left = self._max_sweeps if sweeps is None else min(sweeps, self._max_sweeps)
        step = max(1, _CALL_MAX_WORK // (k * self._work_per_centre))
        while True:
            stop_if_cancelled()
            descend(*self._data, centres, min(left, step), tol, ratio, masses, outcomes)
            left -= step
            if left <= 0 or (outcomes[:, 1] <= tol * outcomes[:, 0]).all():
                return


CROSS, EXTRA, SW, REACH = 0.5, 0, (3, 0), 4


@lru_cache(maxsize=16)
def _uniform(seed: tuple[int, int], count: int, k: int) -> Matrix:
    """Draws that are kept, since setting up a generator takes as long as a small descent."""
    return np.random.default_rng(seed).random((count, k))
