"""The tables of a k-means fit."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polars_ml.core.clusters import CLUSTER_SUMMARY, by_cluster_and_feature, profiles_table
from polars_ml.core.tables import INDEX, REAL, TEXT, Table, metrics_table, table
from polars_ml.steps.kmeans.kernels.tally import DISTANCE, INERTIA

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


def tables_of(solution: "Solution") -> dict[str, pl.DataFrame]:
    """The tables that every fit has."""
    data, tally, numbers = solution.data, solution.tally, solution.numbers
    moments, total = solution.units.moments, solution.units.total_inertia
    means, overall, std = solution.profile()
    return {
        "model_metrics": metrics_table(
            moments.n_rows,
            moments.n_seen,
            inertia=tally.inertia,
            total_inertia=total,
            explained_share=max(1 - tally.inertia / total, 0.0) if total else np.nan,
            mean_distance=tally.sums[:, DISTANCE].sum() / tally.weights.sum(),
            n_iterations=len(solution.run.path) - 1,
            converged=solution.converged,
        ),
        "cluster_summary": table(
            CLUSTER_SUMMARY,
            cluster=numbers,
            n_rows=tally.counts.astype(np.int64),
            share=tally.weights / tally.weights.sum(),
            inertia=tally.sums[:, INERTIA],
        ),
        "cluster_centroids": table(
            CLUSTER_CENTROIDS,
            **by_cluster_and_feature(numbers, data.features.names),
            value=solution.centres.ravel(),
        ),
        "cluster_profiles": profiles_table(numbers, data.inputs.names, means, overall, std),
    }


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
