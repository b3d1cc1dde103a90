"""The swap search, for many features or clusters: add centres, descend, merge, and descend again.

Each round swaps many centres at once, as in Fritzke's breathing k-means (2020). New ones are drawn
by squared distance, as in k-means|| (Bahmani et al. 2012), and the cheapest pairs are merged by
Ward's (1963) criterion. The first round merges several times k clusters, and stands in for seeding.
All of it is in float32: it only proposes centres.
"""

from operator import attrgetter
from typing import cast

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Matrix, Singles, Vector
from polars_ml.progress import Progress
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.hartigan import (
    Leading,
    Optimum,
    Points,
    blocks,
    descend,
    nearest_centres,
)
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.kernels.tiles import rounded
from polars_ml.threads import share_out

_SEEDING_DRAWS = 4
_SHORT_SWEEPS = 3  # For a descent with extra centres.
_TOL = 1e-4
_DEPTH = 0.8  # The centres that the second round adds, as a share of k.
_SHRINK = 0.7  # What becomes of that share after a round that gained little.
_SHRINK_IF_SAME = 0.05  # And after one that came back to where it was: the clusters are distinct.
_SAME = 1e-6
_FARTHEST = 1e12  # Values are clipped to this, so that their squares stay finite.

# A matrix product in float32 is off by about 1e-7 of the rows' squared lengths. Where a typical
# squared distance is a smaller share of a row's than this, its list cannot be trusted.
_BLURRED = 1e-5
_BLURRED_ROWS = 0.01  # So many such rows are only outliers.


def pass_work(m: int, d: int, k: int) -> float:
    """The work of a descent, in the units of `effort`: a matrix product, and the sweeps."""
    return m * (0.4 * k * (d + 32) + 32 * (d + 64))


class SwapSearch:
    """Searches some rows, which are all n of the fit's or a coreset of them."""

    def __init__(self, span: Span, factor: Vector, n: int, most: int, settings: Settings) -> None:
        self._n = n
        self._settings = settings
        self._origin, self._scale = _coordinates(span, rounded(factor))
        rows, norms = _single_rows(span, self._origin, self._scale)
        # Lists from the leading components miss a few near centres, which a thorough fit minds.
        leading = None if settings.effort == "thorough" else Leading.of(rows, most)
        self._points = Points(rows, norms, span.weights_of(span.all), leading)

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
                if abs(found.inertia - best.inertia) <= _SAME * best.inertia:
                    added *= _SHRINK_IF_SAME ** (1 / settings.budget.patience**2)
                elif found.inertia > best.inertia * (1 - _TOL):
                    added *= _SHRINK ** (1 / settings.budget.patience**2)
                best = min(best, found, key=attrgetter("inertia"))
                progress.advance()
        is_final = m == self._n and settings.budget.is_exact
        return self._to_rows(self._settled(best.centres) if is_final else best.centres)

    def refined(self, centres: Matrix) -> Matrix:
        """The local optimum that these centres lead to."""
        start = ((centres - self._origin) * self._scale).astype(np.float32)
        return self._to_rows(self._settled(start))

    def _settled(self, centres: Singles) -> Singles:
        """Descend further than Lloyd's iterations would have to, at a small part of their cost."""
        settings = self._settings
        tol = settings.tol_for(self._n, len(centres)) / 3
        points = self._points._replace(leading=None) if settings.budget.is_exact else self._points
        return descend(points, centres, settings.budget.listed, settings.max_iter, tol).centres

    def _to_rows(self, centres: Singles) -> Matrix:
        unscaled: Matrix = centres / np.where(self._scale > 0, self._scale, 1.0) + self._origin
        return unscaled

    def _seeded(self, k: int, rng: np.random.Generator) -> Singles:
        """More than k rows: k of them in a few draws, each by distance from those before."""
        rows = self._points.rows
        labels = np.zeros(len(rows), np.int32)
        squares = np.ones(len(rows), np.float32)
        centres = rows[:0]
        for part in np.array_split(np.arange(k, dtype=np.int32), _SEEDING_DRAWS):
            new = self._drawn(labels, squares, len(part), rng)
            nearest, near = nearest_centres(self._points, new, 1)
            is_nearer = (near[:, 0] < squares) | (not len(centres))
            labels = np.where(is_nearer, part[nearest[:, 0]], labels)
            squares = np.where(is_nearer, near[:, 0], squares)
            centres = np.concatenate([centres, new])
        added = self._at_most(k * (self._settings.budget.growth - 1), k)
        return np.concatenate([centres, self._drawn(labels, squares, added, rng)])

    def _merged_down(self, centres: Singles, k: int) -> Optimum:
        """The local optimum that more than k centres lead to."""
        points = self._points
        budget = self._settings.budget
        grown = descend(points, centres, budget.listed, _SHORT_SWEEPS, _TOL)
        centres = merged(grown.centres, grown.masses, k, points.leading)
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
        return self._points.rows[order[_draw(chances[order], count, rng)]]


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


