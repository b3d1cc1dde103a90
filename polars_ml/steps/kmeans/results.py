"""The tables of a k-means fit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polars_ml.core.tables import CLUSTER_SUMMARY, INDEX, REAL, TEXT, Table, metrics_table, table
from polars_ml.numerics.arrays import Indices
from polars_ml.numerics.moments import reciprocal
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
CLUSTER_PROFILES = Table(
    "cluster_profiles",
    "One row per cluster and model input, in original units even after PCA.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    mean=(REAL, "The mean in the cluster."),
    overall_mean=(REAL, "The mean over all clusters."),
    z=(REAL, "The difference of the two, in overall standard deviations."),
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
            CLUSTER_CENTROIDS, **_keys(numbers, data.features.names), value=solution.centres.ravel()
        ),
        "cluster_profiles": table(
            CLUSTER_PROFILES,
            **_keys(numbers, data.inputs.names),
            mean=means.ravel(),
            overall_mean=np.tile(overall, len(numbers)),
            z=((means - overall) * reciprocal(std) + 0.0).ravel(),
        ),
    }


def steps_table(solution: "Solution") -> pl.DataFrame:
    """The `kmeans_steps` table. It takes one more pass."""
    path, inertia = solution.history()
    return table(
        KMEANS_STEPS,
        iteration=np.arange(len(path)).repeat(path[0].size),
        **_keys(np.tile(solution.numbers, len(path)), solution.data.features.names),
        value=path.ravel(),
        inertia=inertia.repeat(path[0].size),
    )


def _keys(numbers: Indices, names: Sequence[str]) -> dict[str, Any]:
    """Every cluster with every feature."""
    features = pl.Series(names, dtype=TEXT).gather(np.tile(np.arange(len(names)), len(numbers)))
    return {"cluster": numbers.repeat(len(names)), "feature": features}
