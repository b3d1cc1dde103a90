"""Search many small sets of rows, such as the groups of an expression, each as `Starter` would."""

from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Mask, Matrix, Vector
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.fit import suits_swaps
from polars_ml.steps.kmeans.kernels.genetic import (
    POPULATION,
    GeneticSearch,
    affordable,
    count_best,
    patience_for,
    uniform_draws,
)
from polars_ml.steps.kmeans.kernels.moves import GAIN
from polars_ml.steps.kmeans.kernels.order import by_size
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.kernels.tiles import Population, Tiles

# Work is counted as in `effort`, for one sweep of every restart.
_TASK_WORK = 1 << 22  # A group with more is worth its own calls from Python.
_THREAD_MIN_WORK = 1 << 19  # With less, threads would only fight for the interpreter's lock.


class RowGroups(NamedTuple):
    """Unweighted sets of rows, each of which is few enough to be searched whole."""

    whole: Span
    starts: Indices  # (g)
    sizes: Indices
    factors: Matrix  # (g, d)
    totals: Vector  # The inertia of a single cluster.


def label_groups(groups: RowGroups, k: int, settings: Settings, labels: Labels) -> Mask:
    """Write the rows' labels, numbered by size. Returns the groups for which they are certain.

    They are certain where Lloyd's iterations on the best solution would move no row.
    """
    count, d = groups.factors.shape
    sizes = groups.sizes
    restarts = settings.n_init or POPULATION
    best = Population.blank(count, k, d)
    best.masses[:] = 0.0
    works = sizes * (restarts * k * (d + 4))
    is_left = np.ones(count, dtype=bool)

    def keep(which: Indices, found: Population, own: Labels) -> None:
        for stack, part in zip(best, found, strict=True):
            stack[which] = part
        before = sizes[which].cumsum() - sizes[which]
        labels[np.arange(len(own)) + (groups.starts[which] - before).repeat(sizes[which])] = own

    def restart(which: Indices) -> None:
        tiles = Tiles(groups.whole, groups.starts[which], sizes[which], groups.factors[which])
        sets = np.arange(len(which))
        starts = Population.blank(len(which) * restarts, k, d, sets.repeat(restarts))
        draws = np.tile(uniform_draws(settings.seed, 0, restarts, k), (len(which), 1))
        tiles.extend(starts, 0, draws, settings.greedy)
        tiles.descend(starts, settings.max_iter)
        inertia = starts.inertia.reshape(-1, restarts)
        found = starts.pick(sets * restarts + inertia.argmin(axis=1))
        keep(which, found, tiles.descend(found, settings.max_iter, fully=True))
        is_left[which] = [patience_for(k, x, restarts) > 0 for x in count_best(inertia).tolist()]

    def search(g: int) -> None:
        span = groups.whole.cut(groups.starts[g], groups.starts[g] + sizes[g], 0)
        if not suits_swaps(span.n, d, k, settings):
            genetic = GeneticSearch(span, groups.factors[g], span.n, settings)
            keep(np.array([g]), *genetic.polished(genetic.optima(k)))

    # Where restarts alone may well settle it, many groups go through the kernels in one call.
    is_small = (works < _TASK_WORK) & (affordable(sizes, sizes, d, k, settings) >= POPULATION)
    if is_small.any() and not patience_for(k, restarts, restarts):
        cuts = np.flatnonzero(np.diff(works[is_small].cumsum() // _TASK_WORK)) + 1
        tracked_share_out(restart, np.split(np.flatnonzero(is_small), cuts), "KMeans")
    left = np.flatnonzero(is_left).tolist()
    threaded = len(left) > 1 and works[left].mean() >= _THREAD_MIN_WORK
    tracked_share_out(search, left, "KMeans", threaded=threaded)
    # Where no row can gain by moving, each is nearer to its own centre by far more than rounding.
    is_certain: Mask = (best.outcomes[:, GAIN] == 0) & best.masses.all(axis=1)
    is_certain &= best.inertia >= 1e-12 * groups.totals
    _number_by_size(groups, np.flatnonzero(is_certain), best, labels)
    return is_certain


def _number_by_size(groups: RowGroups, which: Indices, best: Population, labels: Labels) -> None:
    masses = best.masses[which]
    orders = (-masses).argsort(axis=1)
    for place in np.flatnonzero((np.diff(np.sort(masses, axis=1)) == 0).any(axis=1)):
        orders[place] = by_size(masses[place], best.centres[which[place]])
    numbers = orders.argsort(axis=1).astype(np.int32)
    extents = zip(groups.starts[which].tolist(), groups.sizes[which].tolist(), strict=True)
    for (start, size), own in zip(extents, numbers, strict=True):
        part = labels[start : start + size]
        own.take(part, out=part)
