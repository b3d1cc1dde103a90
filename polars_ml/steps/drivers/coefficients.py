"""Coefficients in the data's units, with their standard errors."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.steps.drivers.kernels.cases import Cases, Units, are_few
from polars_ml.steps.drivers.linear import LinearFit, Values
from polars_ml.threads import single_threaded_blas


@dataclass(frozen=True)
class Scores:
    """The summed outer products of independent units' scores: the filling of a sandwich."""

    products: Matrix
    n_units: int

    def merge(self, other: "Scores") -> "Scores":
        """The scores of both sets of units."""
        return Scores(self.products + other.products, self.n_units + other.n_units)


def scores_of(fit: LinearFit, cases: Cases, weights: Vector | None, units: Units | None) -> Scores:
    """The scores of the rows, summed first within any respondents."""
    if units is None:
        return Scores(cases.total(partial(_products, fit, weights)), len(cases))
    # The sums of all respondents could be as large as the rows, so some at a time have a pass.
    step = units.total if are_few(units.total, cases.width) else -(-len(cases) // 4)
    products = np.zeros((len(fit.coefs),) * 2)
    for first in range(0, units.total, step):
        kept = (units.numbers >= first) & (units.numbers < first + step)
        numbers, own = units.numbers[kept] - first, None if weights is None else weights[kept]
        sums = np.zeros((len(fit.coefs), min(step, units.total - first)))
        for span, scores in cases.take(kept).blocks(partial(_scores, fit, own)):
            at = numbers[span].astype(np.intp)
            for total, row in zip(sums, scores, strict=True):
                np.add.at(total, at, row)
        with single_threaded_blas():
            products += sums @ sums.T
    return Scores(products, units.total)


def _scores(
    fit: LinearFit, weights: Vector | None, span: slice, values: Matrix
) -> tuple[slice, Matrix]:
    return span, values[:-1] * (fit.residuals(values) * (1 if weights is None else weights[span]))


def _products(fit: LinearFit, weights: Vector | None, span: slice, values: Matrix) -> Matrix:
    scores = _scores(fit, weights, span, values)[1]
    return scores @ scores.T


def coefficients(fit: LinearFit, scores: Scores | None) -> Values:
    """The numeric columns of `driver_coefficients`, intercept first.

    With scores, errors and degrees of freedom are those of R's `survey::svyglm`.
    """
    from scipy.special import stdtr

    design, (offset, factor) = fit.design, fit.target_scale
    per_unit = reciprocal(design.std[:-1])
    # Each row gives a coefficient per standard deviation; the first, the prediction at 0.
    contrasts = np.eye(len(per_unit) + 1)
    contrasts[0, 1:] = -design.mean[:-1] * per_unit
    if scores is None:
        covariance, freedom = fit.bread * fit.dispersion, fit.degrees_of_freedom
    else:
        bread, n = fit.bread, scores.n_units
        covariance, freedom = bread @ scores.products @ bread * n / max(n - 1, 1), n - fit.n_coefs
    estimates = contrasts @ fit.coefs * factor
    estimates[0] += offset
    errors = np.sqrt(np.maximum(((contrasts @ covariance) * contrasts).sum(axis=1), 0)) * factor
    errors[~fit.regression.identifies(contrasts[:, 1:])] = np.nan
    if scores is not None and scores.n_units < 2:
        errors[:] = np.nan
    kept = np.append(1.0, np.where(per_unit > 0, 1.0, np.nan))
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * stdtr(freedom, -np.abs(estimates / errors))
    units = np.append(1.0, per_unit) * kept
    return {
        "coef": estimates * units,
        "per_sd": np.append(np.nan, estimates[1:]) * kept,
        "se": errors * units,
        "p_value": p_values * kept,
        "vif": np.append(np.nan, fit.regression.vif()[0, design.columns.owners]) * kept,
    }
