"""A dataset as the rows that the k-means kernels take."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from polars_ml.core.scaling import Scaling
from polars_ml.data.blocks import Block, read_weights
from polars_ml.data.dataset import Dataset
from polars_ml.data.in_place import complete_in_place, rows_in_place
from polars_ml.numerics.arrays import Vector
from polars_ml.numerics.moments import Moments
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.kernels.streamed import (
    SAMPLE_ROWS_PER_CLUSTER,
    StreamedRows,
    first_sample,
    sample_size,
)

S = TypeVar("S")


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


def streamed(data: Dataset, factor: Vector) -> StreamedRows:
    """The usable rows of any source, block by block."""

    def read(summarize: Callable[[Span], S], merge: Callable[[S, S], S], *, inputs: bool) -> S:
        def of_block(block: Block) -> S:
            return summarize(Span.of(block.values, block.weights, block.number, block.inputs))

        return data.reduce(of_block, merge, inputs=inputs and data.upstream is not None)

    return StreamedRows(read, data.moments().n_rows, factor)


def holds_all(data: Dataset, k: int) -> bool:
    """Whether `rows_in_memory` gives every row, and not just a sample."""
    return data.in_memory or data.moments().n_rows <= sample_size(len(data.features.names), k)


def rows_in_memory(data: Dataset, units: DistanceUnits, k: int, seed: int) -> Span:
    """The usable rows, or of a large stream a sample for k clusters. That may take a pass."""
    if data.in_memory:
        return held(data)
    ready = None if holds_all(data, k) else data.sample()
    if ready is not None and ready.values.shape[1] >= SAMPLE_ROWS_PER_CLUSTER * k:
        return Span.of(ready.values, ready.weights)
    return first_sample(streamed(data, units.factor), units.moments.complete, k, seed)
