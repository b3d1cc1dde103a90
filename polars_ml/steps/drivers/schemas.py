"""What is known of an analysis before any row is read: its methods, drivers and tables."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from polars_ml.core.tables import COUNT, INDEX, REAL, TEXT, Table
from polars_ml.data.features import Features, Schema
from polars_ml.errors import InputError
from polars_ml.steps.drivers.methods import METHODS

# What the bootstrap says of a driver's share and rank.
INTERVALS: Schema = {
    "share_low": REAL,
    "share_high": REAL,
    "rank_low": INDEX,
    "rank_high": INDEX,
    "first_share": REAL,
}
DRIVER_RANKINGS = Table(
    "driver_rankings",
    "One row per segment and driver. A method that was not run is NULL.",
    segment=(TEXT, "The value of the `by` column, as text. NULL without `by`."),
    rank=(INDEX, "The place by share, from 1."),
    driver=(TEXT, "A column, or the name of a group of columns."),
    share=(REAL, "Its fraction of the importance by lmg, or else by the first method."),
    direction=(INDEX, "The sign of its coefficient, 1 or -1. NULL for a group or a category."),
    **{name: (REAL, method.comment) for name, method in METHODS.items()},
    lmg_error=(REAL, "The sampling error of lmg, where it is not exact."),
    share_low=(REAL, "The lower end of the 95% bootstrap interval of share."),
    share_high=(REAL, "The upper end of the 95% bootstrap interval of share."),
    rank_low=(INDEX, "The better end of the 95% bootstrap interval of rank."),
    rank_high=(INDEX, "The worse end of the 95% bootstrap interval of rank."),
    first_share=(REAL, "The fraction of bootstrap resamples in which the driver ranks first."),
    mean=(REAL, "The mean of the driver. NULL for a group or a category."),
    r2=(REAL, "The R² of the regression on all drivers."),
    n_rows=(COUNT, "The rows used in the segment, unweighted."),
)
DRIVER_IMPORTANCE = Table(
    "driver_importance",
    "One row per segment, driver and method.",
    segment=(TEXT, "The value of the `by` column, as text. NULL without `by`."),
    driver=(TEXT, "A column, or the name of a group of columns."),
    method=(TEXT, "The method, named as its column in driver_rankings."),
    value=(REAL, "The importance, in the units of the method."),
    share=(REAL, "Its fraction of the importance by this method."),
    rank=(INDEX, "The place by this method, from 1."),
    low=(REAL, "The lower end of the 95% bootstrap interval of value."),
    high=(REAL, "The upper end of the 95% bootstrap interval of value."),
    share_low=(REAL, "The lower end of the 95% bootstrap interval of share."),
    share_high=(REAL, "The upper end of the 95% bootstrap interval of share."),
    rank_low=(INDEX, "The better end of the 95% bootstrap interval of rank."),
    rank_high=(INDEX, "The worse end of the 95% bootstrap interval of rank."),
    first_share=(REAL, "The fraction of bootstrap resamples in which the driver ranks first."),
)
DRIVER_COEFFICIENTS = Table(
    "driver_coefficients",
    "One row per segment and term of the regression on all drivers.",
    segment=(TEXT, "The value of the `by` column, as text. NULL without `by`."),
    term=(TEXT, "The intercept, a column, or one level of a categorical column."),
    driver=(TEXT, "The driver that the term belongs to. NULL for the intercept."),
    coef=(REAL, "The coefficient."),
    per_sd=(REAL, "The coefficient times the standard deviation of the term."),
    se=(REAL, "The standard error of coef."),
    p_value=(REAL, "The two-sided p-value for a coefficient of 0."),
    vif=(REAL, "The variance inflation factor."),
)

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
