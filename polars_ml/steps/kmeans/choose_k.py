"""ChooseK: the inertia and silhouette of k-means for each of several k."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
import polars as pl

from polars_ml.core.registry import step
from polars_ml.core.step import Analysis, Fitted
from polars_ml.core.tables import COUNT, FLAG, INDEX, REAL, Table, Tables, table
from polars_ml.data.arguments import at_most, one_of, whole_number, whole_numbers
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError, LimitError
from polars_ml.numerics.arrays import Vector
from polars_ml.steps.kmeans import charts
from polars_ml.steps.kmeans.kernels.effort import BUDGETS, Effort, Settings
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
    stability=(REAL, "The mean adjusted Rand index between resamples. NULL without resamples."),
    reference_inertia=(
        REAL,
        "The inertia of data with the same margins and correlations, and no clusters. "
        "NULL without reference=True.",
    ),
    beats_reference=(FLAG, "Whether the inertia is clearly lower than that."),
)

MAX_CLUSTERS_IN_ALL = 50_000
MAX_RESAMPLES = 1_000

_NO_INERTIA = 1e-24  # As a share of the total, less than this is rounding.
_CLEAR_ELBOW = 1.5


@step("ChooseK")
class ChooseK(Analysis):
    """The step of `frame.ml.choose_k`, which describes the options."""

    ks: int | Iterable[int]
    columns: Columns | None = None
    _: KW_ONLY
    standardize: bool = False
    weights: str | None = None
    resamples: int = 0
    reference: bool = False
    effort: Effort = "normal"
    seed: int = 0

    TABLES: ClassVar = (K_SELECTION,)
    ROLES: ClassVar = ("weights",)
    CHARTS: ClassVar = charts.CHOOSE_K_CHARTS

    def __post_init__(self) -> None:
        super().__post_init__()
        ks = whole_numbers("ks", self.ks)
        check_cluster_count("ks", ks[-1])
        resamples = whole_number("resamples", self.resamples, 0)
        at_most("resamples", resamples, MAX_RESAMPLES, "20 to 100 give a steady mean.")
        if resamples == 1:
            raise InputError(
                "`resamples` must be 0 or at least 2, since they are compared in pairs"
            )
        if sum(ks) > MAX_CLUSTERS_IN_ALL:
            raise LimitError(
                f"the counts in `ks` add up to {sum(ks):,}, which is over {MAX_CLUSTERS_IN_ALL:,}",
                "try a few that are far apart, as in `[10, 100, 1000]`, then those near the best.",
            )
        one_of("effort", self.effort, BUDGETS)
        whole_number("seed", self.seed, 0)
        object.__setattr__(self, "ks", ks)

    def learn(self, data: Dataset) -> Tables:
        return {K_SELECTION.name: self._selection(data)}

    def result_schema(self, features: Features) -> Schema:
        unused = [] if self.resamples else ["stability"]
        unused += [] if self.reference else ["reference_inertia", "beats_reference"]
        return {name: dtype for name, dtype in K_SELECTION.items() if name not in unused}

    def result(self, data: Dataset) -> pl.DataFrame:
        return self._selection(data).select(list(self.result_schema(data.features)))

    def _selection(self, data: Dataset) -> pl.DataFrame:
        from polars_ml.steps.kmeans.comparing import compare
        from polars_ml.steps.kmeans.reading import DistanceUnits

        ks = whole_numbers("ks", self.ks)
        units = DistanceUnits.of(data, ks[0], self.standardize)
        with kept_threads():
            inertia, silhouette, n_scored = compare(data, units, ks, int(self.seed), self.effort)
            ks = [k for k in ks if k in inertia]
            optional = self._optional_columns(data, units.factor, {k: inertia[k] for k in ks})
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
            **optional,
        )

    def _optional_columns(
        self, data: Dataset, factor: Vector, inertia: dict[int, float]
    ) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        ks = list(inertia)
        settings = Settings(self.effort, seed=int(self.seed))
        if self.resamples:
            from polars_ml.steps.kmeans.stability import stability

            columns["stability"] = stability(data, factor, ks, int(self.resamples), settings)
        if self.reference:
            from polars_ml.steps.kmeans.reference_curve import gaps

            found = gaps(data, factor, ks, settings)
            columns["reference_inertia"] = np.exp(found.values) * list(inertia.values())
            columns["beats_reference"] = found.are_clear
        return columns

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
    exact = [k for k in sorted(inertia) if inertia[k] <= total * _NO_INERTIA]
    counts = np.array(sorted(inertia.keys() - exact))
    logs: Vector = np.log([inertia[k] for k in counts])
    falls = np.maximum(-np.diff(logs) / np.diff(counts), 1e-12)
    sharpness = dict(zip(counts[1:-1].tolist(), falls[:-1] / falls[1:], strict=True))
    sharpest = max(ks, key=lambda k: sharpness.get(k, 0.0))
    # A cluster for each distinct row leaves no inertia, whether or not the rows have clusters.
    if exact and exact[0] in ks and sharpness.get(sharpest, 0.0) < _CLEAR_ELBOW:
        return exact[0]
    return sharpest
