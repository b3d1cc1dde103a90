"""How well k-means finds the same clusters again in bootstrap resamples of the rows."""

from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from polars_ml.data.dataset import Dataset
from polars_ml.errors import TooFewRowsError
from polars_ml.numerics.arrays import Labels, Matrix, Vector
from polars_ml.progress import track
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.fit import find_centres
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.usable_sample import usable_sample
from polars_ml.threads import share_out

_SAMPLE_ROWS = 10_000
_SAMPLE_ROWS_PER_CLUSTER = 40
_MOST_PARTNERS = 50  # Each resample is compared with at most so many later ones.


def stability(
    data: Dataset, factor: Vector, ks: list[int], resamples: int, settings: Settings
) -> Vector:
    """For each k, the mean adjusted Rand index between the resamples' labels of the same rows.

    This is the reproducibility of Dolnicar and Leisch (2010). It is NaN for one cluster, and if
    fewer than two resamples have k distinct rows.
    """
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * ks[-1])
    block = usable_sample(data, size, settings.seed)
    weights = np.ones(block.values.shape[1]) if block.weights is None else block.weights
    weights = weights / weights.mean()
    found = np.full(len(ks), np.nan)
    for place, k in enumerate(track(ks, "ChooseK", len(ks))):
        if k > 1:
            label = partial(_labels, block.values, weights, factor, k, settings)
            labels = [each for each in share_out(label, range(resamples)) if each is not None]
            pairs = (
                p for p in combinations(range(len(labels)), 2) if p[1] - p[0] <= _MOST_PARTNERS
            )
            if indices := [_adjusted_rand(labels[i], labels[j], weights, k) for i, j in pairs]:
                found[place] = np.mean(indices)
    return found


def _labels(
    values: Matrix, weights: Vector, factor: Vector, k: int, settings: Settings, number: int
) -> Labels | None:
    """Every row's cluster, by a fit to one resample."""
    n = len(weights)
    rng = np.random.default_rng([settings.seed, number])
    counts = np.bincount(rng.integers(n, size=n), minlength=n)
    drawn = np.flatnonzero(counts)
    if len(drawn) < k:
        return None
    # Seeds of their own, or the search's luck would repeat and pass for stability.
    own = settings._replace(seed=int(rng.integers(1 << 31)))
    resample = Span.of(values.take(drawn, axis=1), (weights * counts)[drawn])
    try:
        centres = find_centres(resample, factor, k, own)
    except TooFewRowsError:
        return None
    return Span.of(values).nearest(centres, factor)


def _adjusted_rand(first: Labels, second: Labels, weights: Vector, k: int) -> float:
    """Hubert and Arabie's (1985) index, with a pair of rows weighted by the product of theirs."""

    def pairs_within(labels: NDArray[np.integer]) -> float:
        return float((np.bincount(labels, weights) ** 2).sum() - weights @ weights)

    cells = first * k + second
    both = pairs_within(cells if k * k <= len(cells) else np.unique(cells, return_inverse=True)[1])
    in_first = pairs_within(first)
    in_second = pairs_within(second)
    expected = in_first * in_second / pairs_within(np.zeros_like(first))
    most = (in_first + in_second) / 2
    return (both - expected) / (most - expected) if most > expected else 1.0
