"""The tables of a fitted latent-class model."""

import math

import numpy as np

from polars_ml.core.clusters import CLUSTER_SUMMARY, by_cluster_and_feature
from polars_ml.core.tables import FLAG, INDEX, REAL, TEXT, Table, Tables, table
from polars_ml.data.schema import unique
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.steps.latent_class.coding import Coding
from polars_ml.steps.latent_class.estimation import ClassFit

CLASS_COEFFICIENTS = Table(
    "class_coefficients",
    "One row per latent class and feature.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "A column, an element as in embedding[3], or a level as in brand=Acme."),
    coef=(REAL, "The utility of one more unit of the feature."),
    se=(REAL, "The standard error of coef. Under weights, it is clustered by person."),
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
CLASS_COVARIANCE = Table(
    "class_covariance",
    "One row per latent class and pair of features that have an estimated coefficient.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "The first feature."),
    other=(TEXT, "The second feature."),
    covariance=(REAL, "The sampling covariance of their coefficients."),
)
TABLES = (CLASS_COEFFICIENTS, ATTRIBUTE_IMPORTANCE, CLASS_COVARIANCE, CLASS_SHARES, CLASS_SELECTION)


def of_coefficients(best: ClassFit, coding: Coding, ranges: Vector) -> Tables:
    """The tables of the part-worths. `ranges` are those of the features' values."""
    n_classes = len(best.shares)
    clusters = np.arange(n_classes)
    covariance = best.errors.covariance
    coef = np.tile(np.where(coding.occurs, 0.0, np.nan), (n_classes, 1))
    coef[:, coding.estimated] = best.coefficients
    se = np.full(coef.shape, np.nan)
    se[:, coding.estimated] = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    attributes = unique(coding.owners)
    utility = np.column_stack([_utility_range(coef, name, coding, ranges) for name in attributes])
    names = coding.estimated_names
    return {
        "class_coefficients": table(
            CLASS_COEFFICIENTS,
            **by_cluster_and_feature(clusters, coding.names),
            coef=coef.ravel(),
            se=se.ravel(),
            p_value=[math.erfc(z / math.sqrt(2)) for z in np.abs(coef / se).ravel()],
            attribute=coding.owners * n_classes,
            level=coding.levels * n_classes,
        ),
        "attribute_importance": table(
            ATTRIBUTE_IMPORTANCE,
            cluster=clusters.repeat(len(attributes)),
            attribute=attributes * n_classes,
            utility_range=utility.ravel(),
            importance=(utility * reciprocal(utility.sum(axis=1))[:, None]).ravel(),
        ),
        "class_covariance": table(
            CLASS_COVARIANCE,
            **by_cluster_and_feature(clusters, [name for name in names for _ in names]),
            other=names * len(names) * n_classes,
            covariance=covariance.ravel(),
        ),
    }


def _utility_range(coef: Matrix, attribute: str, coding: Coding, ranges: Vector) -> Vector:
    """By class. The level for choosing nothing is left out, since no product has it."""
    places = [j for j, owner in enumerate(coding.owners) if owner == attribute]
    if coding.levels[places[0]] is None:
        spans: Vector = np.abs(coef[:, places[0]]) * ranges[places[0]]
        return spans
    real = [j for j in places if coding.occurs[j] and not coding.is_none[j]]
    return np.ptp(coef[:, real] * ranges[real], axis=1) if real else np.zeros(len(coef))


def of_classes(solutions: list[ClassFit], best: ClassFit) -> Tables:
    """The selection table of all the solutions, and the shares of the best."""
    clusters = np.arange(len(best.shares))
    return {
        "cluster_summary": table(
            CLUSTER_SUMMARY, cluster=clusters, n_rows=best.members, share=best.shares
        ),
        "class_shares": table(
            CLASS_SHARES,
            cluster=clusters,
            share=best.shares,
            se=best.errors.shares,
            logit=np.log(np.fmax(best.shares / best.shares[0], 1e-300)),
            logit_se=[None, *best.errors.logits[1:]],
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