def merged(centres: Singles, masses: Vector, k: int, leading: Leading | None) -> Singles:
    """The k centres that remain after Ward's cheapest merges, which are made many at a time."""
    centres = centres.copy()
    seen = centres if leading is None else centres @ leading.axes
    masses = np.maximum(masses, 1e-9 * masses.mean())
    partners = np.zeros(len(centres), np.int64)
    costs = np.zeros(len(centres), np.float32)
    stale = np.arange(len(centres))
    while (excess := len(centres) - k) > 0:
        _find_partners(seen, masses, stale, partners, costs)
        cheapest = costs.argsort(kind="stable")[: 2 * excess]
        is_merged = [False] * len(centres)
        pairs = []
        for a, b in zip(cheapest.tolist(), partners[cheapest].tolist(), strict=True):
            if not (is_merged[a] or is_merged[b]):
                is_merged[a] = is_merged[b] = True
                pairs.append((a, b))
        kept, gone = np.array(pairs[:excess]).T
        masses[kept] += masses[gone]
        shares = (masses[gone] / masses[kept]).astype(np.float32)
        centres[kept] += (centres[gone] - centres[kept]) * shares[:, None]
        if leading is not None:
            seen[kept] = centres[kept] @ leading.axes
        # Merging never brings a cluster nearer to a third, so the others' partners stand.
        is_stale = np.array(is_merged)
        is_stale |= is_stale[partners]
        remains = np.ones(len(centres), dtype=bool)
        remains[gone] = False
        partners = (remains.cumsum() - 1)[partners][remains]
        centres = centres[remains]
        seen = centres if leading is None else seen[remains]
        masses = masses[remains]
        costs = costs[remains]
        stale = np.flatnonzero(is_stale[remains])
    return centres


def _find_partners(
    centres: Singles, masses: Vector, which: Indices, partners: Indices, costs: Singles
) -> None:
    """Fill in the listed clusters' cheapest merges."""
    lengths = np.vecdot(centres, centres)
    inverses = (masses.mean() / masses).astype(np.float32)
    unit = np.float32(masses.mean())

    def fill(block: slice) -> None:
        own = which[block]
        places = np.arange(len(own))
        rises = (-2 * centres[own]) @ centres.T
        rises += lengths
        rises += lengths[own, None]
        rises /= inverses + inverses[own, None]
        rises[places, own] = np.inf
        partners[own] = rises.argmin(axis=1)
        costs[own] = rises[places, partners[own]] * unit

    share_out(fill, blocks(len(which), len(centres)))


def _coordinates(span: Span, factor: Vector) -> tuple[Vector, Vector]:
    """An origin and a scale that suit float32. They are 0 and the factor, if those will do."""
    few = span.take(np.linspace(0, span.n - 1, 33).astype(np.int64)).T.astype(np.float64)
    median = np.median(few, axis=0)
    radii = np.linalg.norm((few - median) * factor, axis=1)
    radius = float(np.median(radii) or radii.max() or 1.0)
    origin = median * (np.linalg.norm(median * factor) > 4 * radius)
    return origin, factor if 1e-4 < radius < 1e4 else factor * 2.0 ** -round(np.log2(radius))


def _single_rows(span: Span, origin: Vector, scale: Vector) -> tuple[Singles, Singles]:
    """The rows (m, d) as `(x - origin) * scale`, read-only, and their squared lengths.

    A Float32 Array is used where it lies.
    """
    parts = [block[:, span.own].T for block in span.source.blocks]
    is_plain = not origin.any() and (scale == 1).all()
    rows = cast(Singles, parts[0].view())
    norms = None
    if is_plain and len(parts) == 1 and rows.dtype == np.float32 and rows.flags.c_contiguous:
        with np.errstate(over="ignore"):
            norms = np.vecdot(rows, rows)
    if norms is None or norms.max() > _FARTHEST**2:
        rows = np.empty((span.n, len(scale)), np.float32)

        def fill(block: slice) -> None:
            values = np.concatenate([part[block].T for part in parts]).T
            values = values if is_plain else (values - origin) * scale
            rows[block] = values if values.itemsize < 4 else np.clip(values, -_FARTHEST, _FARTHEST)

        share_out(fill, blocks(span.n, len(scale)))
        norms = np.vecdot(rows, rows)
    rows.flags.writeable = False
    return rows, norms
