"""Rows with skipped answers, by full-information maximum likelihood.

Each segment's terms and target are taken as multivariate normal, and their moments are estimated
by EM (Dempster, Laird and Rubin 1977). That is consistent, normal or not, if gaps occur at random.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.steps.drivers.design import Design, totals_by_segment
from polars_ml.steps.drivers.kernels.cases import Cases, RowNumbers, are_few
from polars_ml.steps.drivers.kernels.gaps import (
    AverageInformation,
    Completed,
    Information,
    ObservedInformation,
)
from polars_ml.steps.drivers.kernels.regression import CONSTANT, correlations
from polars_ml.steps.drivers.rows import Reader

MAX_INCOMPLETE_TERMS = 300
INFORMATION_ROWS = 10_000
_EXACT_INFORMATION_TERMS = 40
_LEAST_SAMPLED_ANSWERS = 200
_RIDGE_ROWS = 0.1  # Schafer's (1997) ridge prior, which keeps collinear terms invertible.
_TOLERANCE = 3e-3  # A step's size, in standard errors of a correlation.
_STACKED_ROWS = 8000
_MOST_PAIRS = 5
_MOST_PASSES = 200
_ANDERSON_MEMORY = 6


def _precision(moments: Matrix, n_rows: int) -> Matrix:
    ridge = np.append(0.0, np.full(len(moments) - 1, _RIDGE_ROWS / n_rows))
    return np.asarray(np.linalg.inv(moments + np.diag(ridge)), float)


@dataclass(frozen=True)
class Imputer:
    """A segment's fitted model of its gaps, for values as from `design.standardized`."""

    design: Design
    mean_covariance: Matrix  # Of the rows' missing values.
    has_converged: bool

    @cached_property
    def precision(self) -> Matrix:
        """The inverse of the values' second moments."""
        return _precision(self.design.moments, self.design.n_rows)

    def completed(self, values: Matrix) -> Completed:
        """The rows, with each gap's expectation given the other drivers and the target."""
        return Completed(values, self.precision)

    def without_target(self, values: Matrix) -> Matrix:
        """The rows' terms (p, n), with each gap's expectation given the other drivers alone."""
        precision = _precision(self.design.moments[:-1, :-1], self.design.n_rows)
        return Completed(values[:-1], precision).values[1:]

    def imputed(self, values: Matrix, moments: Matrix, rng: np.random.Generator) -> Matrix:
        """One random imputation, under other second moments."""
        rows = Completed(values, _precision(moments, self.design.n_rows))
        return np.asarray(rows.values + rows.noise(rng))

    def information(self, sample: Matrix, weights: Vector) -> Information:
        """What the gaps cost: exactly if the terms are few, and the sample shows all of them."""
        answered = np.count_nonzero(~np.isnan(sample[1:-1]), axis=1)
        is_shown = answered >= np.minimum(self.design.answered, _LEAST_SAMPLED_ANSWERS)
        if len(answered) <= _EXACT_INFORMATION_TERMS and is_shown.all():
            return ObservedInformation(self.completed(sample), weights)
        return AverageInformation(self.design.moments, self.precision, self.mean_covariance)

    def resampled(self, first_steps: Matrix, information: Information) -> Matrix:
        """Where EM would end in each resample, from its first step there (B, m, m).

        This linearized bootstrap takes one pass for all resamples, in place of many for each.
        """
        moments = self.design.moments + information.amplified(first_steps - self.design.moments)
        values, vectors = np.linalg.eigh(moments)
        return np.asarray((vectors * np.maximum(values, 0)[:, None, :]) @ vectors.mT)


@dataclass(frozen=True)
class Imputations:
    """The rows for a logistic fit: an incomplete one is imputed several times, at lower weight.

    This is fractional imputation (Kim 2011). A normal model that includes a 0/1 target is that of
    discriminant analysis, so it implies a logistic regression.
    """

    cases: Cases
    weights: Vector
    origins: RowNumbers  # The row that each stands for.
    n_imputations: int

    @classmethod
    def of(
        cls, imputer: Imputer, cases: Cases, weights: Vector | None, rng: np.random.Generator
    ) -> "Imputations":
        """Imputations come in antithetic pairs. Of many rows, one imputation is enough."""
        own = np.ones(len(cases)) if weights is None else weights
        if not are_few(len(cases), cases.width):
            out = np.empty((cases.width, len(cases)))
            for span, rows in cases.blocks(lambda span, values: (span, imputer.completed(values))):
                out[:, span] = rows.values + rows.noise(rng)
            return cls(Cases.of(out), own, np.arange(len(cases)), 1)
        values = cases.array()
        has_gap = np.isnan(values).any(axis=0)
        rows = imputer.completed(values[:, has_gap])
        n_pairs = int(np.clip(_STACKED_ROWS // (2 * max(has_gap.sum(), 1)), 1, _MOST_PAIRS))
        noises = [rows.noise(rng) for _ in range(n_pairs)]
        parts = [rows.values + sign * noise for noise in noises for sign in (1, -1)]
        origins = np.append(np.flatnonzero(~has_gap), np.tile(np.flatnonzero(has_gap), len(parts)))
        shared = np.where(has_gap, own / len(parts), own)[origins]
        return cls(Cases.of(np.hstack([values[:, ~has_gap], *parts])), shared, origins, len(parts))


def answered_together(
    data: Dataset, reader: Reader, designs: Mapping[int, Design]
) -> dict[int, Matrix]:
    """For each segment, how many rows have each pair of terms."""
    return totals_by_segment(data, reader, {n: (own, _pair_counts) for n, own in designs.items()})


def _pair_counts(values: Matrix, _: Vector | None) -> Matrix:
    is_given = (values[1:-1] == values[1:-1]).astype(np.float64)
    return np.asarray(is_given @ is_given.T)


def fit_imputers(
    data: Dataset, reader: Reader, designs: Mapping[int, Design]
) -> dict[int, Imputer]:
    """Run EM for these segments side by side, with one pass over the data for each step."""
    for design in designs.values():
        if (count := np.count_nonzero(design.is_incomplete)) > MAX_INCOMPLETE_TERMS:
            raise LimitError(
                f"{count:,} drivers have gaps; the limit is {MAX_INCOMPLETE_TERMS}",
                'name fewer drivers, or use the complete rows alone with `missing="drop"`.',
            )
    runs = {number: _EM(design) for number, design in designs.items()}
    for _ in range(_MOST_PASSES):
        steps = {
            number: (designs[number], partial(_e_step, run.precision))
            for number, run in runs.items()
            if not run.has_converged
        }
        if not steps:
            break
        for number, sums in totals_by_segment(data, reader, steps).items():
            runs[number].advance(sums / sums[0, 0, 0])
    return {number: run.imputer() for number, run in runs.items()}


def _e_step(precision: Matrix, values: Matrix, weights: Vector | None) -> Matrix:
    return Completed(values, precision).sums(weights)


class _EM:
    """One segment's EM, with Anderson (1965) acceleration."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._moments = np.eye(design.width)
        self._sums = np.stack([self._moments, 0 * self._moments])
        self._results: list[Vector] = []
        self._steps: list[Vector] = []
        self.has_converged = False

    @property
    def precision(self) -> Matrix:
        return _precision(self._moments, self._design.n_rows)

    def advance(self, sums: Matrix) -> None:
        """Take in the E step at the present moments, and choose the next."""
        result = sums.sum(axis=0)
        step = (result - self._moments).ravel()
        self._sums = sums
        self._moments = result
        self.has_converged = bool(np.abs(step).max() < _TOLERANCE / self._design.n_rows**0.5)
        # The first step comes from too far away to help, and so does one that overshot.
        is_lost = bool(self._steps) and step @ step > 4 * (self._steps[-1] @ self._steps[-1])
        kept = slice(0) if is_lost else slice(1 - _ANDERSON_MEMORY, None)
        self._results = [*self._results[kept], result.ravel()]
        self._steps = [*self._steps[kept], step]
        if len(self._steps) < 3:
            return
        mix = np.linalg.lstsq(np.diff(self._steps[1:], axis=0).T, step, rcond=1e-8)[0]
        proposal = result - (mix @ np.diff(self._results[1:], axis=0)).reshape(result.shape)
        # Positive definite, and not much nearer to singular than the plain step.
        if np.linalg.eigvalsh(proposal - result / 2)[0] > -CONSTANT:
            self._moments = proposal

    def imputer(self) -> Imputer:
        """The model, with the design that has the estimated moments."""
        design = self._design
        moments = self._sums.sum(axis=0)
        shift = moments[0, 1:]
        covariance = moments[1:, 1:] - np.outer(shift, shift)
        scale = np.sqrt(np.maximum(covariance.diagonal(), CONSTANT) / (1 - 1 / design.n_rows))
        design = replace(
            design,
            mean=design.mean + shift * design.std,
            std=design.std * scale,
            corr=correlations(covariance, CONSTANT),
        )
        scale = np.append(1.0, scale)
        return Imputer(design, self._sums[1] / np.outer(scale, scale), self.has_converged)
