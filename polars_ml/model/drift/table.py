"""The table of `Model.drift`, and the rule that marks its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_ml.core.tables import FLAG, INDEX, REAL, TEXT, Table, table
from polars_ml.numerics.arrays import Vector
from polars_ml.numerics.significance import holm

DRIFT = Table(
    "model_drift",
    "One row per figure that compares a batch with the model's training rows.",
    metric=(
        TEXT,
        "mean, std, missing_share, distribution or level_share of a feature; "
        "share of a cluster; or mean_distance.",
    ),
    feature=(TEXT, "An input column, or one element of an Array column. NULL for clusters."),
    cluster=(INDEX, "The cluster, for a share."),
    training=(REAL, "The figure in the training rows."),
    current=(REAL, "The figure in the batch."),
    shift=(
        REAL,
        "The change: in training standard deviations for a mean, relative for std and "
        "mean_distance, and a difference otherwise.",
    ),
    drifted=(FLAG, "Whether the shift is both large and beyond chance."),
    level=(TEXT, "The level, for a level_share. (other) pools the rare and the new ones."),
    quantile=(REAL, "For a distribution, the value at which the cumulative shares differ most."),
    p_value=(REAL, "The chance of such a shift without any drift, Holm-adjusted over the table."),
)

# A shift is marked if it passes its threshold, and its adjusted p-value is below FALSE_ALARMS.
# Rows come in this order.
THRESHOLDS = {
    "mean": 0.25,
    "std": 0.5,
    "missing_share": 0.05,
    "distribution": 0.05,
    "level_share": 0.05,
    "share": 0.05,
    "mean_distance": 0.25,
}
FALSE_ALARMS = 0.02  # Of batches. The tests are approximate, and 5% is what is promised.


@dataclass(frozen=True)
class Figures:
    """Rows of the table that have one metric. The p-values are not yet adjusted."""

    metric: str
    training: Vector
    current: Vector
    shift: Vector
    p_value: Vector
    feature: Sequence[str] | None = None
    cluster: Sequence[int] | None = None
    level: Sequence[str] | None = None
    quantile: Vector | None = None


def marked(parts: Sequence[Figures]) -> pl.DataFrame:
    """The whole table."""
    parts = sorted(parts, key=lambda part: list(THRESHOLDS).index(part.metric))

    def joined(name: str) -> list[object]:
        given = ((getattr(part, name), len(part.shift)) for part in parts)
        return [x for values, n in given for x in ([None] * n if values is None else values)]

    metrics = [part.metric for part in parts for _ in part.shift]
    p_values = holm(np.concatenate([part.p_value for part in parts]))
    is_large = np.concatenate([np.abs(part.shift) > THRESHOLDS[part.metric] for part in parts])
    names = ("feature", "cluster", "training", "current", "shift", "level", "quantile")
    return table(
        DRIFT,
        metric=metrics,
        drifted=is_large & (p_values < FALSE_ALARMS),
        p_value=p_values,
        **{name: joined(name) for name in names},
    )
