"""The table of a profile."""

from polars_ml.core.tables import COUNT, INDEX, REAL, TEXT, Table

GROUP_PROFILES = Table(
    "group_profiles",
    "One row per group and feature, or per group and level of a categorical feature.",
    group=(TEXT, "The value of the `by` column, as text."),
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    level=(TEXT, "The level of a categorical feature. NULL for a numeric one."),
    mean=(REAL, "The mean in the group. For a level, the fraction of the group that has it."),
    overall_mean=(REAL, "The same over all groups."),
    index=(REAL, "100 times mean over overall_mean. NULL unless that is above 0."),
    p_value=(
        REAL,
        "The test of the group against the other rows, Holm-adjusted over the table. "
        "NULL for a feature that the same model clustered on.",
    ),
    z=(REAL, "mean less overall_mean, in overall standard deviations."),
    n_rows=(COUNT, "The group's rows that have the feature, unweighted."),
    cluster=(INDEX, "The group as a number, if `by` is the same model's cluster."),
)
