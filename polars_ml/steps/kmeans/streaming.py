"""Fit k-means to rows that do not fit in memory, in as few passes as will do.

A large sample is fitted in memory. One pass then measures that fit on all rows, and draws a
second sample by distance from it: a small, far cluster that the first one missed stands out
there. More passes follow only while they pay.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from polars_ml.data.blocks import Block
from polars_ml.data.dataset import Dataset
from polars_ml.data.reservoir import most_rows
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.grouped import grouped_spread
from polars_ml.steps.kmeans.kernels.coreset import Coreset, Sampler
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.fit import Starter, refine
from polars_ml.steps.kmeans.kernels.rows import FitRows, Span
from polars_ml.steps.kmeans.kernels.sums import ClusterSums
from polars_ml.steps.kmeans.reading import DistanceUnits, held

S = TypeVar("S")

_SAMPLE_ROWS_PER_CLUSTER = 100
_CHECK_SHARE = 1 / 8  # The second sample's size, against the first's.
_WORTH_A_PASS = 5e-4


class StreamedRows(FitRows):
    """Rows that are read anew for each pass. Any pass may be the last, so each profiles them."""

    def __init__(self, data: Dataset, factor: Vector) -> None:
        super().__init__(data.moments().n_rows, factor)
        self._data = data

    def reduce(self, summarize: Callable[[Span], S], merge: Callable[[S, S], S]) -> S:
        return self._data.reduce(lambda block: summarize(_span_of(block)), merge)

    def assign(self, centres: Matrix) -> ClusterSums:
        return self.survey([centres], profiled=True)[0][0]

    def survey(
        self, solutions: Sequence[Matrix], sampler: Sampler | None = None, *, profiled: bool = False
    ) -> tuple[list[ClusterSums], list[Coreset]]:
        """Assign to several sets of centres in one pass, and draw by distance from the last."""
        factor = self.factor

        def summarize(block: Block) -> tuple[list[ClusterSums], list[Coreset]]:
            span = _span_of(block)
            all_sums = []
            for centres in solutions:
                labels, squares, sums = span.measure(centres, factor)
                if block.inputs is not None:
                    profile = grouped_spread(block.inputs, labels, len(centres), block.weights)
                    sums = replace(sums, profile=profile)
                all_sums.append(sums)
            return all_sums, [] if sampler is None else [sampler.draw(span, labels, squares)]

        return self._data.reduce(
            summarize,
            lambda a, b: (list(map(ClusterSums.merge, a[0], b[0])), a[1] + b[1]),
            inputs=profiled and self._data.upstream is not None,
        )


def _span_of(block: Block) -> Span:
    return Span.of(block.values, block.weights, block.number)


def _sample_size(d: int, k: int) -> int:
    """The rows of a first sample. A source with no more is simply held."""
    return max(most_rows(d), _SAMPLE_ROWS_PER_CLUSTER * k)


def holds_all(data: Dataset, k: int) -> bool:
    """Whether `rows_in_memory` gives every row, and not just a sample."""
    return data.in_memory or data.moments().n_rows <= _sample_size(len(data.features.names), k)


def rows_in_memory(data: Dataset, units: DistanceUnits, k: int, seed: int) -> Span:
    """The usable rows, or of a large stream a sample for k clusters. That may take a pass."""
    if data.in_memory:
        return held(data)
    ready = None if holds_all(data, k) else data.sample()
    if ready is not None and ready.values.shape[1] >= _SAMPLE_ROWS_PER_CLUSTER * k:
        return Span.of(ready.values, ready.weights)
    # Draw by distance from the mean, or take all the rows if they are few.
    rows = StreamedRows(data, units.factor)
    size = _sample_size(len(rows.factor), k)
    sampler = Sampler.plan(size, np.array([float(rows.n)]), units.total_inertia, (seed, 3))
    if rows.n <= size:
        sampler = replace(sampler, by_cluster=np.array([np.inf]))
    return sampler.sample(rows, units.moments.complete.mean[None]).span()


def checked(
    rows: StreamedRows, starter: Starter, ks: Sequence[int], settings: Settings, *, profiled: bool
) -> tuple[list[tuple[Matrix, ClusterSums]], Coreset]:
    """Centres for each of the rising ks with their sums over all rows, and the second sample."""
    factor = rows.factor
    solutions = [refine(starter.whole, factor, starter.centres(k), settings)[1] for k in ks]
    size = int(_sample_size(len(factor), ks[-1]) * _CHECK_SHARE)
    sampler = Sampler.from_pilot(size, starter.whole, solutions[-1], factor, (settings.seed, 4))
    all_sums, parts = rows.survey(solutions, sampler, profiled=profiled)
    found = list(zip(solutions, all_sums, strict=True))
    sample = Coreset.join(parts)

    span = sampler.mend(starter.whole, sample, solutions[-1], factor, starter.whole.n / rows.n)
    second = Starter(span, factor, ks[-1], settings)
    challengers = {}
    for place, k in enumerate(ks):
        theirs, challenger = refine(span, factor, second.centres(k), settings)
        if theirs < refine(span, factor, solutions[place], settings)[0] * (1 - _WORTH_A_PASS):
            challengers[place] = challenger
    if challengers:
        all_sums, _ = rows.survey(list(challengers.values()), profiled=profiled)
        for (place, challenger), sums in zip(challengers.items(), all_sums, strict=True):
            if sums.inertia_at_means(factor) < found[place][1].inertia_at_means(factor):
                found[place] = challenger, sums
    return found, sample
