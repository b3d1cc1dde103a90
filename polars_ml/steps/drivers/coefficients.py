"""Coefficients in the data's units, with their standard errors."""

from dataclasses import dataclass

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.importance.cases import Cases
from polars_ml.kernels.moments import reciprocal
from polars_ml.steps.drivers.linear import LinearFit, Values


@dataclass(frozen=True)
class Scores:
    """The summed outer products of independent units' scores: the filling of a sandwich."""

    products: Matrix
    n_units: int

    def merge(self, other: "Scores") -> "Scores":
        """The scores of both sets of units."""
        return Scores(self.products + other.products, self.n_units + other.n_units)


def scores_of(
    fit: LinearFit, cases: Cases, weights: Vector | None, starts: Indices | None
) -> Scores:
    """The scores of the rows, summed first within the respondents at `starts`."""

    def in_block(span: slice, values: Matrix) -> tuple[bool, Vector, Matrix, Vector]:
        """Whether a unit starts here, the products of whole units, and the sums around them."""
        errors = fit.residuals(values) * (1 if weights is None else weights[span])
        scores = np.multiply(values[:-1], errors, out=values[:-1] if cases.values is None else None)
        if starts is None:
            none = np.zeros(len(scores))
            return True, none, scores @ scores.T, none
        own = starts[starts.searchsorted(span.start) : starts.searchsorted(span.stop)] - span.start
        before = scores[:, : own[0] if len(own) else None].sum(axis=1)
        sums = np.add.reduceat(scores, own, axis=1)
        return len(own) > 0, before, sums[:, :-1] @ sums[:, :-1].T, sums[:, -1:].sum(axis=1)

    # A respondent's rows may run on through several blocks.
    products, running = np.zeros((len(fit.coefs),) * 2), np.zeros(len(fit.coefs))
    for has_start, before, whole, after in cases.blocks(in_block):
        running += before
        if has_start:
            products += np.outer(running, running) + whole
            running = after
    return Scores(products + np.outer(running, running), len(cases if starts is None else starts))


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
