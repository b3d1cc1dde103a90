"""The tables of a fitted latent-class model."""

import math

import numpy as np

from polars_ml.core.clusters import CLUSTER_SUMMARY
from polars_ml.core.tables import FLAG, INDEX, REAL, TEXT, Table, Tables, table
from polars_ml.steps.latent_class.estimation import Solution

CLASS_COEFFICIENTS = Table(
    "class_coefficients",
    "One row per latent class and feature.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    coef=(REAL, "The utility of one more unit of the feature."),
    se=(REAL, "The standard error of coef, from the full likelihood."),
    p_value=(REAL, "The two-sided p-value for a coefficient of 0."),
    attribute=(TEXT, "The column that the feature comes from."),
    level=(TEXT, "The level of a text attribute. Its base level has coef 0 and no se."),
)
ATTRIBUTE_IMPORTANCE = Table(
    "attribute_importance",
    "One row per latent class and attribute.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    attribute=(TEXT, "A column that describes the alternatives."),
    utility_range=(REAL, "The utility of its best value in the data, less that of its worst."),
    importance=(REAL, "That range as a share of the class's summed ranges."),
)
CLASS_SHARES = Table(
    "class_shares",
    "One row per latent class.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    share=(REAL, "Its estimated fraction of the population."),
    se=(REAL, "The standard error of share."),
    logit=(REAL, "The log of its share over that of the reference class."),
    logit_se=(REAL, "The standard error of logit."),
)
CLASS_SELECTION = Table(
    "class_selection",
    "One row per number of latent classes that was tried.",
    n_classes=(INDEX, "The number of classes."),
    loglik=(REAL, "The best log-likelihood found."),
    aic=(REAL, "The Akaike information criterion."),
    bic=(REAL, "The Bayesian information criterion, counted by persons."),
    n_params=(INDEX, "The number of free parameters."),
    converged=(FLAG, "Whether the fit converged."),
    is_best=(FLAG, "Whether the model keeps this number of classes."),
)


def of_solutions(solutions: list[Solution], best: Solution, names: list[str]) -> Tables:
    """The selection table of all the solutions, and the other tables of the best."""
    clusters, errors = np.arange(len(best.shares)), best.errors
    z = np.abs(best.coefficients / errors.coefficients).ravel()
    return {
        "cluster_summary": table(
            CLUSTER_SUMMARY, cluster=clusters, n_rows=best.members, share=best.shares
        ),
        "class_coefficients": table(
            CLASS_COEFFICIENTS,
            cluster=clusters.repeat(len(names)),
            feature=names * len(clusters),
            coef=best.coefficients.ravel(),
            se=errors.coefficients.ravel(),
            p_value=[math.erfc(value / math.sqrt(2)) for value in z],
        ),
        "class_shares": table(
            CLASS_SHARES,
            cluster=clusters,
            share=best.shares,
            se=errors.shares,
            logit=np.log(np.fmax(best.shares / best.shares[0], 1e-300)),
            logit_se=[None, *errors.logits[1:]],
        ),
        "class_selection": table(
            CLASS_SELECTION,
            n_classes=[len(solution.shares) for solution in solutions],
            is_best=[solution is best for solution in solutions],
            **{
                name: [getattr(solution, name) for solution in solutions]
                for name in ("loglik", "aic", "bic", "n_params", "converged")
            },
        ),
    }
