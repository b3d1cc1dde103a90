"""The tables of a key-driver analysis."""

from polars_ml.core.tables import COUNT, INDEX, REAL, TEXT, Table
from polars_ml.steps.drivers.methods import METHODS

_SEGMENT = (TEXT, "The `by` values as text, then a class such as cluster=2. NULL without either.")
_DRIVER = (TEXT, "A column, or the name of a group of columns.")
_LABEL = (TEXT, "The driver's wording from `labels`, or else its name. NULL without `labels`.")

# What the bootstrap says of a driver's share and rank.
INTERVALS = {
    "share_low": (REAL, "The lower end of the 95% bootstrap interval of share."),
    "share_high": (REAL, "The upper end of the 95% bootstrap interval of share."),
    "rank_low": (INDEX, "The better end of the 95% bootstrap interval of rank."),
    "rank_high": (INDEX, "The worse end of the 95% bootstrap interval of rank."),
    "first_share": (REAL, "The fraction of bootstrap resamples in which the driver ranks first."),
}
DRIVER_RANKINGS = Table(
    "driver_rankings",
    "One row per segment and driver. A method that was not run is NULL.",
    segment=_SEGMENT,
    rank=(INDEX, "The place by share, from 1."),
    driver=_DRIVER,
    label=_LABEL,
    share=(REAL, "Its fraction of the importance by the method in ranked_by."),
    direction=(INDEX, "The sign of its effect; 0 if unclear. NULL for a group or a category."),
    **{name: (REAL, method.comment) for name, method in METHODS.items()},
    lmg_error=(REAL, "The sampling error of lmg, where it is not exact."),
    **INTERVALS,
    mean=(REAL, "The mean of all who answered. NULL for a group or a category."),
    r2=(REAL, "The R² of the regression on all drivers."),
    n_rows=(COUNT, "The rows used in the segment, unweighted."),
    n_respondents=(COUNT, "The respondents behind those rows. NULL without `respondent`."),
    ranked_by=(TEXT, "The method behind share and rank."),
)
DRIVER_IMPORTANCE = Table(
    "driver_importance",
    "One row per segment, driver and method.",
    segment=_SEGMENT,
    driver=_DRIVER,
    label=_LABEL,
    method=(TEXT, "The method, named as its column in driver_rankings."),
    value=(REAL, "The importance, in the units of the method."),
    share=(REAL, "Its fraction of the importance by this method."),
    rank=(INDEX, "The place by this method, from 1."),
    low=(REAL, "The lower end of the 95% bootstrap interval of value."),
    high=(REAL, "The upper end of the 95% bootstrap interval of value."),
    **INTERVALS,
)
DRIVER_COEFFICIENTS = Table(
    "driver_coefficients",
    "One row per segment and term of the regression on all drivers.",
    segment=_SEGMENT,
    term=(TEXT, "The intercept, a column, or one level of a categorical column."),
    driver=(TEXT, "The driver that the term belongs to. NULL for the intercept or a control."),
    coef=(REAL, "The coefficient."),
    per_sd=(REAL, "The coefficient times the standard deviation of the term."),
    se=(REAL, "The standard error of coef."),
    p_value=(REAL, "The two-sided p-value for a coefficient of 0."),
    vif=(REAL, "The variance inflation factor."),
)
DRIVER_DIFFERENCES = Table(
    "driver_differences",
    "One row per pair of segments and driver, under `by` and `bootstrap`.",
    segment=_SEGMENT,
    other=(TEXT, "The segment that it is compared with."),
    driver=_DRIVER,
    label=_LABEL,
    difference=(REAL, "The driver's share in segment, less its share in other."),
    low=(REAL, "The lower end of the 95% interval of difference."),
    high=(REAL, "The upper end of the 95% interval of difference."),
    p_value=(REAL, "From the bootstrap standard error, Holm-adjusted over the table."),
)
DRIVER_SEGMENTS = Table(
    "driver_segments",
    "One row per segment and column that defines it: each `by` column, and a target of classes.",
    segment=_SEGMENT,
    column_name=(TEXT, "A `by` column, or the target."),
    value=(TEXT, "Its value in the segment, as text. For the target, the class that counts as 1."),
    number=(REAL, "That value as a number, if a `by` column holds numbers. Durations are in days."),
)
DRIVER_EFFECTS = Table(
    "driver_effects",
    "One row per segment and part of a prediction: the baseline, a number, or a category's level.",
    segment=_SEGMENT,
    driver=(TEXT, "The driver or control that it counts toward. NULL for the baseline."),
    feature=(TEXT, "A column, or one element of an Array column. NULL for the baseline."),
    kind=(TEXT, "baseline, number, level, or other for the levels that are not listed."),
    level=(TEXT, "The value of a category. NULL for its missing value, and for other kinds."),
    mean=(REAL, "The mean of a number."),
    effect=(REAL, "What it adds; for a number, per unit above its mean. In log-odds if logistic."),
)
TABLES = (
    DRIVER_RANKINGS,
    DRIVER_IMPORTANCE,
    DRIVER_COEFFICIENTS,
    DRIVER_DIFFERENCES,
    DRIVER_SEGMENTS,
    DRIVER_EFFECTS,
)
