"""The tables of a mixture, and the way back from them to its density."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_ml.core.clusters import by_cluster_and_feature
from polars_ml.core.step import Fitted
from polars_ml.core.tables import COUNT, FLAG, INDEX, REAL, TEXT, Table, table
from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.steps.kmeans.results import CLUSTER_CENTROIDS
from polars_ml.steps.mixture.kernels.density import Density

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
    "One row per component and level of a categorical column.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "The level, as in country=UK."),
    probability=(REAL, "The probability of the level in the cluster."),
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


def density_tables(
    density: Density, centroids: Matrix, numbers: Indices, names: Sequence[str], covariance: str
) -> dict[str, pl.DataFrame]:
    """The tables that hold a density, whose components have these rising numbers."""
    numeric = pl.Series([names[place] for place in density.numeric], dtype=TEXT)
    d = len(numeric)
    firsts, seconds = np.diag_indices(d) if covariance == "diag" else np.indices((d, d))
    count = len(density.covariances)
    owners = pl.Series([None] if covariance == "tied" else numbers, dtype=INDEX)
    return {
        "mixture_components": table(
            MIXTURE_COMPONENTS, cluster=numbers, proportion=density.proportions
        ),
        "cluster_centroids": table(
            CLUSTER_CENTROIDS, **by_cluster_and_feature(numbers, names), value=centroids.ravel()
        ),
        "mixture_covariances": table(
            MIXTURE_COVARIANCES,
            cluster=owners.gather(np.arange(count).repeat(firsts.size)),
            feature=numeric.gather(np.tile(firsts.ravel(), count)),
            other=numeric.gather(np.tile(seconds.ravel(), count)),
            value=density.covariances.ravel(),
        ),
        "mixture_levels": table(
            MIXTURE_LEVELS,
            **by_cluster_and_feature(numbers, [names[place] for place in density.levels]),
            probability=density.probabilities.ravel(),
        ),
    }


def chosen_covariance(fitted: Fitted) -> str:
    """The kind of covariance that a fitted mixture has."""
    return str(fitted.tables["mixture_selection"].filter("is_chosen")["covariance"].item())


def density_of(fitted: Fitted) -> Density:
    """The density that a fitted mixture's tables hold."""
    place_of = {name: place for place, name in enumerate(fitted.features.names)}

    def places_in(name: str) -> Indices:
        features = fitted.tables[name]["feature"].unique(maintain_order=True)
        return np.array([place_of[feature] for feature in features], dtype=np.int64)

    proportions = fitted.vector("mixture_components", "proportion")
    numeric = places_in("mixture_covariances")
    levels = places_in("mixture_levels")
    k = len(proportions)
    d = len(numeric)
    shape = {"full": (k, d, d), "tied": (1, d, d), "diag": (k, d)}[chosen_covariance(fitted)]
    middles = (fitted.vector("model_features", "min") + fitted.vector("model_features", "max")) / 2
    return Density(
        proportions,
        numeric,
        fitted.vector("cluster_centroids", "value").reshape(k, -1)[:, numeric],
        fitted.vector("mixture_covariances", "value").reshape(shape),
        levels,
        middles[levels],
        fitted.vector("mixture_levels", "probability").reshape(k, len(levels)),
    )
