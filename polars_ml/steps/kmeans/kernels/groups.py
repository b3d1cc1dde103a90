"""Search many small sets of rows, such as the groups of an expression, each as `Starter` would."""

from typing import NamedTuple

import numpy as np

from polars_ml.numerics.arrays import Indices, Labels, Mask, Matrix, Vector
from polars_ml.numerics.jit import kernel
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.kmeans.kernels.fit import Settings, Starter, patience_for
from polars_ml.steps.kmeans.kernels.moves import add_centres, descend, lay_out
from polars_ml.steps.kmeans.kernels.order import by_size
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.kernels.screen import DOUBLE_LANES
from polars_ml.steps.kmeans.kernels.search import TOL, Pool, count_best, first_draws, reach, rounded

# Work is counted as in `rows`, for one sweep of every restart.
_TASK_WORK = 1 << 21  # A group with more is worth its own calls from Python.
_THREAD_MIN_WORK = 1 << 19  # With less, threads would only fight for the interpreter's lock.


class Groups(NamedTuple):
    """Unweighted sets of rows, each of which is few enough to be searched whole."""

    whole: Span
    starts: Indices  # (g)
    sizes: Indices
    factors: Matrix  # (g, d)
    totals: Vector  # The inertia of a single cluster.


def label_groups(groups: Groups, k: int, settings: Settings, labels: Labels) -> Mask:
    """Write the rows' labels, numbered by size. Returns the groups for which they are certain.

    They are certain where Lloyd's iterations on the best solution would move no row.
    """
    count, d = groups.factors.shape
    best, works = Pool.of(np.empty((count, k, d))), groups.sizes * (settings.n_init * k * (d + 4))
    is_left = np.ones(count, dtype=bool)
    small = np.flatnonzero(works < _TASK_WORK)
    if len(small) > 1 and not patience_for(k, settings.n_init, settings.n_init):
        is_left[small] = _restart(groups, small, works[small], settings, best, labels)

    def search(g: int) -> None:
        start, stop = groups.starts[g], groups.starts[g] + groups.sizes[g]
        starter = Starter(groups.whole.cut(start, stop, 0), groups.factors[g], k, settings)
        found, labels[start:stop] = starter.search.polished(starter.optima(k)[1])
        for stack, own in zip(best, found, strict=True):
            stack[g] = own[0]

    left = np.flatnonzero(is_left).tolist()
    threaded = len(left) > 1 and works[left].mean() >= _THREAD_MIN_WORK
    tracked_share_out(search, left, "KMeans", threaded=threaded)
    _number_by_size(groups, best, labels)
    inertia, gain = best.outcomes.T
    # Where no row can gain by moving, each is nearer to its own centre by far more than rounding.
    is_certain: Mask = (gain == 0) & best.masses.all(axis=1) & (inertia >= 1e-12 * groups.totals)
    return is_certain


def _restart(
    groups: Groups, which: Indices, works: Indices, settings: Settings, best: Pool, labels: Labels
) -> Mask:
    """Polish the listed groups' best restarts. Returns which of them call for a further search."""
    k, n_init = best.masses.shape[1], settings.n_init
    inertia, draws = np.empty((len(groups.sizes), n_init)), first_draws(settings.seed, n_init, k)
    given = (groups.whole.layout, groups.starts, groups.sizes, rounded(groups.factors))
    options = (reach(k, groups.sizes), draws, settings.greedy, settings.max_iter)
    tasks = np.split(which, np.flatnonzero(np.diff(works.cumsum() // _TASK_WORK)) + 1)
    tracked_share_out(
        lambda task: _restart_each(task, *given, *options, inertia, best, labels), tasks, "KMeans"
    )
    goes_on = np.array([patience_for(k, agreeing, n_init) > 0 for agreeing in range(n_init + 1)])
    return goes_on[count_best(inertia[which])]


@kernel
def _restart_each(
    which: Indices,
    layout: Indices,
    starts: Indices,
    sizes: Indices,
    factors: Matrix,
    reaches: Vector,
    draws: Matrix,
    greedy: bool,
    sweeps: int,
    inertia: Matrix,
    best: Pool,
    labels: Labels,
) -> None:
    """The restarts of `Search`, and its polish of the best. inertia (g, restarts) gets theirs."""
    (count, k), d = draws.shape, len(layout)
    batch, masses, outcomes = np.empty((count, k, d)), np.empty((count, k)), np.empty((count, 2))
    for g in which:
        m, t = sizes[g], (sizes[g] + DOUBLE_LANES - 1) // DOUBLE_LANES
        tiles, rows = np.empty((t, d, DOUBLE_LANES)), np.empty((m, d))
        weights, own = np.empty(t * DOUBLE_LANES), np.empty(t * DOUBLE_LANES, np.int32)
        lay_out(layout, starts[g], factors[g], np.empty(d), tiles, rows, weights)
        add_centres(tiles, rows, weights, batch, 0, k, draws, greedy)
        descend(tiles, rows, weights, batch, sweeps, TOL, reaches[g], masses, outcomes, own)
        first = 0
        for s in range(count):
            inertia[g, s] = outcomes[s, 0]
            first = s if outcomes[s, 0] < outcomes[first, 0] else first
        for c in range(k):
            for j in range(d):
                best.centres[g, c, j] = batch[first, c, j]
        centres, mass, outcome = best.centres[g : g + 1], best.masses[g:], best.outcomes[g:]
        descend(tiles, rows, weights, centres, sweeps, 0.0, np.inf, mass, outcome, own)
        for i in range(m):
            labels[starts[g] + i] = own[i]


def _number_by_size(groups: Groups, best: Pool, labels: Labels) -> None:
    orders, ranked = (-best.masses).argsort(axis=1), np.sort(best.masses, axis=1)
    for g in np.flatnonzero((ranked[:, 1:] == ranked[:, :-1]).any(axis=1)):
        orders[g] = by_size(best.masses[g], best.centres[g])
    numbers = orders.argsort(axis=1).astype(np.int32)
    for start, size, own in zip(
        groups.starts.tolist(), groups.sizes.tolist(), numbers, strict=True
    ):
        part = labels[start : start + size]
        own.take(part, out=part)
