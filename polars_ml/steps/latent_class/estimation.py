"""Fit each number of classes to checked choices, and say what the data leave open."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from polars_ml.data.arguments import at_most
from polars_ml.errors import InputError, LimitError, TooFewRowsError, quoted
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.progress import Progress
from polars_ml.steps.latent_class.kernels.sets import Sets

if TYPE_CHECKING:
    from polars_ml.steps.latent_class.kernels.inference import Basis, Errors

MAX_PARAMETERS = 1_000
MAX_CLASSES = 50


@dataclass(frozen=True)
class ClassFit:
    """A fit of one number of classes, the largest share first."""

    loglik: float
    shares: Vector
    coefficients: Matrix
    errors: "Errors"
    members: Indices  # How many persons each class is the likeliest for.
    finished: bool  # Whether the steps ended by themselves.

    @property
    def converged(self) -> bool:
        """Whether this is a maximum at finite coefficients, and a strict one."""
        return self.finished and self.errors.determined

    @property
    def n_params(self) -> int:
        """The coefficients, and all shares but one."""
        return self.coefficients.size + len(self.shares) - 1

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with persons as the sample."""
        return float(self.n_params * np.log(self.members.sum()) - 2 * self.loglik)

    def trouble(self, names: list[str]) -> str:
        """Why it has not converged."""
        places = [
            f"{quoted(compress(names, flags))} in class {c}"
            for c, flags in enumerate(self.errors.runaway)
            if flags.any()
        ]
        if places:
            return (
                f"the coefficients of {' and of '.join(places)} run away, since they separate "
                "that class's choices perfectly"
            )
        if not self.errors.determined:
            return "its classes are not identified: other shares or coefficients fit as well"
        return "the likelihood was still rising at the last step"


def solve(
    sets: Sets, names: list[str], counts: list[int], n_init: int, seed: int, weighted: bool
) -> list[ClassFit]:
    """The best solution found for each count of classes. Weights make the errors robust."""
    from polars_ml.steps.latent_class.kernels import inference, likelihood, newton
    from polars_ml.steps.latent_class.kernels.panel import Panel
    from polars_ml.steps.latent_class.kernels.starts import best_mixture

    _refuse_too_many(counts[-1], len(names), sets.n_persons)
    basis = inference.whiten(sets)
    _refuse_unidentified(basis, names)
    panel = Panel.of(sets, basis.whitening / basis.scale[:, None])

    def fit_at(parameters: Matrix, finished: bool) -> ClassFit:
        coefficients = basis.coefficients(parameters)
        shares = np.exp(likelihood.log_shares(parameters))
        order = np.lexsort((coefficients[:, 0], -shares.round(8)))
        point = likelihood.evaluate(panel, parameters[None, order]).pick(0)
        members = np.zeros(len(order), dtype=np.int64)
        for logs in likelihood.log_posteriors(panel, point):
            members += np.bincount(logs.argmax(axis=1), minlength=len(order))
        meat = likelihood.score_products(panel, point) if weighted else None
        errors = inference.standard_errors(point, basis, meat)
        loglik = float(point.loglik)
        return ClassFit(loglik, point.shares, coefficients[order], errors, members, finished)

    with Progress("LatentClass") as progress:
        pooled, finished = newton.finish(panel, np.zeros((1, len(names) + 1)), 1.0, progress)
        plain = fit_at(pooled, finished)
        if plain.errors.runaway.any():
            raise InputError(
                f"separation: {quoted(compress(names, plain.errors.runaway[0]))} can predict some "
                "choices perfectly, so the likelihood has no maximum at finite coefficients",
                "leave out a feature that gives the choice away, or the rows of an alternative "
                "that is never or always chosen.",
            )
        return [
            fit_at(*best_mixture(panel, pooled, n, n_init, seed, progress)) if n > 1 else plain
            for n in counts
        ]


def _refuse_too_many(n_classes: int, d: int, n_persons: int) -> None:
    if n_classes > n_persons:
        raise TooFewRowsError(
            f"`n_classes` asks for {n_classes} classes, but there are only {n_persons} persons",
            "ask for fewer classes.",
        )
    if n_classes * (d + 1) - 1 > MAX_PARAMETERS:
        raise LimitError(
            f"{n_classes:,} classes of {d:,} features have {n_classes * (d + 1) - 1:,} "
            f"parameters, and the limit is {MAX_PARAMETERS:,}",
            "use fewer classes or fewer features.",
        )
    at_most("n_classes", n_classes, MAX_CLASSES, "try a few classes first, as in `range(1, 7)`.")


def _refuse_unidentified(basis: "Basis", names: list[str]) -> None:
    if not basis.scale.all():
        raise InputError(
            f"column {quoted(compress(names, basis.scale == 0))} never varies within an occasion, "
            "so it cannot explain a choice",
            "leave it out, or multiply it by a column that differs between the alternatives. "
            "If it tells persons apart, pass it as `person`.",
        )
    if basis.collinear.any():
        raise InputError(
            f"columns {quoted(compress(names, basis.collinear))} are collinear within occasions, "
            "so their effects cannot be told apart",
            "leave one out. Of a full set of dummies, the one left out is the base. In the row for "
            "choosing nothing, give the text attributes one label, or null.",
        )
