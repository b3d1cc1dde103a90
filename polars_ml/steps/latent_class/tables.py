"""The tables of a fitted latent-class model."""

import math

import numpy as np

from polars_ml.data.features import Schema
from polars_ml.steps.latent_class.estimation import Solution
from polars_ml.steps.tables import CLUSTER_SUMMARY, FLAG, INDEX, REAL, TEXT, Tables, table

CLASS_COEFFICIENTS: Schema = {
    "cluster": INDEX,
    "feature": TEXT,
    "coef": REAL,
    "se": REAL,
    "p_value": REAL,
}
CLASS_SHARES: Schema = {
    "cluster": INDEX,
    "share": REAL,
    "se": REAL,
    "logit": REAL,
    "logit_se": REAL,
}
CLASS_SELECTION: Schema = {
    "n_classes": INDEX,
    "loglik": REAL,
    "aic": REAL,
    "bic": REAL,
    "n_params": INDEX,
    "converged": FLAG,
    "is_best": FLAG,
}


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
