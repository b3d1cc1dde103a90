"""The tables that several steps share, and how any table is built."""

from collections.abc import Mapping
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.features import Features, Schema
from polars_ml.kernels.arrays import Vector
from polars_ml.kernels.moments import Moments, Spread

Tables: TypeAlias = Mapping[str, pl.DataFrame]

TEXT, REAL, FLAG = pl.String(), pl.Float64(), pl.Boolean()
INDEX, COUNT = pl.Int32(), pl.Int64()

MODEL_METRICS: Schema = {"segment": TEXT, "metric": TEXT, "value": REAL}
MODEL_FEATURES: Schema = {
    "feature": TEXT,
    "column_name": TEXT,
    "element": INDEX,
    "is_category": FLAG,
    "mean": REAL,
    "std": REAL,
    "missing_share": REAL,
}
FEATURE_SCALING: Schema = {"feature": TEXT, "mean": REAL, "std": REAL}
CLUSTER_SUMMARY: Schema = {"cluster": INDEX, "n_rows": COUNT, "share": REAL, "inertia": REAL}


def table(schema: Schema, /, **columns: Any) -> pl.DataFrame:
    """A table of this schema from arrays or lists. NaN, and columns not given, become null."""
    if unknown := columns.keys() - schema.keys():
        raise KeyError(f"not in the table's schema: {sorted(unknown)}")
    height = len(next(iter(columns.values()), ()))
    return pl.DataFrame(
        [_column(name, columns.get(name, [None] * height), dtype) for name, dtype in schema.items()]
    )


def _column(name: str, values: Any, dtype: pl.DataType) -> pl.Series:
    if dtype == REAL:
        # The copy also keeps a table from sharing memory with an array that changes later.
        return pl.Series(name, np.array(values, dtype=np.float64), nan_to_null=True)
    return pl.Series(name, values.copy() if isinstance(values, np.ndarray) else values, dtype)


def metrics_table(n_rows: int, n_seen: int, **figures: float) -> pl.DataFrame:
    """The `model_metrics` of a step without segments."""
    figures = {"n_rows": n_rows, "n_dropped": n_seen - n_rows, **figures}
    return table(MODEL_METRICS, metric=list(figures), value=list(figures.values()))


def scaling_table(features: Features, mean: Vector, std: Vector) -> pl.DataFrame:
    """The `feature_scaling` of a step that standardizes."""
    return table(FEATURE_SCALING, feature=features.names, mean=mean, std=std)


def features_table(features: Features, moments: Moments, spread: Spread) -> pl.DataFrame:
    """The `model_features` of a step: what it was given, in the order it was given."""
    numeric = table(
        MODEL_FEATURES,
        feature=features.names,
        column_name=[column for column, _ in features.origins],
        element=[element for _, element in features.origins],
        is_category=[False] * len(features.names),
        mean=spread.mean,
        std=np.where(spread.count > 0, spread.std(), np.nan),
        missing_share=1 - moments.by_column.count / moments.n_weighted,
    )
    if not features.categories:
        return numeric
    labels = list(features.categories)
    rest = table(
        MODEL_FEATURES, feature=labels, column_name=labels, is_category=[True] * len(labels)
    )
    place = pl.col("column_name").cast(pl.Enum(features.columns))
    return pl.concat([numeric, rest]).sort(place, maintain_order=True)


def features_from(model_features: pl.DataFrame) -> Features:
    """The features that a `model_features` table describes."""
    columns, elements, are_categories = (
        model_features.get_column(name).to_list()
        for name in ("column_name", "element", "is_category")
    )
    return Features(
        tuple(dict.fromkeys(columns)),
        {name: i + 1 for name, i in zip(columns, elements, strict=True) if i is not None},
        tuple(compress(columns, are_categories)),
    )
