"""Fit several counts of clusters to one dataset, sharing its copy, its samples and its passes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.errors import TooFewRowsError
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.silhouette import silhouettes
from polars_ml.progress import track
from polars_ml.steps.kmeans.kernels.fit import Settings, Starter, finish
from polars_ml.steps.kmeans.kernels.lloyd import lloyd
from polars_ml.steps.kmeans.kernels.rows import HeldRows, Span
from polars_ml.steps.kmeans.kernels.sampling import Sampler
from polars_ml.steps.kmeans.kernels.streamed import STREAMED_TOL, checked
from polars_ml.steps.kmeans.kernels.tally import Tally
from polars_ml.steps.kmeans.reading import Units, holds_all, rows_in_memory, streamed

EXACT_SILHOUETTE_ROWS = 10_000
_SAMPLED_ROWS, _SAMPLED_ROWS_PER_CLUSTER = 5_000, 20


class Comparison(NamedTuple):
    """What each count achieves."""

    inertia: dict[int, float]  # Also for the counts just below and above those asked for.
    silhouette: Vector  # NaN for one cluster.
    n_scored: int  # The rows that the silhouettes are from.


def compare(data: Dataset, units: Units, ks: list[int], seed: int) -> Comparison:
    """Fit each of the rising ks as `KMeans` would."""
    counts, settings = sorted({max(ks[0] - 1, 1), *ks, ks[-1] + 1}), Settings(seed=seed)
    starter = Starter(
        rows_in_memory(data, units, counts[-1], seed), units.factor, counts[-1], settings
    )
    size = max(_SAMPLED_ROWS, _SAMPLED_ROWS_PER_CLUSTER * ks[-1])
    if holds_all(data, counts[-1]):
        fits = _fit_held(starter, units.factor, counts, settings)
        scored = starter.whole
        if scored.n > max(EXACT_SILHOUETTE_ROWS, size):
            centres, tally = fits[ks[-1]]
            sampler = Sampler.plan(size, tally.weights, tally.inertia, (seed, 5))
            scored = sampler.sample(HeldRows(scored, units.factor, ks[-1]), centres).span()
    else:
        rows = streamed(data, units.factor)
        found, sample = checked(rows, starter, counts, settings, profiled=False)
        fits = dict(zip(counts, found, strict=True))
        for k in ks:
            if not fits[k][1].counts.all():
                run = lloyd(rows, fits[k][0], settings.max_iter, STREAMED_TOL, fits[k][1])
                fits[k] = run.centres, run.tally
        scored = sample.span(size / len(sample.weights))
    inertia = {k: fits[k][1].inertia_at_means(units.factor) if k in fits else 0.0 for k in counts}
    means = [
        _mean_silhouette(scored, *fits[k], units.factor) for k in track(ks, "ChooseK", len(ks))
    ]
    return Comparison(inertia, np.array(means), scored.n)


def _fit_held(
    starter: Starter, factor: Vector, counts: Sequence[int], settings: Settings
) -> dict[int, tuple[Matrix, Tally]]:
    fits = {}
    for k in track(counts, "ChooseK", len(counts)):
        try:
            rows, run = finish(starter.whole, factor, starter.centres(k), settings)
        except TooFewRowsError:
            if k < counts[-1]:
                raise
        else:  # The last count was not asked for, and may be more than there are distinct rows.
            rows.forget()
            fits[k] = run.centres, rows.tally(run.centres)
    return fits


def _mean_silhouette(span: Span, centres: Matrix, tally: Tally, factor: Vector) -> float:
    labels, _ = span.nearest(centres, factor, measured=False)
    # A sample's clusters get their true weights, which takes out most of its noise.
    weights = span.weights_of(np.arange(span.n))
    weights *= tally.weights[labels] / np.bincount(labels, weights)[labels]
    widths = silhouettes(span.source.columns, labels.astype(np.int64), weights, factor=factor)
    return float(np.average(widths, weights=weights))
