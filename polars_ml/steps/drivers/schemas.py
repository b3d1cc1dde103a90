"""What is known of an analysis before any row is read: its methods, drivers and tables."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from polars_ml.data.features import Features, Schema
from polars_ml.errors import InputError
from polars_ml.steps.tables import COUNT, INDEX, REAL, TEXT

LINEAR = ("pearson", "std_coef", "usefulness", "lmg", "johnson")
LEARNED = ("rf_gini", "permutation", "xgboost", "nn_permutation")
METHODS = (*LINEAR, *LEARNED, "beta_squared")
# Each learned model's methods: from its splits, and from shuffling.
MODELS = {
    "forest": ("rf_gini", "permutation"),
    "xgboost": ("xgboost", None),
    "nn": (None, "nn_permutation"),
}
MAX_EXACT_DRIVERS = 30
ALWAYS_EXACT_LOGISTIC = 10

# What the bootstrap says of a driver's share and rank.
INTERVALS: Schema = {
    "share_low": REAL,
    "share_high": REAL,
    "rank_low": INDEX,
    "rank_high": INDEX,
    "first_share": REAL,
}
DRIVER_RANKINGS: Schema = {
    "segment": TEXT,
    "rank": INDEX,
    "driver": TEXT,
    "share": REAL,
    "direction": INDEX,
    **dict.fromkeys(METHODS, REAL),
    "lmg_error": REAL,
    **INTERVALS,
    "mean": REAL,
    "r2": REAL,
    "n_rows": COUNT,
}
DRIVER_IMPORTANCE: Schema = {
    "segment": TEXT,
    "driver": TEXT,
    "method": TEXT,
    "value": REAL,
    "share": REAL,
    "rank": INDEX,
    "low": REAL,
    "high": REAL,
    **INTERVALS,
}
DRIVER_COEFFICIENTS: Schema = {
    "segment": TEXT,
    "term": TEXT,
    "driver": TEXT,
    "coef": REAL,
    "per_sd": REAL,
    "se": REAL,
    "p_value": REAL,
    "vif": REAL,
}

# Each driver's features: numeric ones and categorical columns.
Drivers: TypeAlias = dict[str, list[str]]


def drivers_of(features: Features, groups: Mapping[str, Sequence[str]]) -> Drivers:
    """The drivers in column order. A group stands where its first column does."""
    names = {column: [column] for column in features.columns if column not in features.widths}
    for name, (column, element) in zip(features.names, features.origins, strict=True):
        if element is not None:
            names.setdefault(column, []).append(name)
    group_of = {column: group for group, columns in groups.items() for column in columns}
    drivers: Drivers = {}
    for column in features.columns:
        for name in names[column]:
            if column not in group_of and name in groups:
                raise InputError(
                    f"{name!r} names both a group and a driver outside that group",
                    "rename the group.",
                )
            drivers.setdefault(group_of.get(column, name), []).append(name)
    return drivers
