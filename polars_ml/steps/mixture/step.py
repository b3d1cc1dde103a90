"""The Mixture step: its options, its tables, and how a fit is applied."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import ClassVar

import polars as pl

from polars_ml.core.formula import FormulaStep, Outputs, Row
from polars_ml.core.registry import step
from polars_ml.core.saving import SavesColumns
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Applier, Fitted
from polars_ml.core.tables import INDEX, REAL, Tables
from polars_ml.data.arguments import one_of, whole_number, whole_numbers
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema
from polars_ml.errors import LimitError, warn
from polars_ml.numerics.moments import Moments
from polars_ml.steps.kmeans.match import Earlier, HasSteps, MatchingClusterer
from polars_ml.steps.kmeans.results import CLUSTER_CENTROIDS
from polars_ml.steps.mixture import charts
from polars_ml.steps.mixture.tables import (
    MIXTURE_COMPONENTS,
    MIXTURE_COVARIANCES,
    MIXTURE_LEVELS,
    MIXTURE_SELECTION,
    chosen_covariance,
)
from polars_ml.threads import kept_threads

MAX_COMPONENTS = 500
MAX_COMPONENTS_IN_ALL = 2_000  # Over a list of counts.


@step("Mixture")
class Mixture(MatchingClusterer, FormulaStep, SavesColumns):
    """The step of `frame.ml.mixture`, which describes the options."""

    k: int | Iterable[int]
    columns: Columns | None = None
    _: KW_ONLY
    covariance: str = "auto"
    standardize: bool = False
    weights: str | None = None
    distance: bool = False
    match: HasSteps | Earlier | None = None
    seed: int = 0
    prefix: str = ""

    TABLES: ClassVar = (
        FEATURE_SCALING,
        CLUSTER_CENTROIDS,
        MIXTURE_COMPONENTS,
        MIXTURE_COVARIANCES,
        MIXTURE_LEVELS,
        MIXTURE_SELECTION,
    )
    ROLES: ClassVar = ("weights",)
    CHARTS: ClassVar = charts.CHARTS

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("covariance", self.covariance, ["auto", "full", "tied", "diag"])
        whole_number("seed", self.seed, 0)
        ks = whole_numbers("k", self.k)
        if ks[-1] > MAX_COMPONENTS or sum(ks) > MAX_COMPONENTS_IN_ALL:
            raise LimitError(
                f"a mixture has at most {MAX_COMPONENTS} components, and a list of `k` adds up "
                f"to at most {MAX_COMPONENTS_IN_ALL:,}",
                "try fewer counts, as in `[2, 4, 8, 16]`, or use `kmeans` for many clusters.",
            )
        if isinstance(self.k, Iterable):
            object.__setattr__(self, "k", ks)

    def learn(self, data: Dataset) -> Tables:
        from polars_ml.steps.mixture.fitting import MixtureProblem
        from polars_ml.steps.mixture.results import tables_of

        matcher = self.matcher(data)
        ks = whole_numbers("k", self.k)
        with kept_threads():
            problem = MixtureProblem(data, ks, self.covariance, self.standardize, int(self.seed))
            choice = problem.solve(matcher)
        if not (choice.chosen.converged or choice.is_held_back):
            warn(
                "the mixture's likelihood was still rising when EM stopped, so the rows hardly "
                "tell its components apart. Try a smaller `k`."
            )
        scaling = Scaling.fit(data, True).tables(data.features) if self.standardize else {}
        return tables_of(problem, choice, matcher) | scaling

    def outputs(self, fitted: Fitted) -> Schema:
        return self.expected_outputs(fitted.features, {})

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        return self._columns(self.distance)

    def _columns(self, distance: bool) -> Schema:
        outputs = {"cluster": INDEX, "cluster_probability": REAL}
        if distance:
            outputs["cluster_distance"] = REAL
        return {self.prefix + name: dtype for name, dtype in outputs.items()}

    def applier(self, fitted: Fitted) -> Applier:
        from polars_ml.steps.mixture.scoring import scorer

        return scorer(fitted, fitted.outputs)

    def saved_columns(self, fitted: Fitted, frame: pl.DataFrame) -> list[pl.Series]:
        from polars_ml.steps.mixture.scoring import scorer

        return scorer(fitted, self._columns(distance=True))(frame)

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        from polars_ml.steps.mixture.scoring import mixture_formula

        return mixture_formula(fitted, row, self.prefix)

    def moments_after(self, fitted: Fitted, moments: Moments) -> Moments:
        return moments

    def covariance_of(self, fitted: Fitted) -> str:
        return chosen_covariance(fitted)

    def headline(self, fitted: Fitted) -> str:
        k = fitted.tables["mixture_components"].height
        return (
            f"{k:,} cluster{'s' * (k > 1)} with {chosen_covariance(fitted)} covariance, "
            f"log-likelihood {fitted.metric('loglik'):,.1f}, BIC {fitted.metric('bic'):,.1f}"
        )
