"""Two-sample tests on summaries, and their correction for multiplicity. Arrays broadcast."""

import numpy as np

from polars_ml.numerics.arrays import Vector


def holm(p_values: Vector) -> Vector:
    """Holm's (1979) step-down adjustment. NaN stays NaN, and is not counted as a test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1.0)
    return adjusted


@np.errstate(divide="ignore", invalid="ignore")
def t_test(difference: Vector, variance: Vector, degrees: Vector) -> Vector:
    """The two-sided p-value of a difference with this sampling variance.

    It is NaN without degrees of freedom.
    """
    from scipy.special import stdtr

    t = np.where(difference == 0, 0.0, np.abs(difference) / np.sqrt(variance))
    return np.where(degrees > 0, 2 * stdtr(degrees, -t), np.nan)


@np.errstate(divide="ignore", invalid="ignore")
def share_test(first: Vector, n_first: Vector, second: Vector, n_second: Vector) -> Vector:
    """The two-sided p-value for two shares, of samples whose sizes need not be whole.

    This is the likelihood-ratio (G) test with Yates's correction. It stays close to Fisher's
    exact test for rare levels, where the normal approximation gives far too small a p-value.
    """
    from scipy.special import erfc, rel_entr

    pooled = np.clip((first * n_first + second * n_second) / (n_first + n_second), 0.0, 1.0)
    excess = (first - pooled) * n_first
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0.0)

    def divergence(n: Vector, extra: Vector) -> Vector:
        share = np.clip(pooled + extra / n, 0.0, 1.0)
        return np.asarray(n * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled)))

    half_g = divergence(n_first, excess) + divergence(n_second, -excess)
    return np.asarray(erfc(np.sqrt(np.maximum(half_g, 0.0))))
