"""The tables of a mixture."""

from polars_ml.core.step import Fitted
from polars_ml.core.tables import COUNT, FLAG, INDEX, REAL, TEXT, Table

MIXTURE_COMPONENTS = Table(
    "mixture_components",
    "One row per component of a mixture.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    proportion=(REAL, "The mixing proportion: the mean probability of the cluster over all rows."),
)
MIXTURE_COVARIANCES = Table(
    "mixture_covariances",
    "One row per component and pair of numeric features; of a diagonal mixture, per feature.",
    cluster=(INDEX, "The cluster. NULL if the covariance is tied, and so the same in all."),
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    other=(TEXT, "The second feature. The same one, for a variance."),
    value=(REAL, "The covariance, in the units that the step was given."),
)
MIXTURE_LEVELS = Table(
    "mixture_levels",
    "One row per component and level of a categorical column, or value of a two-valued one.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "A level, as in country=UK, or a feature of two values."),
    value=(REAL, "The value that the feature has: 1 for a level, unless a step has rescaled it."),
    probability=(REAL, "The probability of that in the cluster."),
)
MIXTURE_SELECTION = Table(
    "mixture_selection",
    "One row per number of components and kind of covariance that was tried.",
    k=(INDEX, "The number of components."),
    covariance=(TEXT, "full, tied or diag."),
    loglik=(REAL, "The log-likelihood."),
    n_params=(COUNT, "The number of free parameters."),
    bic=(REAL, "-2 loglik + n_params ln(n_rows). Lower is better."),
    is_chosen=(FLAG, "Whether this is the model's mixture."),
)


def chosen_covariance(fitted: Fitted) -> str:
    """The kind of covariance that a fitted mixture has."""
    return str(fitted.tables["mixture_selection"].filter("is_chosen")["covariance"].item())
