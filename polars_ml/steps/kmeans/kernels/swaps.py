"""The swap search, for many features or clusters: add centres, descend, merge, and descend again.

Each round swaps many centres at once, as in Fritzke's breathing k-means (2020). New ones are drawn
by squared distance, as in k-means|| (Bahmani et al. 2012), and the cheapest pairs are merged by
Ward's (1963) criterion. The first round merges several times k clusters, which makes a good start.
All of it is in float32: it only proposes centres.
"""

from operator import attrgetter

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Singles, Vector
from polars_ml.progress import Progress
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.hartigan import Optimum, descend, nearest_centres
from polars_ml.steps.kmeans.kernels.points import Points, coordinates, single_rows, widened
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.kernels.tiles import rounded
from polars_ml.steps.kmeans.kernels.ward import merged

_SEEDING_DRAWS = 4
_SHORT_SWEEPS = 3  # For a descent with extra centres.
_TOL = 1e-4
_DEPTH = 0.8  # The centres that the second round adds, as a share of k.
_SHRINK = 0.7  # What becomes of that share after a round that gained little.

# A matrix product in float32 is off by about 1e-7 of the rows' squared lengths. Where a typical
# squared distance is a smaller share of a row's than this, its list cannot be trusted.
_BLURRED = 1e-5
_BLURRED_ROWS = 0.01  # So many such rows are only outliers.


def pass_work(m: int, d: int, k: int) -> float:
    """The work of a descent, in the units of `effort`: a matrix product, and the sweeps."""
    return m * (0.4 * k * (d + 32) + 32 * (d + 64))


class SwapSearch:
    """Searches some rows, which are all n of the fit's or a coreset of them."""

    def __init__(self, span: Span, factor: Vector, n: int, settings: Settings) -> None:
        self._n = n
        self._settings = settings
        self._origin, self._scale = coordinates(span, rounded(factor))
        rows, norms = single_rows(span, self._origin, self._scale)
        self._points = Points(rows, norms, span.weights_of(span.all))

    def centres(self, k: int) -> Matrix | None:
        """The best centres found (k, d), or None if float32 is too coarse for these rows."""
        settings = self._settings
        m, d = self._points.rows.shape
        rng = np.random.default_rng([settings.seed, 6])
        starts = (self._merged_down(self._seeded(k, rng), k) for _ in range(settings.n_init or 1))
        best = min(starts, key=attrgetter("inertia"))
        weights = self._points.weights
        is_blurred = self._points.norms * _BLURRED >= best.inertia / weights.sum()
        if np.average(is_blurred, weights=weights) > _BLURRED_ROWS:
            return None
        work = settings.work(pass_work(self._n, d, k))
        work -= pass_work(m, d, int(k * settings.budget.growth)) + 2 * pass_work(m, d, k)
        added = k * _DEPTH
        with Progress("KMeans") as progress:
            while added >= 0.5 and settings.max_iter > 1:
                work -= pass_work(m, d, k + int(added)) + pass_work(m, d, k)
                if work < 0:
                    break
                new = self._drawn(best.labels, best.squares, self._at_most(added, k), rng)
                found = self._merged_down(np.concatenate([best.centres, new]), k)
                if found.inertia > best.inertia * (1 - _TOL):
                    added *= _SHRINK ** (1 / settings.budget.patience**2)
                best = min(best, found, key=attrgetter("inertia"))
                progress.advance()
        return self._to_rows(best.centres)

    def refined(self, centres: Matrix) -> Matrix:
        """Descend further than Lloyd's iterations would have to, at a small part of their cost."""
        settings = self._settings
        start = ((centres - self._origin) * self._scale).astype(np.float32)
        tol = settings.tol_for(self._n, len(centres)) / 3
        found = descend(self._points, start, settings.budget.listed, settings.max_iter, tol)
        return self._to_rows(found.centres)

    def _to_rows(self, centres: Singles) -> Matrix:
        unscaled: Matrix = centres / np.where(self._scale > 0, self._scale, 1.0) + self._origin
        return unscaled

    def _seeded(self, k: int, rng: np.random.Generator) -> Singles:
        """More than k rows: k of them in a few draws, each by distance from those before."""
        rows = self._points.rows
        labels = np.zeros(len(rows), np.int32)
        squares = np.ones(len(rows), np.float32)
        centres = widened(rows[:0])
        for part in np.array_split(np.arange(k, dtype=np.int32), _SEEDING_DRAWS):
            new = self._drawn(labels, squares, len(part), rng)
            nearest, near = nearest_centres(self._points, new, 1)
            is_nearer = (near < squares) | (not len(centres))
            labels = np.where(is_nearer, part[nearest[:, 0]], labels)
            squares = np.where(is_nearer, near, squares)
            centres = np.concatenate([centres, new])
        added = self._at_most(k * (self._settings.budget.growth - 1), k)
        return np.concatenate([centres, self._drawn(labels, squares, added, rng)])

    def _merged_down(self, centres: Singles, k: int) -> Optimum:
        """The local optimum that more than k centres lead to."""
        points = self._points
        budget = self._settings.budget
        grown = descend(points, centres, budget.listed, _SHORT_SWEEPS, _TOL)
        centres = merged(grown.centres, grown.masses, k)
        tol = _TOL if budget.is_exact else 10 * _TOL
        return descend(points, centres, budget.listed, self._settings.max_iter, tol)

    def _at_most(self, added: float, k: int) -> int:
        """How many centres to add. With nearly as many as rows, more would only be merged again."""
        return max(int(min(added, max(len(self._points.rows) / 2 - k, k / 4))), 1)

    def _drawn(
        self, labels: Labels, squares: Singles, count: int, rng: np.random.Generator
    ) -> Singles:
        """Rows for new centres, in order of their clusters so that each gets its due part."""
        weights = self._points.weights
        chances = weights * (squares if self._settings.greedy else squares > 0)
        order = labels.astype(np.uint16).argsort(kind="stable")
        return widened(self._points.rows[order[_draw(chances[order], count, rng)]])


def _draw(chances: Vector, count: int, rng: np.random.Generator) -> Indices:
    """Draw rows systematically: the surest for sure, and one from each equal part of the rest."""
    chances = chances.copy()
    sure = [np.empty(0, np.int64)]
    while count and len(top := np.flatnonzero(chances * count > chances.sum())):
        sure.append(top[:count])
        chances[top] = 0.0
        count -= len(sure[-1])
    reached = chances.cumsum()
    targets = (np.arange(count) + rng.random(count)) * (reached[-1] / max(count, 1))
    rest = np.minimum(reached.searchsorted(targets, side="right"), len(chances) - 1)
    return np.concatenate([*sure, rest])
