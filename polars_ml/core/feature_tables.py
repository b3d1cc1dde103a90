"""The tables that record which columns a step took, and how they become its features."""

from itertools import groupby

import numpy as np
import polars as pl

from polars_ml.core.tables import FLAG, INDEX, REAL, TEXT, Table, table
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.levels import Levels
from polars_ml.numerics.moments import Moments, Spread

MODEL_FEATURES = Table(
    "model_features",
    "One row per step and feature, in the order that the step took them.",
    feature=(TEXT, "A column, an element as in embedding[3], or a level as in country=UK."),
    column_name=(TEXT, "The column that holds the feature."),
    element=(INDEX, "The place in an Array or List column, from 0. NULL for other columns."),
    is_category=(FLAG, "Whether the column holds labels rather than numbers."),
    mean=(REAL, "The mean in the training rows. For a level, its share of them."),
    std=(REAL, "The standard deviation in the training rows."),
    missing_share=(REAL, "The fraction of training rows that miss the feature."),
    min=(REAL, "The least value in the training rows."),
    max=(REAL, "The greatest value in the training rows."),
    level=(TEXT, "The level that a 0/1 feature stands for. NULL for missing values or the pool."),
    is_pooled=(
        FLAG,
        "Whether it stands for all rare and unseen levels. NULL unless it is a level.",
    ),
    kind=(TEXT, "duration (read in days), list or boolean. NULL for any other column."),
)
SKIPPED_COLUMNS = Table(
    "skipped_columns",
    "One row per step and column that its default choice of columns passed over.",
    column_name=(TEXT, "The column."),
    dtype=(TEXT, "Its Polars type."),
)
FEATURE_TABLES = (MODEL_FEATURES, SKIPPED_COLUMNS)


def feature_tables(data: Dataset) -> dict[str, pl.DataFrame]:
    """Both tables, for the rows that the step has used."""
    moments = data.moments()
    spread = moments.by_column if data.intake.by_column else moments.complete
    tables = {"model_features": features_table(data.features, moments, spread)}
    if data.for_model and (skipped := data.passed_over):
        dtypes = [str(data.schema[name].base_type()) for name in skipped]
        tables["skipped_columns"] = table(SKIPPED_COLUMNS, column_name=skipped, dtype=dtypes)
    return tables


def features_table(features: Features, moments: Moments, spread: Spread) -> pl.DataFrame:
    """The `model_features` of a step: what it was given, in the order it was given."""
    kinds = {
        **dict.fromkeys(features.durations, "duration"),
        **dict.fromkeys(features.lists, "list"),
        **dict.fromkeys(features.flags, "boolean"),
    }
    origins = features.origins
    levels = features.levels
    numeric = table(
        MODEL_FEATURES,
        feature=features.names,
        column_name=[name for name, _ in origins],
        element=[None if name in levels else place for name, place in origins],
        is_category=[name in levels for name, _ in origins],
        mean=spread.mean,
        std=np.where(spread.count > 0, spread.std(), np.nan),
        missing_share=1 - moments.by_column.count / moments.n_weighted,
        min=np.broadcast_to(moments.low, len(origins)),
        max=np.broadcast_to(moments.high, len(origins)),
        level=[(*levels[n].kept, None)[i or 0] if n in levels else None for n, i in origins],
        is_pooled=[i == len(levels[n].kept) if n in levels else None for n, i in origins],
        kind=[kinds.get(name) for name, _ in origins],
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
    wanted = ("column_name", "element", "is_category", "level", "is_pooled", "kind")
    rows = zip(*(model_features.get_column(name).to_list() for name in wanted), strict=True)
    kinds: dict[str, str | None] = {}
    widths: dict[str, int] = {}
    categories: list[str] = []
    levels: dict[str, Levels] = {}
    for name, group in groupby(rows, lambda row: row[0]):
        own = list(group)
        _, element, is_category, _, is_pooled, kinds[name] = own[-1]
        if is_pooled is not None:
            levels[name] = Levels(tuple(row[3] for row in own if not row[4]), is_pooled)
        elif is_category:
            categories.append(name)
        elif element is not None:
            widths[name] = element + 1

    def of_kind(kind: str) -> frozenset[str]:
        return frozenset(name for name, own_kind in kinds.items() if own_kind == kind)

    return Features(
        tuple(kinds),
        widths,
        tuple(categories),
        levels,
        lists=of_kind("list"),
        durations=of_kind("duration"),
        flags=of_kind("boolean"),
    )
