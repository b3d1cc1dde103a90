"""A dataset as the rows that the k-means kernels take."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from polars_ml.core.scaling import Scaling
from polars_ml.data.blocks import batch_rows, read_weights, slices
from polars_ml.data.dataset import Dataset
from polars_ml.data.in_place import complete_in_place, rows_in_place
from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.grouped import grouped_spread
from polars_ml.numerics.moments import Moments, Spread
from polars_ml.steps.kmeans.kernels.rows import HeldRows, Span
from polars_ml.threads import parallel_map


class DistanceUnits(NamedTuple):
    """The checked moments of the features, and the factors that distances give them."""

    moments: Moments
    factor: Vector
    scaling: Scaling

    @classmethod
    def of(cls, data: Dataset, k: int, standardize: bool) -> "DistanceUnits":
        """Measure the data, which must have rows enough for k clusters."""
        moments = data.require_rows(k, f"finding {k:,} cluster{'s' * (k > 1)}")
        scaling = Scaling.fit(data, standardize)
        return cls(moments, scaling.factor, scaling)

    @property
    def total_inertia(self) -> float:
        """The inertia of a single cluster."""
        return float(self.moments.complete.variance(0) @ self.factor**2) * self.moments.n_rows


def held(data: Dataset) -> Span:
    """The usable rows of data in memory. Clean columns are not copied."""
    moments = data.moments()
    is_whole = moments.n_rows == moments.n_seen
    if not (is_whole or data.features.widths):
        block = data.block()
        return Span.of(block.values, block.weights)
    weights = None if data.weights is None else read_weights(data.frame(), data.weights)
    if weights is not None:
        weights *= moments.weight_scale
    rows = rows_in_place(data)
    if is_whole:
        return Span.of(rows, weights)
    # Embeddings keep their own type, which a block would not.
    kept = complete_in_place(rows, data.features)
    kept = np.ones(rows.n, dtype=bool) if kept is None else kept
    at = np.flatnonzero(kept if weights is None else kept & (weights > 0))
    return Span.of(Span.of(rows).take(at), None if weights is None else weights[at])


def profile_held(data: Dataset, rows: HeldRows, centres: Matrix) -> Spread:
    """The spread of the model's inputs in each cluster, if all rows are held and just assigned."""
    inputs = data.inputs
    size = batch_rows(len(inputs.names))
    labels = rows.labels(centres)
    weights = rows.whole.weights

    def measure(batch: tuple[int, ColumnViews]) -> Spread:
        number, columns = batch
        own = slice(number * size, (number + 1) * size)
        own_weights = weights[own] if len(weights) else None
        return grouped_spread(columns, labels[own], len(centres), own_weights)

    batches = enumerate(map(inputs.read, slices(data.sample_inputs(rows.n), size)))
    return reduce(Spread.merge, parallel_map(measure, batches))
