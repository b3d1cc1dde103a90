"""The KMeans step: its options, and how a fit is applied."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.core.formula import FormulaStep, Outputs, Row, nearest
from polars_ml.core.hooks import GroupOutputs
from polars_ml.core.registry import step
from polars_ml.core.saving import SavesColumns
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Applier, Fitted
from polars_ml.core.tables import INDEX, REAL, Tables
from polars_ml.data.arguments import at_most, one_of, whole_number
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError, LimitError, quoted
from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.numerics.moments import Moments
from polars_ml.steps.kmeans import charts
from polars_ml.steps.kmeans.kernels.effort import BUDGETS, Effort, Settings
from polars_ml.steps.kmeans.match import Earlier, HasSteps, MatchingClusterer, Pairing
from polars_ml.steps.kmeans.outliers import warn_of_outliers
from polars_ml.steps.kmeans.results import (
    CLUSTER_CENTROIDS,
    KMEANS_STEPS,
    profiles_of,
    steps_table,
    tables_of,
)
from polars_ml.threads import kept_threads

if TYPE_CHECKING:
    from polars_ml.steps.kmeans.solving import Solution

MAX_CLUSTERS = 20_000
MAX_RESTARTS = 10_000
_MAX_RESTART_VALUES = 1 << 26  # The centres of all the restarts are held at once.
_RESTARTS_HINT = 'leave it out: `effort="thorough"` finds better clusters than more restarts do.'

Init: TypeAlias = Literal["k-means++", "random"] | NDArray[Any] | Sequence[Sequence[float]]


def check_cluster_count(name: str, k: object) -> None:
    """Refuse anything but a whole number of clusters within the limit."""
    if whole_number(name, k) > MAX_CLUSTERS:
        raise LimitError(
            f"k-means finds at most {MAX_CLUSTERS:,} clusters, but `{name}` asks for {k:,}",
            "find fewer, then cluster within each with `.ml.kmeans(k).over('cluster')`.",
        )


@step("KMeans")
class KMeans(MatchingClusterer, FormulaStep, SavesColumns):
    """The step of `frame.ml.kmeans`, which describes the options."""

    k: int
    columns: Columns | None = None
    _: KW_ONLY
    standardize: bool = False
    weights: str | None = None
    distance: bool = False
    effort: Effort = "normal"
    init: Init = "k-means++"
    n_init: int | None = None
    max_iter: int = 300
    tol: float | None = None
    match: HasSteps | Earlier | None = None
    history: bool = False
    seed: int = 0
    prefix: str = ""

    TABLES: ClassVar = (FEATURE_SCALING, CLUSTER_CENTROIDS, KMEANS_STEPS)
    ROLES: ClassVar = ("weights",)
    CHARTS: ClassVar = charts.CHARTS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_cluster_count("k", self.k)
        one_of("effort", self.effort, BUDGETS)
        if self.n_init is not None:
            at_most("n_init", whole_number("n_init", self.n_init), MAX_RESTARTS, _RESTARTS_HINT)
        whole_number("max_iter", self.max_iter)
        whole_number("seed", self.seed, 0)
        tol: object = self.tol
        if tol is not None and not (isinstance(tol, Real) and 0 <= float(tol) < np.inf):
            raise InputError(f"`tol` must be a number of at least 0, or None; got {tol!r}")
        if isinstance(self.init, str):
            one_of("init", self.init, ["k-means++", "random"])
        else:
            object.__setattr__(self, "init", _checked_start(self.init, self.k))

    def learn(self, data: Dataset) -> Tables:
        solution, pairing = self._solve(data)
        tables = tables_of(solution, pairing) | solution.units.scaling.tables(data.features)
        if data.for_model:
            tables["cluster_profiles"] = profiles_of(solution)
        if data.for_model and self.history:
            tables["kmeans_steps"] = steps_table(solution)
        return tables

    def fit_apply_groups(self, data: Dataset, bounds: Indices) -> GroupOutputs | None:
        from polars_ml.steps.kmeans.groups import labels_of_many

        if self.distance or self.match or not isinstance(self.init, str):
            return None
        with kept_threads():
            found = labels_of_many(data, bounds, int(self.k), self.standardize, self._settings)
        return found and ([found[0].alias(self.prefix + "cluster")], found[1])

    @property
    def _settings(self) -> Settings:
        return Settings(
            effort=self.effort,
            greedy=not isinstance(self.init, str) or self.init == "k-means++",
            n_init=None if self.n_init is None else int(self.n_init),
            max_iter=int(self.max_iter),
            tol=None if self.tol is None else float(self.tol),
            seed=int(self.seed),
        )

    def _solve(self, data: Dataset) -> tuple["Solution", Pairing | None]:
        from polars_ml.steps.kmeans.match.solving import matched
        from polars_ml.steps.kmeans.reading import DistanceUnits
        from polars_ml.steps.kmeans.solving import solve

        matcher = self.matcher(data)
        self.expected_outputs(data.features, data.schema)
        k = int(self.k)
        most = max(_MAX_RESTART_VALUES // (k * len(data.features.names)), 100)
        at_most("n_init", self.n_init or 1, most, _RESTARTS_HINT)
        start = self.init.copy() if isinstance(self.init, np.ndarray) else None
        pairing = None
        with kept_threads():
            units = DistanceUnits.of(data, k, self.standardize)
            solution = solve(data, units, k, start, self._settings)
            if matcher is None:
                solution.warn_unless_converged(self.max_iter)
            else:
                solution, pairing = matched(solution, matcher, self._settings)
            if data.for_model:
                solution.complete_sums()
        warn_of_outliers(solution)
        return solution, pairing

    def outputs(self, fitted: Fitted) -> Schema:
        return self.expected_outputs(fitted.features, {})

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        start = self.init if features.are_counted else None
        if isinstance(start, np.ndarray) and start.shape[1] != len(features.names):
            raise InputError(
                f"`init` has {start.shape[1]} values to a centre, but there are "
                f"{len(features.names)} features: {quoted(features.names)}"
            )
        distance = {self.prefix + "cluster_distance": REAL} if self.distance else {}
        return {self.prefix + "cluster": INDEX, **distance}

    def applier(self, fitted: Fitted) -> Applier:
        return self._labeller(fitted, distance=self.distance)

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        numbers, centres = _clusters_of(fitted)
        place, distance = nearest(row.features, centres, Scaling.of(fitted).factor)
        if numbers[-1] != len(numbers) - 1:  # After `match`, the numbers may have gaps.
            place = place.lookup(dict(enumerate(numbers.tolist())))
        return dict(zip(fitted.outputs, (place, distance), strict=False))

    def saved_columns(self, fitted: Fitted, frame: pl.DataFrame) -> list[pl.Series]:
        return self._labeller(fitted, distance=True)(frame)

    def _labeller(self, fitted: Fitted, *, distance: bool) -> Applier:
        from polars_ml.steps.kmeans.kernels.assign import Labeller
        from polars_ml.steps.kmeans.labelling import label_frame

        numbers, centres = _clusters_of(fitted)
        labeller = Labeller(centres, Scaling.of(fitted).factor)
        names = self.prefix + "cluster", self.prefix + "cluster_distance"

        def label(frame: pl.DataFrame) -> list[pl.Series]:
            found = label_frame(frame, fitted.features, labeller, numbers, distance=distance)
            return list(map(pl.Series.alias, found, names))

        return label

    def moments_after(self, fitted: Fitted, moments: Moments) -> Moments:
        return moments

    def headline(self, fitted: Fitted) -> str:
        sizes = fitted.vector("cluster_summary", "n_rows")
        low = sizes.min()
        high = sizes.max()
        share = fitted.metric("explained_share")
        return (
            f"{len(sizes):,} cluster{'s' * (len(sizes) > 1)} of "
            + (f"{low:,.0f} to {high:,.0f}" if low < high else f"{low:,.0f}")
            + f" row{'s' * int(high > 1)}, inertia {fitted.metric('inertia'):,.6g}"
            + ("" if share is None else f" ({share:.1%} of the variance explained)")
        )

    def describe(self, skip: tuple[str, ...] = ()) -> str:
        if isinstance(self.init, str):
            return super().describe(skip)
        return f"{super().describe((*skip, 'init')).removesuffix(')')}, init=<array>)"


def _clusters_of(fitted: Fitted) -> tuple[Indices, Matrix]:
    """The clusters' rising numbers, and their centres (k, d)."""
    numbers = fitted.vector("cluster_summary", "cluster").astype(np.int64)
    return numbers, fitted.vector("cluster_centroids", "value").reshape(len(numbers), -1)


def _checked_start(init: Any, k: int) -> Matrix:
    """A copy of the centres (k, d) that were given as `init`."""
    try:
        start = np.array(init, dtype=np.float64, order="C")
    except (TypeError, ValueError):
        start = np.array(np.nan)
    if start.ndim != 2 or len(start) != k:
        found = f"an array of shape {start.shape}" if start.ndim else repr(init)
        raise InputError(
            f"`init` must be 'k-means++', 'random' or an array of {k} centres, got {found}",
            "give one row to each cluster and one column to each feature.",
        )
    if not (np.abs(start) < 1e150).all():
        raise InputError("`init` holds a missing or infinite value")
    return start
