"""The inertia that k-means reaches on data like the user's, but without clusters.

This is the gap statistic (Tibshirani, Walther and Hastie 2001) with a Gaussian copula for the
reference. A uniform reference takes any skew for clusters.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from polars_ml.data.dataset import Dataset
from polars_ml.errors import InputError, TooFewRowsError, quoted
from polars_ml.numerics.arrays import Mask, Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.fit import find_centres
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.usable_sample import usable_sample
from polars_ml.threads import share_out

_REFERENCES = 8
_SAMPLE_ROWS = 5_000
_SAMPLE_ROWS_PER_CLUSTER = 40
# A gap counts if it is this large, and this many standard deviations of the references.
_CLEAR_GAP = 0.1
_CLEAR_Z = 3.0


class Gaps(NamedTuple):
    """For each k, the references' mean log inertia less the data's, and whether that is clear."""

    values: Vector
    are_clear: Mask


def gaps(data: Dataset, factor: Vector, ks: list[int], settings: Settings) -> Gaps:
    """Compare a sample of the rows with references that have its margins and correlations."""
    if categories := data.features.one_hot_groups:
        raise InputError(
            f"`reference` needs numeric columns, but {quoted(categories)} holds categories",
            "leave that out, or judge the clusters by `resamples=20`.",
        )
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * ks[-1])
    block = usable_sample(data, size, settings.seed)
    values = block.values
    if block.weights is not None:  # Systematic resampling leaves rows of equal weight.
        ends = np.cumsum(block.weights)
        points = (np.arange(len(ends)) + 0.5) * ends[-1] / len(ends)
        values = values.take(ends.searchsorted(points), axis=1)
    curve = partial(_log_inertia, factor=factor, ks=ks, settings=settings)
    ordered = np.sort(values, axis=1)
    root = _correlation_root(values, ordered)

    def reference_curve(number: int) -> Vector:
        rng = np.random.default_rng([settings.seed, number])
        normal = root @ rng.normal(size=(root.shape[1], values.shape[1]))
        return curve(np.take_along_axis(ordered, normal.argsort(axis=1).argsort(axis=1), axis=1))

    references = np.array(share_out(reference_curve, range(_REFERENCES)))
    found = references.mean(axis=0) - curve(values)
    spread = references.std(axis=0, ddof=1) * np.sqrt(1 + 1 / _REFERENCES)
    return Gaps(found, found > np.maximum(_CLEAR_GAP, _CLEAR_Z * spread))


def _correlation_root(values: Matrix, ordered: Matrix) -> Matrix:
    """A matrix whose product with its transpose is the correlations of the normal scores."""
    midranks = [
        (column.searchsorted(x, "left") + column.searchsorted(x, "right")) / 2
        for x, column in zip(values, ordered, strict=True)
    ]
    scores = ndtri(np.array(midranks) / values.shape[1])
    scores -= scores.mean(axis=1, keepdims=True)
    scores *= reciprocal(np.linalg.norm(scores, axis=1))[:, None]
    return np.asarray(np.linalg.qr(scores.T, mode="r")).T


def _log_inertia(values: Matrix, factor: Vector, ks: list[int], settings: Settings) -> Vector:
    """It is NaN from the k that leaves no inertia."""
    rows = Span.of(values)
    logs = np.full(len(ks), np.nan)
    for place, k in enumerate(ks):
        try:
            centres = find_centres(rows, factor, min(k, rows.n), settings)
        except TooFewRowsError:
            break
        inertia = rows.measure(centres, factor)[2].inertia
        logs[place] = np.log(inertia) if inertia else np.nan
    return logs
