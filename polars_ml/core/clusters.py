"""Steps that assign clusters, and the tables that all of them share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.step import Fitted, Transformer
from polars_ml.core.tables import COUNT, INDEX, REAL, TEXT, Table, Tables, table
from polars_ml.data.blocks import read_weights
from polars_ml.data.dataset import Dataset
from polars_ml.numerics.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.numerics.grouped import grouped_spread
from polars_ml.numerics.moments import Spread, reciprocal

CLUSTER_SUMMARY = Table(
    "cluster_summary",
    "One row per cluster or latent class.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    n_rows=(COUNT, "The training rows in it, unweighted. Persons, for a latent class."),
    share=(REAL, "Its weighted fraction of the whole."),
    inertia=(REAL, "The sum of squared distances to its centroid. NULL but for k-means."),
)
CLUSTER_PROFILES = Table(
    "cluster_profiles",
    "One row per cluster and model input, in original units behind any preparation or PCA.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    feature=(TEXT, "A column, an element as in embedding[3], or a level as in country=UK."),
    mean=(REAL, "The mean in the cluster. For a level, its share of the cluster."),
    overall_mean=(REAL, "The mean over all clusters."),
    z=(REAL, "The difference of the two, in overall standard deviations."),
)
CLUSTER_NAMES = Table(
    "cluster_names",
    "One row per cluster that was given a name.",
    cluster=(INDEX, "The cluster, numbered from 0."),
    cluster_name=(TEXT, "Its name."),
)


class Clusterer(Transformer):
    """A step whose first output is each row's cluster: an Int32 from 0, named `cluster`.

    That is all it takes to be profiled, named, drawn, watched for drift and listed in a store's
    `cluster_membership`. Unless `learn` gives `cluster_summary`, one more pass makes that and
    `cluster_profiles`.
    """

    @classmethod
    def table_schemas(cls) -> dict[str, Table]:
        shared = (CLUSTER_SUMMARY, CLUSTER_PROFILES, CLUSTER_NAMES)
        return {**super().table_schemas(), **{each.name: each for each in shared}}

    def fit_to(self, data: Dataset) -> Fitted:
        fitted = super().fit_to(data)
        if fitted.tables["cluster_summary"].height or not data.for_model:
            return fitted
        return Fitted(fitted.step, {**fitted.tables, **describe_clusters(fitted, data)})


def cluster_column(fitted: Fitted) -> str:
    """The name of a fitted clusterer's `cluster` output, with any prefix."""
    return next(iter(fitted.outputs))


def names_of(fitted: Fitted) -> dict[int, str]:
    """The names that a fitted step's clusters have, by number."""
    names = fitted.tables.get("cluster_names")
    return {} if names is None else dict(names.iter_rows())


def named(clusters: pl.Series, names: dict[int, str]) -> pl.Series:
    """The column `cluster_name` for a column `cluster`. It is null where there is no name."""
    texts = clusters.alias("").replace_strict(names, default=None, return_dtype=pl.String)
    return texts.alias(f"{clusters.name}_name")


def describe_clusters(fitted: Fitted, data: Dataset) -> Tables:
    """`cluster_summary` and `cluster_profiles`, from a pass in which the step labels its rows."""
    inputs = data.inputs
    weights = data.weights
    upstream = data.upstream

    def read(given: pl.DataFrame, raw: pl.DataFrame) -> tuple[ColumnViews, Indices, Vector | None]:
        labels = fitted.compute(given)[0].cast(pl.Int64).fill_null(-1).to_numpy()
        raw = raw if upstream is None else upstream.clean(raw)
        # The last column has no gaps, so that it counts each cluster's rows.
        return [*inputs.read(raw), np.zeros(len(raw))], labels, read_weights(given, weights)

    def summarize(batch: tuple[ColumnViews, Indices, Vector | None]) -> Spread:
        columns, labels, given = batch
        return grouped_spread(columns, labels, int(labels.max(initial=0)) + 1, given)

    spread = data.reduce_with_raw(read, summarize, _merged)
    numbers = np.flatnonzero(spread.count[:, -1])
    sizes = spread.take(numbers)
    profile = sizes.columns(slice(-1))
    overall = profile.pooled()
    return {
        "cluster_summary": table(
            CLUSTER_SUMMARY,
            cluster=numbers,
            n_rows=sizes.count[:, -1].astype(np.int64),
            share=sizes.weight[:, -1] / sizes.weight[:, -1].sum(),
        ),
        "cluster_profiles": profiles_table(
            numbers, inputs.names, profile.mean, overall.mean, overall.std()
        ),
    }


def _merged(first: Spread, second: Spread) -> Spread:
    """Batches differ in the highest cluster that they have seen."""
    k = max(len(first.count), len(second.count))

    def padded(spread: Spread) -> Spread:
        arrays = (spread.count, spread.weight, spread.origin, spread.offset, spread.squares)
        return Spread(*(np.pad(array, [(0, k - len(array)), (0, 0)]) for array in arrays))

    return padded(first).merge(padded(second))


def profiles_table(
    numbers: Indices, names: Sequence[str], means: Matrix, overall: Vector, std: Vector
) -> pl.DataFrame:
    """The `cluster_profiles` of these clusters' means (k, d) of the model's inputs."""
    return table(
        CLUSTER_PROFILES,
        **by_cluster_and_feature(numbers, names),
        mean=means.ravel(),
        overall_mean=np.tile(overall, len(numbers)),
        z=((means - overall) * reciprocal(std) + 0.0).ravel(),
    )


def by_cluster_and_feature(numbers: Indices, names: Sequence[str]) -> dict[str, Any]:
    """The columns `cluster` and `feature` of a table that has every cluster with every feature."""
    features = pl.Series(names, dtype=TEXT).gather(np.tile(np.arange(len(names)), len(numbers)))
    return {"cluster": numbers.repeat(len(names)), "feature": features}
