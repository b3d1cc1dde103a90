"""Coefficients in the data's units, with their standard errors, and the drivers' directions."""

import numpy as np

from polars_ml.numerics.arrays import Mask, Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.numerics.significance import t_test
from polars_ml.steps.drivers.kernels.cases import Cases, Respondents, are_few
from polars_ml.steps.drivers.kernels.gaps import Information
from polars_ml.steps.drivers.linear import LinearFit, Values
from polars_ml.threads import single_threaded_blas

SIGNIFICANCE = 0.05
NORMAL_QUANTILE = 1.959964  # Two-sided, at that level.
_NO_SIGN = 1e-12
# A sandwich cannot see the error of a coefficient that rests on one or two units.
_LEAST_EFFECTIVE_UNITS = 2.5


def sandwich_sums(
    fit: LinearFit, cases: Cases, weights: Vector | None, units: Respondents | None = None
) -> Matrix:
    """Three sums over the independent units, rows or respondents, for each coefficient (3, c).

    The first is the sandwich variance (Liang and Zeger 1986). The others are of each unit's
    squared influence apart from its error, and of the square of that.
    """
    influence = Influence(fit)
    if units is None:
        return cases.total(influence.summed, weights)
    # The sums of all respondents could be as large as the rows, so some at a time have a pass.
    step = units.total if are_few(units.total, cases.width) else -(-len(cases) // 12)
    total = np.zeros((3, len(fit.coefs)))
    for first in range(0, units.total, step):
        kept = (units.numbers >= first) & (units.numbers < first + step)
        some = Respondents(units.numbers[kept] - first, min(step, units.total - first))
        own = None if weights is None else weights[kept]
        sums = cases.take(kept).total_by_unit(influence.by_row, own, some)
        with single_threaded_blas():
            total += _summed(sums)
    return total


class Influence:
    """The influence of rows from `Design.standardized` on a fit's coefficients."""

    def __init__(self, fit: LinearFit) -> None:
        self._fit = fit
        self._bread = _contrasts(fit) @ fit.bread

    def by_row(self, values: Matrix, weights: Vector | None) -> Matrix:
        """Each row's influence, above its square per unit of error (2c, n)."""
        terms, errors, covariances = self._fit.scores(values)
        own = 1.0 if weights is None else weights
        both = np.empty((2, *terms.shape))
        np.matmul(self._bread, terms, out=both[1])
        both[1] *= own
        np.multiply(both[1], errors, out=both[0])
        if covariances is not None:
            both[0] += self._bread @ covariances * own
        both[1] *= both[1]
        return both.reshape(-1, terms.shape[1])

    def summed(self, values: Matrix, weights: Vector | None) -> Matrix:
        """The `sandwich_sums` of rows that are independent."""
        return _summed(self.by_row(values, weights))


def _summed(both: Matrix) -> Matrix:
    influence, squares = np.split(both, 2)
    return np.array(
        [np.vecdot(influence, influence), squares.sum(axis=1), np.vecdot(squares, squares)]
    )


def _contrasts(fit: LinearFit) -> Matrix:
    """Each row gives a coefficient per standard deviation; the first, the prediction at 0."""
    contrasts = np.eye(len(fit.coefs))
    contrasts[0, 1:] = -fit.design.mean[:-1] * reciprocal(fit.design.std[:-1])
    return contrasts


def coefficients(
    fit: LinearFit, sandwich: Matrix | None, n_units: int, information: Information | None
) -> Values:
    """The numeric columns of `driver_coefficients`, intercept first.

    With a sandwich, errors and degrees of freedom are those of R's `survey::svyglm`.
    """
    design = fit.design
    offset, factor = fit.target_scale
    per_unit = reciprocal(design.std[:-1])
    contrasts = _contrasts(fit)
    step, inflation = _cost_of_gaps(fit, contrasts, information)
    if sandwich is None:
        variances = np.vecdot(contrasts @ fit.bread, contrasts) * fit.dispersion * inflation
        freedom = fit.degrees_of_freedom
    else:
        variances = sandwich[0] * n_units / max(n_units - 1, 1) * inflation / step
        # Satterthwaite's count of the units behind each coefficient.
        variances[sandwich[1] ** 2 < _LEAST_EFFECTIVE_UNITS * sandwich[2]] = np.nan
        freedom = n_units - fit.n_coefs
    variances = np.maximum(variances, 0) * factor**2
    variances[~fit.regression.identifies(contrasts[:, 1:])] = np.nan
    estimates = contrasts @ fit.coefs * factor
    estimates[0] += offset
    p_values = t_test(estimates, variances, np.full(1, freedom))
    kept = np.append(1.0, np.where(per_unit > 0, 1.0, np.nan))
    units = np.append(1.0, per_unit) * kept
    return {
        "coef": estimates * units,
        "per_sd": np.append(np.nan, estimates[1:]) * kept,
        "se": np.sqrt(variances) * units,
        "p_value": np.where(np.isnan(variances), np.nan, p_values) * kept,
        "vif": np.append(np.nan, fit.regression.vif()[0, design.columns.owners]) * kept,
    }


def _cost_of_gaps(
    fit: LinearFit, contrasts: Matrix, information: Information | None
) -> tuple[Vector | float, Vector | float]:
    """The factors of `Information`, for the least-squares coefficients.

    They serve a logistic fit too, whose coefficients are proportional to those under the model.
    """
    if information is None:
        return 1.0, 1.0
    inverse = np.pad(fit.regression.inverse[0], (1, 1))
    inverse[0, 0] = 1.0
    residual = np.concatenate([[0.0], -fit.regression.beta[0], [1.0]])
    with np.errstate(divide="ignore", invalid="ignore"):
        step, inflation = information.factors(contrasts @ inverse[:-1], residual)
    # Away from a maximum of the likelihood there is no such thing as a standard error.
    inflation = np.where((inflation > 0.5) & (step > 0), np.maximum(inflation, 1), np.nan)
    noise = (1 - np.minimum(step, 1)) / fit.n_imputations
    return np.minimum(step, 1) + noise, inflation + noise


def _signs(fit: LinearFit) -> Vector:
    coefs = fit.coefs[1:][fit.design.drivers.starts]
    return np.asarray(np.sign(coefs) * (np.abs(coefs) > _NO_SIGN))


def undecided(fit: LinearFit, n_units: int) -> Mask:
    """The drivers whose direction takes a standard error: no clear correlation supports it."""
    design = fit.design
    first = design.drivers.starts
    n = np.minimum(design.answered[first] * design.n_effective / design.n_rows, n_units)
    corr = design.corr[first, -1].clip(-1 + _NO_SIGN, 1 - _NO_SIGN)
    z = np.arctanh(corr) * np.sqrt(np.maximum(n - 3, 0))  # Fisher's.
    signs = _signs(fit)
    is_supported = z * signs >= NORMAL_QUANTILE
    return np.asarray(design.is_numeric[: len(first)] & (signs != 0) & ~is_supported)


def directions(fit: LinearFit, n_units: int, p_values: Vector | None) -> Vector:
    """1, -1, or 0 where it is unclear. The p-values are needed if any driver is `undecided`."""
    design = fit.design
    signs = _signs(fit)
    if p_values is not None:
        is_clear = p_values[1:][design.drivers.starts] < SIGNIFICANCE
        signs[undecided(fit, n_units) & ~is_clear] = 0
    return design.reported(np.where(design.is_numeric[: len(signs)], signs, np.nan))
