"""ChooseK: the inertia and silhouette of k-means for each of several k."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.registry import step
from polars_ml.core.step import Analysis, Fitted
from polars_ml.core.tables import COUNT, FLAG, INDEX, REAL, Table, Tables, metrics_table, table
from polars_ml.data.arguments import whole_number, whole_numbers
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema
from polars_ml.numerics.arrays import Vector
from polars_ml.steps.kmeans.step import check_cluster_count
from polars_ml.threads import kept_threads

K_SELECTION = Table(
    "k_selection",
    "One row per number of clusters that was tried.",
    k=(INDEX, "The number of clusters."),
    inertia=(REAL, "The sum of squared distances to the nearest centroid."),
    silhouette=(REAL, "The mean silhouette. NULL for one cluster."),
    is_elbow=(FLAG, "Whether this k is the elbow of the inertia curve."),
    is_best_silhouette=(FLAG, "Whether this k has the highest silhouette."),
    silhouette_rows=(COUNT, "The rows on which the silhouette was measured."),
    is_sampled=(FLAG, "Whether the silhouette is estimated from a sample."),
)

_NO_INERTIA = 1e-24  # As a share of the total, less than this is rounding.


@step("ChooseK")
class ChooseK(Analysis):
    """The step of `frame.ml.choose_k`, which describes the options."""

    ks: int | Iterable[int]
    columns: Columns | None = None
    _: KW_ONLY
    standardize: bool = False
    weights: str | None = None
    seed: int = 0

    TABLES: ClassVar = (K_SELECTION,)
    ROLES: ClassVar = ("weights",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.ks, range) and self.ks:
            check_cluster_count("ks", max(self.ks[0], self.ks[-1]))  # Before it is spelled out.
        ks = whole_numbers("ks", self.ks)
        check_cluster_count("ks", ks[-1])
        whole_number("seed", self.seed, 0)
        object.__setattr__(self, "ks", ks)

    def learn(self, data: Dataset) -> Tables:
        selection, moments = self.result(data), data.moments()
        return {
            "model_metrics": metrics_table(moments.n_rows, moments.n_seen),
            "k_selection": selection,
        }

    def result_schema(self, features: Features) -> Schema:
        return K_SELECTION

    def result(self, data: Dataset) -> pl.DataFrame:
        from polars_ml.steps.kmeans.comparing import compare
        from polars_ml.steps.kmeans.reading import Units

        ks = whole_numbers("ks", self.ks)
        units = Units.of(data, ks[-1], self.standardize)
        with kept_threads():
            inertia, silhouette, n_scored = compare(data, units, ks, int(self.seed))
        scored = ~np.isnan(silhouette)
        best = ks[int(np.nanargmax(silhouette))] if scored.any() else None
        elbow = _elbow(ks, inertia, units.total_inertia)
        return table(
            K_SELECTION,
            k=ks,
            inertia=[inertia[k] for k in ks],
            silhouette=silhouette,
            is_elbow=[k == elbow for k in ks],
            is_best_silhouette=[k == best for k in ks],
            silhouette_rows=[n_scored if has else None for has in scored],
            is_sampled=(scored & (n_scored < units.moments.n_rows)).tolist(),
        )

    def headline(self, fitted: Fitted) -> str:
        selection = fitted.tables["k_selection"]
        parts = [f"the elbow is at k={k}" for k in selection.filter("is_elbow")["k"]]
        for k, value in selection.filter("is_best_silhouette")["k", "silhouette"].rows():
            parts.append(f"the silhouette is best at k={k} ({value:.3f})")
        return ", ".join(parts)


def _elbow(ks: list[int], inertia: dict[int, float], total: float) -> int:
    """The k whose fall in log inertia is the largest multiple of the fall that follows it.

    inertia also holds the counts just outside ks, so that either end can be the elbow.
    """
    if exact := [k for k in ks if inertia[k] <= total * _NO_INERTIA]:
        return exact[0]
    counts = np.array(sorted(inertia))
    logs: Vector = np.log([max(inertia[k], total * _NO_INERTIA) for k in counts])
    falls = np.maximum(-np.diff(logs) / np.diff(counts), 1e-12)
    sharpness = dict(zip(counts[1:-1].tolist(), falls[:-1] / falls[1:], strict=True))
    return max(ks, key=lambda k: sharpness.get(k, 0.0))
