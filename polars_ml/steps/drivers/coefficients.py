"""Coefficients in the data's units, with their standard errors."""

from dataclasses import dataclass

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix
from polars_ml.kernels.moments import reciprocal
from polars_ml.steps.drivers.linear import LinearFit, Values
from polars_ml.steps.drivers.rows import Rows

_PIECE_ROWS = 8192  # About so many rows are copied at a time.


@dataclass(frozen=True)
class Scores:
    """The summed outer products of independent units' scores: the filling of a sandwich."""

    products: Matrix
    n_units: int

    def merge(self, other: "Scores") -> "Scores":
        """The scores of both sets of units."""
        return Scores(self.products + other.products, self.n_units + other.n_units)


def scores_of(fit: LinearFit, rows: Rows, chosen: Indices, starts: Indices | None) -> Scores:
    """The scores of the chosen rows, summed first within the respondents at `starts`."""
    n_units = len(chosen if starts is None else starts)
    step = max(1, _PIECE_ROWS * n_units // len(chosen))
    firsts = np.arange(0, n_units, step)
    pieces = np.split(chosen, (firsts if starts is None else starts[firsts])[1:])
    products = np.zeros((len(fit.coefs),) * 2)
    for first, piece in zip(firsts, pieces, strict=True):
        values, weights = fit.design.standardized(rows, piece), fit.design.weights(rows, piece)
        scores = values[:-1]
        scores *= fit.residuals(values) * (1.0 if weights is None else weights)
        if starts is not None:
            scores = np.add.reduceat(scores, starts[first : first + step] - starts[first], axis=1)
        products += scores @ scores.T
    return Scores(products, n_units)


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
