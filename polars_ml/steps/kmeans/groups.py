"""The labels of many small groups at once, for expressions.

Fitted one by one, their checks and tables would take several times as long as the search. This
makes the same search, and gives way unless a group's own fit is sure to give the same labels.
"""

import numpy as np
import polars as pl

from polars_ml.core.scaling import Scaling
from polars_ml.data import checks
from polars_ml.data.blocks import spread_out, to_block
from polars_ml.data.dataset import Dataset
from polars_ml.numerics.arrays import ColumnViews, Indices, Labels, Mask
from polars_ml.numerics.grouped import grouped_spread, labels_of
from polars_ml.numerics.moments import Spread
from polars_ml.steps.kmeans.kernels.effort import Settings
from polars_ml.steps.kmeans.kernels.fit import most_searched_whole
from polars_ml.steps.kmeans.kernels.groups import RowGroups, label_groups
from polars_ml.steps.kmeans.kernels.rows import Span
from polars_ml.steps.kmeans.outliers import are_tiny, blame


@np.errstate(over="ignore", invalid="ignore")
def labels_of_many(
    data: Dataset, bounds: Indices, k: int, standardize: bool, settings: Settings
) -> tuple[pl.Series, Mask] | None:
    """Each row's cluster within its group, and the groups for which those hold."""
    most = most_searched_whole(len(data.features.names), k)
    if data.weights is not None or np.diff(bounds).min() > most:
        return None
    columns = data.whole[0]
    kept = None
    if any(np.isnan(column.sum()) for column in columns):
        block = to_block(columns, data.features.names)
        columns = block.values
        kept = block.kept
        bounds = bounds if kept is None else np.append(0, kept.cumsum())[bounds]
    sizes = np.diff(bounds)
    if not (sizes > k).any():
        return None
    spread = grouped_spread(columns, labels_of(bounds), len(sizes))
    is_plain = (k < sizes) & (sizes <= most) & ~checks.may_refuse(spread).any(axis=1)
    factors = np.ones(spread.squares.shape)
    if standardize:
        factors = Scaling.standard(spread, data.features).factor
    else:  # Leave one group to give the warning.
        is_plain[np.flatnonzero(is_plain & checks.is_unscaled(spread, data.features))[:1]] = False
    plain = np.flatnonzero(is_plain)
    totals = np.vecdot(spread.squares, factors**2)
    groups = RowGroups(Span.of(columns), bounds[plain], sizes[plain], factors[plain], totals[plain])
    labels = np.zeros(bounds[-1], np.int32)
    is_done = np.zeros(len(sizes), dtype=bool)
    is_done[plain] = label_groups(groups, k, settings, labels)
    is_done[_with_outliers(columns, bounds, labels, k, spread, is_done)[:1]] = False
    return spread_out(pl.Series(labels), kept), is_done


def _with_outliers(
    columns: ColumnViews, bounds: Indices, labels: Labels, k: int, spread: Spread, is_done: Mask
) -> Indices:
    """The groups whose own fits would warn of outliers."""
    cells = labels_of(bounds) * np.int64(k) + labels
    counts = np.bincount(cells, minlength=len(is_done) * k).reshape(-1, k).astype(np.float64)
    which = np.flatnonzero(is_done & are_tiny(counts).any(axis=1))
    if not len(which):
        return which
    means = grouped_spread(columns, cells, counts.size).mean.reshape(len(counts), k, -1)
    held = blame(counts[which], counts[which], means[which], spread.take(which))
    return which[held.any(axis=(1, 2))]
