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
from polars_ml.steps.drivers.kernels.cases import Cases, Units
from polars_ml.steps.drivers.kernels.regression import Runs
from polars_ml.steps.drivers.kernels.resampling import Resamples, resampled_correlations
from polars_ml.steps.drivers.methods import MAX_EXACT_DRIVERS, measured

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
    units: Units | None
    lmg: Vector | None  # The estimate from all rows.

    def anchored(self, rough: Matrix) -> Matrix:
        """Resamples' LMG from rough figures over the same orders, the first being of all rows.

        A few orders measure the change from all rows far better than they do the level.
        """
        return np.asarray(np.maximum(rough[1:] - rough[0] + self.lmg, 0))


class LinearFit:
    """A segment's regression. Coefficients are those of standardized terms, intercept first."""

    RESAMPLES_PER_TASK = 250

    def __init__(self, design: Design, methods: Sequence[str], seed: int) -> None:
        self.design, self.methods, self.seed = design, methods, seed
        self.regression = design.regression()

    @property
    def r2(self) -> float:
        """The share of the target that the drivers explain."""
        return float(self.regression.r2[0])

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
        n, bread = self.design.n_rows, np.pad(self.regression.inverse[0], (1, 0))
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

    def residuals(self, values: Matrix) -> Vector:
        """The errors on rows given as by `Design.standardized`."""
        return np.asarray(values[-1] - self.coefs @ values[:-1])

    def metrics(self) -> dict[str, float]:
        """The figures for `model_metrics`."""
        return {"r2": self.r2, "adj_r2": 1 - self.dispersion}

    def estimate(self) -> tuple[Values, Vector]:
        """Each method's values, and the standard error of LMG: 0 where it is exact."""
        values = {name: each[0] for name, each in measured(self.regression, self.methods).items()}
        error = np.zeros(len(self.design.drivers.widths))
        if "lmg" in self.methods:
            values["lmg"], error = lmg(self.design.corr, self.design.drivers, self.r2, self.seed)
        return values, error

    def resample(self, draw: Draw, count: int, rng: np.random.Generator) -> Values:
        """Each method's values in some resamples."""
        resamples = Resamples(count, len(draw.cases), draw.units, rng)
        corr = resampled_correlations(draw.cases, draw.weights, resamples.tiles)
        out = measured(self.design.regression(corr), self.methods)
        if draw.lmg is not None and _is_quick(self.design.drivers):
            out["lmg"] = shapley.exact_lmg(corr, self.design.drivers)
        elif draw.lmg is not None:
            stacks = np.split(corr, range(_SHARING_ORDERS, count, _SHARING_ORDERS))
            found = [quick_lmg(self.design, stack, rng) for stack in stacks]
            out["lmg"] = np.concatenate([draw.anchored(each) for each in found])
        return out


def lmg(corr: Matrix, drivers: Runs, r2: float, seed: int) -> tuple[Vector, Vector]:
    """The Shapley values of one correlation matrix, and their standard errors."""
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
    corr, k = np.concatenate([design.corr[None], corr]), len(design.drivers.widths)
    if _is_quick(design.drivers):
        return shapley.exact_lmg(corr, design.drivers)
    count = int(np.clip(_RESAMPLE_SAMPLING_WORK / corr[0].size, 4, k))
    return shapley.mean_gains(corr, design.drivers, shapley.random_places(k, count, rng))


def _is_quick(drivers: Runs) -> bool:
    is_exact = len(drivers.widths) <= MAX_EXACT_DRIVERS
    return is_exact and shapley.exact_work(drivers.widths) <= _RESAMPLE_EXACT_WORK
