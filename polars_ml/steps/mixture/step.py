"""The Mixture step: its options, its tables, and how a fit is applied."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.core.formula import (
    FormulaStep,
    Outputs,
    Row,
    argmax,
    constant,
    dot,
    greatest,
    softmax,
    total,
    when,
)
from polars_ml.core.registry import step
from polars_ml.core.saving import SavesColumns
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Applier, Fitted
from polars_ml.core.tables import INDEX, REAL, Tables, metrics_table, table
from polars_ml.data.arguments import one_of, whole_number, whole_numbers
from polars_ml.data.blocks import score_rows
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema
from polars_ml.errors import LimitError, warn
from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.numerics.moments import Moments
from polars_ml.steps.kmeans.match import Earlier, HasSteps, MatchingClusterer
from polars_ml.steps.kmeans.results import CLUSTER_CENTROIDS
from polars_ml.steps.mixture import charts
from polars_ml.steps.mixture.fitting import MixtureProblem
from polars_ml.steps.mixture.kernels.density import Density
from polars_ml.steps.mixture.tables import (
    MIXTURE_COMPONENTS,
    MIXTURE_COVARIANCES,
    MIXTURE_LEVELS,
    MIXTURE_SELECTION,
    chosen_covariance,
    density_of,
    density_tables,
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
        matcher = self.matcher(data)
        ks = whole_numbers("k", self.k)
        with kept_threads():
            problem = MixtureProblem(data, ks, self.covariance, self.standardize, int(self.seed))
            candidates, chosen, has_left, is_held_back = problem.solve(matcher)
        if not (chosen.converged or is_held_back):
            warn(
                "the mixture's likelihood was still rising when EM stopped, so the rows hardly "
                "tell its components apart. Try a smaller `k`."
            )
        layout = problem.layout
        covariance = chosen.family.covariance
        density = layout.density(chosen.components, covariance)
        labels, probabilities, distances = density.assign(problem.block.values)
        sizes = np.bincount(labels, problem.sample.weights, chosen.k)
        order = np.lexsort([*chosen.components.means.T[::-1], -sizes.round(6)])
        numbers = np.arange(chosen.k)
        figures = {}
        tables = {}
        if matcher is not None:
            pairing = matcher.pair(lambda values: density.assign(values)[0], chosen.k, has_left)
            order = pairing.numbers.argsort()
            numbers = pairing.numbers[order]
            figures = pairing.figures
            tables = pairing.tables

        centroids = np.tile(problem.moments.complete.mean, (chosen.k, 1))
        centroids[:, layout.places] = layout.centre + chosen.components.means * layout.scale
        names = data.features.names
        tables |= density_tables(
            _reordered(density, order), centroids[order], numbers, names, covariance
        )
        n = problem.n
        # EM works on z-scores, whose density is the given units' times the standard deviations.
        to_units = 0.0 if self.standardize else n * np.log(layout.scale[: layout.d]).sum()
        if self.standardize:
            tables |= Scaling.fit(data, True).tables(data.features)
        tables["mixture_selection"] = table(
            MIXTURE_SELECTION,
            k=[each.k for each in candidates],
            covariance=[each.family.covariance for each in candidates],
            loglik=[n * each.loglik - to_units for each in candidates],
            n_params=[each.family.n_params(each.k) for each in candidates],
            bic=[each.bic(n) + 2 * to_units for each in candidates],
            is_chosen=[each is chosen for each in candidates],
        )
        tables["model_metrics"] = metrics_table(
            n,
            problem.moments.n_seen,
            loglik=n * chosen.loglik - to_units,
            bic=chosen.bic(n) + 2 * to_units,
            n_params=chosen.family.n_params(chosen.k),
            mean_probability=float(np.average(probabilities, weights=problem.sample.weights)),
            mean_distance=float(np.average(distances, weights=problem.sample.weights)),
            converged=chosen.converged,
            **figures,
        )
        return tables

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
        return self._scorer(fitted, fitted.outputs)

    def saved_columns(self, fitted: Fitted, frame: pl.DataFrame) -> list[pl.Series]:
        return self._scorer(fitted, self._columns(distance=True))(frame)

    def _scorer(self, fitted: Fitted, outputs: Schema) -> Applier:
        density = density_of(fitted)
        numbers = fitted.tables["mixture_components"]["cluster"].to_numpy()

        def score(values: Matrix) -> list[NDArray[Any]]:
            labels, probabilities, distances = density.assign(values)
            return [numbers[labels], probabilities, distances][: len(outputs)]

        return lambda frame: score_rows(frame, fitted.features, score, outputs, "Mixture")

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        density = density_of(fitted)
        numeric = [row.features[place] for place in density.numeric]
        levels = [
            when(row.features[place] > cut, 1.0, 0.0)
            for place, cut in zip(density.levels, density.level_cuts, strict=True)
        ]
        # A row that misses a constant feature gets no cluster either.
        unused = np.setdiff1d(range(len(row.features)), [*density.numeric, *density.levels])
        zero = total([constant(0.0), *(row.features[place] * 0.0 for place in unused)])
        squares = []
        scores = []
        for place, mean in enumerate(density.means):
            gaps = [x - centre for x, centre in zip(numeric, mean, strict=True)]
            whitening = density.whitening[place % len(density.whitening)]
            if whitening.ndim == 1:
                z_scores = [gap * factor for gap, factor in zip(gaps, whitening, strict=True)]
            else:
                z_scores = [dot(gaps, weights) for weights in whitening]
            squares.append(total([zero, *(z**2 for z in z_scores)]))
            score = squares[-1] * -0.5 + density.log_weights[place]
            if levels:
                score += dot(levels, np.log(density.probabilities[place]))
            scores.append(score)
        best = argmax(scores)
        numbers = fitted.tables["mixture_components"]["cluster"]
        return {
            self.prefix + "cluster": best.lookup(dict(enumerate(numbers))),
            self.prefix + "cluster_probability": greatest(softmax(scores)),
            self.prefix + "cluster_distance": best.lookup(dict(enumerate(squares))).sqrt(),
        }

    def moments_after(self, fitted: Fitted, moments: Moments) -> Moments:
        return moments

    def headline(self, fitted: Fitted) -> str:
        k = fitted.tables["mixture_components"].height
        return (
            f"{k:,} cluster{'s' * (k > 1)} with {chosen_covariance(fitted)} covariance, "
            f"log-likelihood {fitted.metric('loglik'):,.1f}, BIC {fitted.metric('bic'):,.1f}"
        )


def _reordered(density: Density, order: Indices) -> Density:
    is_shared = len(density.covariances) < len(order)
    return replace(
        density,
        proportions=density.proportions[order],
        means=density.means[order],
        covariances=density.covariances if is_shared else density.covariances[order],
        probabilities=density.probabilities[order],
    )
