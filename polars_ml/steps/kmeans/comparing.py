"""Fit several counts of clusters to one dataset, sharing its copy, its coresets and its passes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.errors import TooFewRowsError
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.silhouette import silhouettes
from polars_ml.progress import track
from polars_ml.steps.kmeans.kernels.coreset import Sampler
from polars_ml.steps.kmeans.kernels.effort import Effort, Settings
from polars_ml.steps.kmeans.kernels.fit import Starter, finish
from polars_ml.steps.kmeans.kernels.lloyd import lloyd
from polars_ml.steps.kmeans.kernels.rows import HeldRows, Span
from polars_ml.steps.kmeans.kernels.sums import ClusterSums
from polars_ml.steps.kmeans.reading import DistanceUnits
from polars_ml.steps.kmeans.streaming import StreamedRows, checked, holds_all, rows_in_memory

EXACT_SILHOUETTE_ROWS = 10_000
_SAMPLED_ROWS = 5_000
_SAMPLED_ROWS_PER_CLUSTER = 20

_Fit: TypeAlias = tuple[Matrix, ClusterSums]


class Comparison(NamedTuple):
    """What each count achieves. Counts beyond the distinct rows are left out."""

    inertia: dict[int, float]  # Also for the counts just below and above them, if those exist.
    silhouette: Vector  # NaN for one cluster.
    n_scored: int  # The rows that the silhouettes are from.


def compare(
    data: Dataset, units: DistanceUnits, ks: list[int], seed: int, effort: Effort = "normal"
) -> Comparison:
    """Fit each of the rising ks as `KMeans` would. The data must have rows for the first."""
    factor = units.factor
    settings = Settings(effort, seed=seed)
    ks = [k for k in ks if k <= units.moments.n_rows]
    counts = sorted({max(ks[0] - 1, 1), *ks, min(ks[-1] + 1, units.moments.n_rows)})
    whole = rows_in_memory(data, units, counts[-1], seed)
    starter = Starter(whole, factor, counts[-1], settings)
    if holds_all(data, counts[-1]):

        def fit_held(k: int) -> _Fit:
            rows, run = finish(whole, factor, starter.centres(k), settings)
            rows.forget()  # Sums that were corrected pass by pass have gathered rounding.
            return run.centres, rows.assign(run.centres)

        fits = _fit_while_distinct(fit_held, counts, ks[0])
        scored = whole
    else:
        rows = StreamedRows(data, factor)
        found, coreset = checked(rows, starter, counts, settings, profiled=False)

        def fit_streamed(k: int) -> _Fit:
            centres, sums = found[counts.index(k)]
            if sums.counts.all():
                return centres, sums
            tol = settings.tol_for(rows.n, k, streamed=True)
            run = lloyd(rows, centres, settings.max_iter, tol, sums)
            return run.centres, run.sums

        fits = _fit_while_distinct(fit_streamed, counts, ks[0])
        scored = coreset.span()
    size = max(_SAMPLED_ROWS, _SAMPLED_ROWS_PER_CLUSTER * ks[-1])
    ks = [k for k in ks if k in fits]
    if scored.n > max(EXACT_SILHOUETTE_ROWS, size):
        centres, sums = fits[ks[-1]]
        sampler = Sampler.plan(size, sums.weights, sums.inertia, (seed, 5))
        scored = sampler.sample(HeldRows(scored, factor, len(centres)), centres).span()
    inertia = {k: sums.inertia_at_means(factor) for k, (_, sums) in fits.items()}
    means = [_mean_silhouette(scored, *fits[k], factor) for k in track(ks, "ChooseK", len(ks))]
    return Comparison(inertia, np.array(means), scored.n)


def _fit_while_distinct(
    fit: Callable[[int], _Fit], counts: Sequence[int], needed: int
) -> dict[int, _Fit]:
    """Fit the rising counts, up to the last for which there are distinct rows enough."""
    fits = {}
    for k in track(counts, "ChooseK", len(counts)):
        try:
            fits[k] = fit(k)
        except TooFewRowsError:
            if k <= needed:
                raise
            break
    return fits


def _mean_silhouette(span: Span, centres: Matrix, sums: ClusterSums, factor: Vector) -> float:
    labels = span.nearest(centres, factor)
    # A sample's clusters get their true weights, which takes out most of its noise.
    weights = span.weights_of(span.all)
    weights *= sums.weights[labels] / np.bincount(labels, weights)[labels]
    widths = silhouettes(span.source.columns, labels.astype(np.int64), weights, factor=factor)
    return float(np.average(widths, weights=weights))
