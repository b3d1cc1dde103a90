"""How much more a term of noise gains by chance when a respondent has several rows."""

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.steps.drivers.kernels.cases import Cases, Respondents
from polars_ml.steps.drivers.linear import LinearFit

_MOST_UNITS = 2_000  # Enough to measure an intraclass correlation.


def design_effects(fit: LinearFit, cases: Cases, units: Respondents) -> Vector:
    """Each driver's Moulton (1986) factor, as a mean over its terms.

    It is 1 for a term that varies freely within respondents. For one that describes the
    respondent, it is the design effect of the errors' mean.
    """
    kept = units.numbers % -(-units.total // _MOST_UNITS) == 0
    _, numbers, sizes = np.unique(units.numbers[kept], return_inverse=True, return_counts=True)
    mean_size = sizes @ sizes / len(numbers)
    if mean_size == 1:
        return np.ones_like(fit.extra_terms, dtype=float)

    def with_squares(values: Matrix, _: Vector | None) -> Matrix:
        both = np.vstack(fit.scores(values)[:2])  # The terms, and then the errors.
        return np.vstack([both, both**2])

    totals = cases.take(kept).total_by_unit(with_squares, None, Respondents(numbers, len(sizes)))
    sums, squares = np.split(totals, 2)
    effects = np.vecdot(sums, sums) * reciprocal(squares.sum(axis=1))
    intraclass = np.clip((effects[:-1] - 1) / (mean_size - 1), 0, 1)

    # The fit has taken more of the respondents' degrees of freedom than of the rows'.
    left_of_units = max(units.total - intraclass.sum(), 1) / units.total
    left_of_rows = max(len(cases) - fit.n_coefs, 1) / len(cases)
    excess = max(effects[-1] * left_of_rows / left_of_units - 1, 0)
    drivers = fit.design.drivers
    return np.asarray(1 + excess * drivers.total(intraclass[1:]) / (fit.extra_terms + 1))
