"""The tables of a k-means fit."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polars_ml.core.clusters import CLUSTER_SUMMARY, by_cluster_and_feature, profiles_table
from polars_ml.core.tables import INDEX, REAL, TEXT, Table, metrics_table, table
from polars_ml.steps.kmeans.kernels.sums import DISTANCE, INERTIA
from polars_ml.steps.kmeans.match import Pairing

if TYPE_CHECKING:
    from polars_ml.steps.kmeans.solving import Solution

CLUSTER_CENTROIDS = Table(
    "cluster_centroids",
    "One row per cluster and feature.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    value=(REAL, "The centroid, in the units that the step was given."),
)
KMEANS_STEPS = Table(
    "kmeans_steps",
    "One row per Lloyd iteration, cluster and feature, with history=True.",
    iteration=(INDEX, "The iteration of the winning run. 0 is its start."),
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    value=(REAL, "The centroid at that iteration."),
    inertia=(REAL, "The total inertia at that iteration."),
)


def tables_of(solution: "Solution", pairing: Pairing | None) -> dict[str, pl.DataFrame]:
    """The tables that every fit has."""
    data = solution.data
    sums = solution.sums
    numbers = solution.numbers
    moments = solution.units.moments
    total = solution.units.total_inertia
    return {
        "model_metrics": metrics_table(
            moments.n_rows,
            moments.n_seen,
            inertia=sums.inertia,
            total_inertia=total,
            explained_share=max(1 - sums.inertia / total, 0.0) if total else np.nan,
            mean_distance=sums.values[:, DISTANCE].sum() / sums.weights.sum(),
            n_iterations=len(solution.run.path) - 1,
            converged=solution.converged,
            **({} if pairing is None else pairing.figures),
        ),
        **({} if pairing is None else pairing.tables),
        "cluster_summary": table(
            CLUSTER_SUMMARY,
            cluster=numbers,
            n_rows=sums.counts.astype(np.int64),
            share=sums.weights / sums.weights.sum(),
            inertia=sums.values[:, INERTIA],
        ),
        "cluster_centroids": table(
            CLUSTER_CENTROIDS,
            **by_cluster_and_feature(numbers, data.features.names),
            value=solution.centres.ravel(),
        ),
    }


def profiles_of(solution: "Solution") -> pl.DataFrame:
    """The `cluster_profiles` table."""
    return profiles_table(solution.numbers, solution.data.inputs.names, *solution.profile())


def steps_table(solution: "Solution") -> pl.DataFrame:
    """The `kmeans_steps` table. It takes one more pass."""
    path, inertia = solution.history()
    return table(
        KMEANS_STEPS,
        iteration=np.arange(len(path)).repeat(path[0].size),
        **by_cluster_and_feature(
            np.tile(solution.numbers, len(path)), solution.data.features.names
        ),
        value=path.ravel(),
        inertia=inertia.repeat(path[0].size),
    )
