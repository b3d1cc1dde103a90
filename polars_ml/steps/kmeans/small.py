"""A short way to the labels of a small, ordinary frame, such as one group of many.

There the passes, tallies and checks of the full way would take four times as long as the search.
It makes the same search, and gives way unless the full way is sure to give the same labels.
"""

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.kernels.kmeans.fit import Settings, Starter, search_size
from polars_ml.kernels.kmeans.order import by_size
from polars_ml.kernels.kmeans.rows import Span
from polars_ml.kernels.kmeans.tally import Labels
from polars_ml.kernels.moments import reciprocal
from polars_ml.steps.kmeans.reading import Units

_MAX_ROWS = 2000


@np.errstate(over="ignore", invalid="ignore")
def labels_of_small(data: Dataset, k: int, standardize: bool, settings: Settings) -> Labels | None:
    """Each row's cluster; or None if there are many rows, weights or gaps, or any doubt."""
    frame, d = data.frame(), len(data.features.names)
    n = frame.height
    if data.weights is not None or not k < n <= min(_MAX_ROWS, search_size(n, d, k)):
        return None
    values = np.asarray(data.features.read(frame))
    deviations = values - np.add.reduce(values, axis=1, keepdims=True) / n
    squares = np.vecdot(deviations, deviations)
    listed = squares.tolist()
    total, least = sum(listed), min(listed)
    if not total < 1e200:
        return None
    factor = np.ones(d)
    rounding = 1e-10 * n * max(x * x for x in values[:, 0].tolist())
    if data.guessed or least < max(1e-200, rounding, 0 if standardize else total / 2500):
        factor = Units.of(
            data, k, standardize
        ).factor  # Something may call for an error or warning.
    elif standardize:
        factor = reciprocal(np.sqrt(squares / (n - 1)))

    starter = Starter(Span.of(values), factor, k, settings)
    best, labels = starter.search.polished(starter.optima(k)[1])
    [[inertia, gain]], [masses] = best.outcomes.tolist(), best.masses
    # Where no row can gain by moving, each is nearer to its own centre by far more than rounding.
    if gain or 0 in masses.tolist() or inertia < 1e-12 * (n * d if standardize else total):
        return None
    order = by_size(masses, best.centres[0])
    return order.argsort().astype(np.int32).take(labels)
