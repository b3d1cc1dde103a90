"""A short way to the labels of small frames, one or many at a time.

There the passes and tallies of the full way would take several times as long as the search. It
makes the same search, and gives way unless the full way is sure to give the same labels.
"""

import numpy as np
import polars as pl

from polars_ml.data import checks
from polars_ml.data.blocks import spread_out, to_block
from polars_ml.data.dataset import Dataset
from polars_ml.data.in_place import measure_once
from polars_ml.numerics.arrays import Indices, Labels, Mask
from polars_ml.numerics.moments import reciprocal, spread_by_group
from polars_ml.steps.kmeans.kernels.fit import Settings, most_searched_whole
from polars_ml.steps.kmeans.kernels.groups import Groups, label_groups
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.reading import Units, held


def labels_of_one(data: Dataset, k: int, standardize: bool, settings: Settings) -> Labels | None:
    """Each row's cluster; or None if there are many rows, weights or gaps, or any doubt."""
    n, d = data.n_seen or 0, len(data.features.names)
    if data.weights is not None or not k < n <= most_searched_whole(d, k):
        return None
    measure_once(data)
    if data.moments().n_rows < n:
        return None
    units, labels = Units.of(data, k, standardize), np.empty(n, np.int32)
    sizes, totals = np.array([n]), np.array([units.total_inertia])
    one = Groups(held(data), 0 * sizes, sizes, units.factor[None], totals)
    return labels if label_groups(one, k, settings, labels)[0] else None


@np.errstate(over="ignore", invalid="ignore")
def labels_of_many(
    data: Dataset, bounds: Indices, k: int, standardize: bool, settings: Settings
) -> tuple[pl.Series, Mask] | None:
    """Each row's cluster within its group, and the groups for which those hold."""
    most = most_searched_whole(len(data.features.names), k)
    if data.weights is not None or np.diff(bounds).min() > most:
        return None
    columns, kept, is_done = data.whole[0], None, np.zeros(len(bounds) - 1, dtype=bool)
    if any(np.isnan(column.sum()) for column in columns):
        block = to_block(columns, data.features.names)
        columns, kept = block.values, block.kept
        bounds = bounds if kept is None else np.append(0, kept.cumsum())[bounds]
    filled = np.flatnonzero(np.diff(bounds))
    if not len(filled):
        return None
    starts, sizes = bounds[filled], np.diff(bounds)[filled]
    spread = spread_by_group(columns, np.append(starts, bounds[-1]))
    is_plain = (k < sizes) & (sizes <= most) & ~checks.may_refuse(spread).any(axis=1)
    factors = reciprocal(spread.std()) if standardize else np.ones(spread.squares.shape)
    if not standardize:  # Leave one group to give the warning.
        is_plain[np.flatnonzero(is_plain & checks.is_unscaled(spread, data.features))[:1]] = False
    totals, labels = np.vecdot(spread.squares, factors**2), np.zeros(bounds[-1], np.int32)
    plain = np.flatnonzero(is_plain)
    groups = Groups(Span.of(columns), starts[plain], sizes[plain], factors[plain], totals[plain])
    is_done[filled[plain]] = label_groups(groups, k, settings, labels)
    return spread_out(pl.Series(labels), kept), is_done
