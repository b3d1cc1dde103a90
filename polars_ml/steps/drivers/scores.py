"""From a method's values to shares and ranks."""

import numpy as np

from polars_ml.numerics.arrays import Matrix

_SIGNED = ("pearson", "std_coef")
_REPORTED_AS_SHARES = ("rf_gini", "xgboost", "beta_squared")
_NOTHING = 1e-14  # A total that rounding alone could leave.


def score(method: str, values: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """The values as reported, shares and ranks, along the last axis. The first wins a tie.

    Where no driver has a positive value, or one is NaN, shares and ranks are NaN.
    """
    sizes = np.abs(values) if method in _SIGNED else values
    total = np.maximum(sizes, 0).sum(axis=-1, keepdims=True)
    total = np.where(total > _NOTHING, total, np.nan)
    shares = np.maximum(sizes, 0) / total
    order = np.argsort(-(sizes / total).round(10), axis=-1, kind="stable")
    ranks = np.where(np.isnan(total), np.nan, order.argsort(axis=-1) + 1)
    return shares if method in _REPORTED_AS_SHARES else values, shares, ranks
