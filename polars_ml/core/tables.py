"""The tables that several steps share, and how any table is built."""

from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.features import Features, Schema
from polars_ml.numerics.arrays import Vector
from polars_ml.numerics.moments import Moments, Spread

Tables: TypeAlias = Mapping[str, pl.DataFrame]

TEXT, REAL, FLAG = pl.String(), pl.Float64(), pl.Boolean()
INDEX, COUNT = pl.Int32(), pl.Int64()


class Table(Mapping[str, pl.DataType]):
    """The declaration of a result table, which also serves as its schema.

    `comment` says what one row is, and each column is given as `name=(type, comment)`. The
    store derives its table and views from this, so a table is declared nowhere else.
    """

    def __init__(self, name: str, comment: str, /, **columns: tuple[pl.DataType, str]) -> None:
        self.name = name
        self.comment = comment
        self.comments = {column: text for column, (_, text) in columns.items()}
        self._types = {column: dtype for column, (dtype, _) in columns.items()}

    def __getitem__(self, column: str) -> pl.DataType:
        return self._types[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)


MODEL_METRICS = Table(
    "model_metrics",
    "One row per step, segment and figure.",
    segment=(TEXT, "The value of the `by` column, as text. NULL without `by`."),
    metric=(TEXT, "The name of the figure, such as n_rows, n_dropped, inertia or r2."),
    value=(REAL, "The figure."),
)
MODEL_FEATURES = Table(
    "model_features",
    "One row per step and feature, in the order that the step took them.",
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    column_name=(TEXT, "The column that holds the feature."),
    element=(INDEX, "The place in an Array column, from 0. NULL for other columns."),
    is_category=(FLAG, "Whether the column holds labels rather than numbers."),
    mean=(REAL, "The mean in the training rows."),
    std=(REAL, "The standard deviation in the training rows."),
    missing_share=(REAL, "The fraction of training rows that miss the feature."),
)
FEATURE_SCALING = Table(
    "feature_scaling",
    "One row per feature of a step that standardizes.",
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    mean=(REAL, "What is subtracted."),
    std=(REAL, "What the difference is divided by. 0 for a constant, which becomes 0."),
)
CLUSTER_SUMMARY = Table(
    "cluster_summary",
    "One row per cluster or latent class.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    n_rows=(COUNT, "The training rows in it, unweighted. Persons, for a latent class."),
    share=(REAL, "Its weighted fraction of the whole."),
    inertia=(REAL, "The sum of squared distances to its centroid. NULL for a latent class."),
)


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
