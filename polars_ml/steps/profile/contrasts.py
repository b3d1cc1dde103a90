"""Test each group's mean against that of all the other rows."""

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.moments import Spread
from polars_ml.numerics.significance import share_test, t_test

_SKEWED = 3.0  # One extreme is over so many times as far from the mean as the other.


@np.errstate(divide="ignore", invalid="ignore")
def against_the_rest(spread: Spread, squared: Spread, low: Vector, high: Vector) -> Matrix:
    """Two-sided p-values (groups, d), from spreads under the weights and under their squares.

    A feature of 0 and 1 gets the test of two shares, on Kish's effective rows. Any other gets
    Welch's (1947) test, with the linearized variance of a weighted mean.
    """
    overall = spread.pooled()
    gap = np.nan_to_num(spread.origin - overall.origin + (spread.offset - overall.offset))
    rest_weight = _others(spread.weight)
    rest_gap = -gap * spread.weight / rest_weight
    n = spread.weight**2 / squared.weight
    rest_n = rest_weight**2 / _others(squared.weight)

    # Sums of w² times the deviations from the overall mean, and their squares.
    squared_gap = np.nan_to_num(squared.origin - overall.origin + (squared.offset - overall.offset))
    first = squared.weight * squared_gap
    second = squared.squares + first * squared_gap
    squares = squared.squares + squared.weight * (squared_gap - gap) ** 2
    rest_squares = _others(second) - rest_gap * (
        2 * _others(first) - rest_gap * _others(squared.weight)
    )
    variance = squares / spread.weight**2 * n / (n - 1)
    rest_variance = np.maximum(rest_squares, 0.0) / rest_weight**2 * rest_n / (rest_n - 1)
    both = variance + rest_variance
    degrees = 1 / ((variance / both) ** 2 / (n - 1) + (rest_variance / both) ** 2 / (rest_n - 1))
    degrees = np.where(both == 0, n + rest_n - 2, degrees)

    # A group that happens to lack the rare large values has a low mean and a low variance, and
    # Welch's test would take that for a finding. So its variance is at least that of all rows.
    tails = np.array([overall.mean - low, high - overall.mean])
    is_skewed = tails.max(axis=0) > _SKEWED * tails.min(axis=0)
    both = np.where(is_skewed, np.maximum(both, overall.variance() * (1 / n + 1 / rest_n)), both)
    is_testable = (spread.count > 1) & (_others(spread.count) > 1)
    of_means = t_test(gap - rest_gap, both, np.where(is_testable, degrees, 0.0))

    share = overall.mean
    is_binary = (low == 0) & (high == 1) & np.isclose(overall.variance(0), share * (1 - share))
    of_shares = share_test(share + gap, n, share + rest_gap, rest_n)
    return np.where(low < high, np.where(is_binary, of_shares, of_means), np.nan)


def _others(values: Matrix) -> Matrix:
    """For each group, the sum over all the other groups."""
    return np.asarray(values.sum(axis=0) - values)
