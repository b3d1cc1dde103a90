"""The LatentClass step."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.clusters import Clusterer
from polars_ml.core.feature_tables import features_table
from polars_ml.core.registry import step
from polars_ml.core.step import Applier, Fitted
from polars_ml.core.tables import INDEX, REAL, Tables, metrics_table
from polars_ml.data.arguments import whole_number, whole_numbers
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema, present
from polars_ml.data.intake import Intake
from polars_ml.data.labels import restricted
from polars_ml.errors import TooFewRowsError, warn
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.progress import track
from polars_ml.steps.latent_class import tables
from polars_ml.steps.latent_class.choices import Roles, read_choices
from polars_ml.steps.latent_class.estimation import solve
from polars_ml.steps.latent_class.kernels.sets import Sets
from polars_ml.threads import parallel_map


@step("LatentClass")
class LatentClass(Clusterer):
    """The step of `frame.ml.latent_class`, which describes the options."""

    chosen: str
    n_classes: int | Sequence[int]
    columns: Columns | None = None
    _: KW_ONLY
    occasion: str = "occasion"
    person: str | None = None
    n_init: int = 20
    personal: bool = False
    seed: int = 0
    prefix: str = ""

    TABLES: ClassVar = (
        tables.CLASS_COEFFICIENTS,
        tables.CLASS_SHARES,
        tables.CLASS_SELECTION,
    )
    ROLES: ClassVar = ("chosen", "occasion", "person")
    ROW_WISE: ClassVar = False

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = whole_numbers("n_classes", self.n_classes)
        is_list = isinstance(self.n_classes, Iterable)
        object.__setattr__(self, "n_classes", counts if is_list else counts[0])
        whole_number("n_init", self.n_init)
        whole_number("seed", self.seed, 0)

    @property
    def intake(self) -> Intake:
        return Intake(takes_categories=False)

    def roles(self) -> dict[str, str]:
        return {"chosen": self.chosen, "occasion": self.occasion, **super().roles()}

    @property
    def _roles(self) -> Roles:
        return Roles(self.chosen, self.occasion, self.person)

    def cannot_stream(self, features: Features) -> str | None:
        return "it goes over each person's occasions hundreds of times"

    def learn(self, data: Dataset) -> Tables:
        frame, names = data.frame(), data.features.names
        choices = read_choices(frame, data.features, self._roles, fit=True)
        if not len(choices.rows):
            data.require_rows(1, "a choice model")
            raise TooFewRowsError(
                "every occasion misses a value, and a missing value drops its whole occasion",
                "fill the gaps, or drop the rows of alternatives that were not on offer.",
            )
        used = None
        if len(choices.rows) < len(frame):
            used = np.zeros(len(frame), dtype=bool)
            used[choices.rows] = True
        moments = restricted(data, frame, used, self.chosen).moments()
        counts = whole_numbers("n_classes", self.n_classes)
        solutions = solve(choices, names, counts, self.n_init, self.seed)
        best = min(solutions, key=lambda solution: solution.bic)
        if not best.converged:
            warn(
                f"the fit of {len(best.shares)} classes has not converged: {best.trouble(names)}. "
                "What the data leave open has no standard error. Try fewer classes or features."
            )
        equal_shares = -float(np.log(choices.sizes).sum())
        metrics = metrics_table(
            len(choices.rows),
            len(frame),
            n_persons=choices.n_persons,
            n_occasions=len(choices.chosen),
            n_classes=len(best.shares),
            n_params=best.n_params,
            loglik=best.loglik,
            loglik_equal_shares=equal_shares,
            mcfadden_r2=1 - best.loglik / equal_shares,
            aic=best.aic,
            bic=best.bic,
            converged=best.converged,
        )
        return {
            "model_metrics": metrics,
            "model_features": features_table(data.features, moments, moments.complete),
            **tables.of_solutions(solutions, best, names),
        }

    def outputs(self, fitted: Fitted) -> Schema:
        return self.expected_outputs(fitted.features, {})

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        types = {"cluster": INDEX, "cluster_probability": REAL, "choice_probability": REAL}
        return {self.prefix + name: dtype for name, dtype in types.items()}

    def also_reads(self, schema: Schema) -> list[str]:
        """Without choices to learn their classes from, persons need not be named."""
        roles = list(self.roles().values())
        return roles if self.chosen in schema else [self.occasion, *present(roles[2:], schema)]

    def applier(self, fitted: Fitted) -> Applier:
        shares = fitted.vector("cluster_summary", "share")
        coefficients = fitted.vector("class_coefficients", "coef").reshape(len(shares), -1)

        def apply(frame: pl.DataFrame) -> list[pl.Series]:
            choices = read_choices(frame, fitted.features, self._roles, fit=False)
            out = [np.full(len(frame), np.nan) for _ in fitted.outputs]

            def fill(span: tuple[int, int]) -> None:
                part = choices.of_span(span)
                results = _predict(part, shares, coefficients, self.personal)
                for column, values in zip(out, results, strict=True):
                    column[part.rows] = values

            list(track(parallel_map(fill, choices.spans), "LatentClass", len(choices.spans)))
            return [
                pl.Series(name, values, nan_to_null=True).cast(dtype)
                for (name, dtype), values in zip(fitted.outputs.items(), out, strict=True)
            ]

        return apply

    def headline(self, fitted: Fitted) -> str:
        shares = fitted.vector("cluster_summary", "share")
        listed = ", ".join(f"{share:.0%}" for share in shares)
        text = "1 class" if len(shares) == 1 else f"{len(shares)} classes ({listed})"
        return (
            f"{text} of {fitted.metric('n_persons'):,.0f} persons, log-likelihood "
            f"{fitted.metric('loglik'):,.1f}, BIC {fitted.metric('bic'):,.1f}"
            + ("" if fitted.metric("converged") else ", NOT CONVERGED")
        )


def _predict(
    choices: Sets, shares: Vector, coefficients: Matrix, personal: bool
) -> tuple[Vector, Vector, Vector]:
    """Each row's class and its posterior, NaN without a choice to go by, and its probability."""
    logs, observed = choices.log_probabilities(coefficients), choices.chosen >= 0
    evidence = np.where(observed, logs[:, choices.occasions[:-1] + choices.chosen], 0.0)
    starts = choices.persons[:-1]
    joint = np.add.reduceat(evidence, starts, axis=1) + np.log(np.fmax(shares, 1e-300))[:, None]
    posterior, weights = _normalized(joint), shares[:, None]
    if personal:
        # Less the occasion's own choice, which would otherwise help to predict itself.
        by_others = joint.repeat(np.diff(choices.persons), axis=1) - evidence
        weights = _normalized(by_others).repeat(choices.sizes, axis=1)
    known = np.where(np.logical_or.reduceat(observed, starts), 1.0, np.nan)
    n_rows = np.diff(choices.occasions[choices.persons])
    return (
        (posterior.argmax(axis=0) * known).repeat(n_rows),
        (posterior.max(axis=0) * known).repeat(n_rows),
        np.multiply(np.exp(logs, out=logs), weights, out=logs).sum(axis=0),
    )


def _normalized(logs: Matrix) -> Matrix:
    odds: Matrix = np.exp(logs - logs.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds
