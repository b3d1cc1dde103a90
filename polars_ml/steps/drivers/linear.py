"""The linear methods for one segment, by least squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.kernels import shapley
from polars_ml.steps.drivers.kernels.cases import Cases, Respondents
from polars_ml.steps.drivers.kernels.gaps import Information
from polars_ml.steps.drivers.kernels.regression import Runs
from polars_ml.steps.drivers.kernels.resampling import Resamples, correlations_of, resampled_moments
from polars_ml.steps.drivers.methods import MAX_EXACT_DRIVERS, Method, measured
from polars_ml.steps.drivers.missing import Imputer

MAX_EXACT_WORK = 3e12
TOLERANCE = 2e-4  # The standard error at which sampling stops, as a share of R².
_SAMPLING_WORK = 1e9  # Cells of permuted matrices.
_RESAMPLE_EXACT_WORK = 2e7
_RESAMPLE_SAMPLING_WORK = 5e5
_SHARING_ORDERS = 8  # Resamples.

Values: TypeAlias = dict[str, Matrix]  # By method: (k), or (resamples, k).


@dataclass(frozen=True)
class Draw:
    """What resamples are drawn from."""

    cases: Cases  # As from `Design.standardized`.
    weights: Vector | None
    units: Respondents | None
    lmg: Vector | None  # The estimate from all rows.
    information: Information | None  # If there are gaps.

    def anchored(self, rough: Matrix) -> Matrix:
        """Resamples' LMG from rough figures over the same orders, the first being of all rows.

        A few orders measure the change from all rows far better than they do the level.
        """
        return np.asarray(np.maximum(rough[1:] - rough[0] + self.lmg, 0))


class LinearFit:
    """A segment's regression. Coefficients are those of standardized terms, intercept first."""

    RESAMPLES_PER_TASK = 250
    n_imputations = np.inf  # Expected moments are exact: they stand for all imputations.

    def __init__(
        self, design: Design, methods: Sequence[str], seed: int, imputer: Imputer | None
    ) -> None:
        self.design = design
        self.methods = methods
        self.seed = seed
        self.imputer = imputer
        self.regression = design.regression()

    @property
    def r2(self) -> float:
        """The share of the target that the drivers and controls explain."""
        return float(self.regression.r2[0])

    @cached_property
    def r2_controls(self) -> float:
        """The share that the controls explain alone."""
        return 1 - float(self.design.controlled(self.design.corr[None])[0, -1, -1])

    @cached_property
    def n_coefs(self) -> int:
        """How many coefficients are free, with the intercept."""
        varying = np.count_nonzero(self.design.std[:-1])
        return 1 + int(varying) - round(float(np.trace(self.regression.null[0])))

    @cached_property
    def coefs(self) -> Vector:
        """The coefficients, for a standardized target."""
        return np.append(0.0, self.regression.beta[0])

    @property
    def target_scale(self) -> tuple[float, float]:
        """The offset and factor from what the coefficients predict to the target's units."""
        return self.design.mean[-1], self.design.std[-1]

    @property
    def bread(self) -> Matrix:
        """The inverse of the information matrix, for errors of variance 1."""
        n = self.design.n_rows
        bread = np.pad(self.regression.inverse[0], (1, 0))
        bread /= n - 1
        bread[0, 0] = 1 / n
        return bread

    @property
    def dispersion(self) -> float:
        """The variance of the errors."""
        return (1 - self.r2) * (self.design.n_rows - 1) / self.degrees_of_freedom

    @property
    def degrees_of_freedom(self) -> float:
        """Of a coefficient's t statistic, without weights or respondents."""
        return self.design.n_rows - self.n_coefs

    def scores(self, values: Matrix) -> tuple[Matrix, Vector, Matrix | None]:
        """The terms and errors of rows from `Design.standardized`, whose products are the scores.

        Where there are gaps, those are expectations, and the third is their covariance.
        """
        residual = np.append(-self.coefs, 1.0)
        if self.imputer is None:
            return values[:-1], residual @ values, None
        rows = self.imputer.completed(values)
        return rows.values[:-1], residual @ rows.values, rows.covariance_with(residual)[:-1]

    def independent(
        self, cases: Cases, weights: Vector | None, units: Respondents | None
    ) -> tuple[Cases, Vector | None, Respondents | None]:
        """The rows that `scores` is to be summed over, given the segment's own."""
        return cases, weights, units

    @cached_property
    def extra_terms(self) -> Vector:
        """How many terms that vary each driver has, beyond one."""
        return np.maximum(self.design.drivers.total(self.design.std[:-1] > 0) - 1, 0)

    def chance(self, method: Method) -> Vector:
        """The R² that each driver's extra terms would gain if they were noise.

        As in the adjusted R², a term of noise gains what is left unexplained over the degrees
        of freedom that are left. Both depend on how much entered the regression before it.
        """
        extra = self.extra_terms
        if not extra.any():
            return extra
        r2 = float(self.regression.r2[0])
        alone = np.minimum(self.regression.pearson()[0] ** 2 + self.r2_controls, r2)
        explained = alone + method.position * (r2 - alone)
        used = extra + 2 + method.position * (self.n_coefs - extra - 2)
        return np.asarray(extra * (1 - explained) / np.maximum(self.design.n_effective - used, 1))

    def metrics(self) -> dict[str, float]:
        """The figures for `model_metrics`."""
        return {"r2": self.r2, "adj_r2": 1 - self.dispersion}

    def estimate(self) -> tuple[Values, Vector]:
        """Each method's values, and the standard error of LMG: 0 where it is exact."""
        values = {name: each[0] for name, each in measured(self.regression, self.methods).items()}
        error = np.zeros(len(self.design.drivers.widths))
        if "lmg" in self.methods:
            values["lmg"], error = lmg(self.design, self.r2, self.seed)
        return values, error

    def resample(self, draw: Draw, count: int, rng: np.random.Generator) -> Values:
        """Each method's values in some resamples."""
        resamples = Resamples(count, len(draw.cases), draw.units, rng)
        corr = correlations_of(self.resampled_moments(draw, resamples))
        out = measured(self.design.regression(corr), self.methods)
        if draw.lmg is not None and _is_quick(self.design.drivers):
            out["lmg"] = shapley.exact_lmg(self.design.controlled(corr), self.design.drivers)
        elif draw.lmg is not None:
            stacks = np.split(corr, range(_SHARING_ORDERS, count, _SHARING_ORDERS))
            found = [quick_lmg(self.design, stack, rng) for stack in stacks]
            out["lmg"] = np.concatenate([draw.anchored(each) for each in found])
        return out

    def resampled_moments(self, draw: Draw, resamples: Resamples) -> Matrix:
        """The second moments of the standardized values, in some resamples."""
        if self.imputer is None or draw.information is None:
            return resampled_moments(draw.cases, draw.weights, resamples, None)
        first_steps = resampled_moments(draw.cases, draw.weights, resamples, self.imputer.completed)
        return self.imputer.resampled(first_steps, draw.information)


def lmg(design: Design, r2: float, seed: int) -> tuple[Vector, Vector]:
    """The Shapley values of R² (Lindeman, Merenda and Gold 1980), and their standard errors."""
    corr = design.controlled(design.corr[None])[0]
    drivers = design.drivers
    k = len(drivers.widths)
    if k > MAX_EXACT_DRIVERS:
        return shapley.sample_orders(
            lambda places: shapley.mean_gains(corr[None], drivers, places)[0],
            k,
            _SAMPLING_WORK / corr.size,
            TOLERANCE * r2,
            seed,
        )
    if shapley.exact_work(drivers.widths) > MAX_EXACT_WORK:
        raise LimitError(
            f"exact LMG of {k} drivers with {len(corr) - 1:,} terms among them would take too long",
            'join some drivers with `groups`, merge rare levels, or use `methods=["johnson"]`.',
        )
    return shapley.exact_lmg(corr[None], drivers)[0], np.zeros(k)


def quick_lmg(design: Design, corr: Matrix, rng: np.random.Generator) -> Matrix:
    """The Shapley values of the design and then of a stack, if need be over a few orders."""
    corr = design.controlled(np.concatenate([design.corr[None], corr]))
    k = design.n_drivers
    if _is_quick(design.drivers):
        return shapley.exact_lmg(corr, design.drivers)
    count = int(np.clip(_RESAMPLE_SAMPLING_WORK / corr[0].size, 4, k))
    return shapley.mean_gains(corr, design.drivers, shapley.random_places(k, count, rng))


def _is_quick(drivers: Runs) -> bool:
    is_exact = len(drivers.widths) <= MAX_EXACT_DRIVERS
    return is_exact and shapley.exact_work(drivers.widths) <= _RESAMPLE_EXACT_WORK
