"""Whether drivers' shares differ between segments."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from polars_ml.core.tables import TEXT, table
from polars_ml.errors import quoted, warn
from polars_ml.numerics.arrays import Indices, Mask, Matrix
from polars_ml.numerics.significance import holm, t_test
from polars_ml.steps.drivers.coefficients import NORMAL_QUANTILE
from polars_ml.steps.drivers.report import Report, Segment
from polars_ml.steps.drivers.tables import DRIVER_DIFFERENCES

MAX_DIFFERENCES = 1_000_000


def differences_table(report: Report) -> pl.DataFrame:
    """`driver_differences`, with normal intervals from the bootstrap's standard errors."""
    segments = report.segments
    k = len(report.drivers)
    first, second = np.triu_indices(len(segments), 1)
    shares = report.scored(report.ranked_by)["share"]
    difference = (shares[first] - shares[second]).ravel()
    variance = _variances(segments, k, first, second)
    variance[_have_other_drivers(report, shares, first, second)] = np.nan
    variance = variance.ravel()
    margin = NORMAL_QUANTILE * np.sqrt(variance)
    p_values = t_test(difference, variance, np.full(1, np.inf))
    names = pl.Series([each.design.segment for each in segments], dtype=TEXT)
    return table(
        DRIVER_DIFFERENCES,
        segment=names.gather(first.repeat(k)),
        other=names.gather(second.repeat(k)),
        **report.named(np.tile(np.arange(k), len(first))),
        difference=difference,
        low=difference - margin,
        high=difference + margin,
        p_value=holm(np.where(np.isnan(margin), np.nan, p_values)),
    )


def _have_other_drivers(report: Report, shares: Matrix, first: Indices, second: Indices) -> Mask:
    """The pairs whose shares are of different wholes, and so differ whatever the effects are."""
    is_asked = ~np.isnan(shares)
    is_fitted = np.asarray(is_asked.any(axis=1))
    are_both_fitted = is_fitted[first] & is_fitted[second]
    unshared = (is_asked[first] != is_asked[second]) & are_both_fitted[:, None]
    if unshared.any():
        names = quoted(compress(report.drivers, unshared.any(axis=0)))
        warn(
            f"only some segments were asked {names}, so their shares cannot be tested against the "
            "others'. To test them, use only the drivers that all were asked."
        )
    return np.asarray(unshared.any(axis=1))


def _variances(segments: Sequence[Segment], k: int, first: Indices, second: Indices) -> Matrix:
    """Of each pair's differences (pairs, k). Segments that drew the same units covary."""
    count = max((len(each.share_draws) for each in segments), default=0)
    deviations = np.zeros((k, len(segments), count))
    is_known = np.zeros((len(segments), k), dtype=bool)
    for number, each in enumerate(segments):
        is_drawn = ~np.isnan(each.share_draws)
        if is_drawn.any():
            sizes = is_drawn.sum(axis=0)
            centred = each.share_draws - np.nansum(each.share_draws, axis=0) / np.maximum(sizes, 1)
            deviations[:, number] = (np.nan_to_num(centred) / np.sqrt(np.maximum(sizes - 1, 1))).T
            is_known[number] = sizes > 1
    covariance = (deviations @ deviations.mT).transpose(1, 2, 0)
    stream = np.array([each.resampled_with for each in segments])
    shared = covariance[first, second] * (stream[first] == stream[second])[:, None]
    variance = np.maximum(covariance[first, first] + covariance[second, second] - 2 * shared, 0)
    return np.where(is_known[first] & is_known[second], variance, np.nan)
