"""Moments, on blocks small enough for NumPy and large enough for the kernels."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polars_ml.numerics.grouped import grouped_spread, labels_of
from polars_ml.numerics.moments import measure

SIZES = [301, 50_003]


def columns_with_gaps(n):
    random = np.random.default_rng(n)
    columns = random.normal(size=(3, n)) + np.array([[0], [1e6], [-5]])
    columns[1:][random.random((2, n)) < 0.1] = np.nan
    return columns, random.choice([0, 0.5, 2], n)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("weighted", [False, True])
def test_extremes_are_those_of_the_present_values_with_weight(n, weighted):
    columns, weights = columns_with_gaps(n)
    columns[0, [5, -1]] = 50, -50
    weights[[5, -1]] = 0
    counted = columns[:, weights > 0] if weighted else columns
    columns = [*columns, np.full(n, np.nan)]

    whole = measure(columns, n, weights if weighted else None, cross=True)
    merged = measure([x[:0] for x in columns], 0, None, cross=True).merge(whole)
    scaled = merged.rescaled(np.ones(4), np.full(4, 2.0))

    assert_array_equal(merged.low, [*np.nanmin(counted, axis=1), np.nan])
    assert_array_equal(merged.high, [*np.nanmax(counted, axis=1), np.nan])
    assert_array_equal(scaled.high, (merged.high - 1) * 2)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("cross", [False, True])
def test_grouped_moments_match_numpy(n, cross):
    columns, weights = columns_with_gaps(n)
    labels = np.random.default_rng(0).choice([-1, 0, 1, 3], n)

    spread = grouped_spread(columns, labels, 4, weights, cross=cross)

    assert not spread.count[2].any()
    for group in (0, 1, 3):
        is_member = (labels == group) & (weights > 0)
        for j, column in enumerate(columns):
            rows = is_member & ~(np.isnan(columns).any(axis=0) if cross else np.isnan(column))
            variance = np.cov(column[rows], aweights=weights[rows], ddof=0)
            assert spread.count[group, j] == rows.sum()
            assert_allclose(spread.mean[group, j], np.average(column[rows], weights=weights[rows]))
            assert_allclose(spread.variance(0)[group, j], variance)
        if cross:
            expected = np.cov(columns[:, rows], aweights=weights[rows], ddof=0)
            assert_allclose(spread.covariance(0)[group], expected)


def test_groups_with_no_usable_row_are_empty():
    spread = grouped_spread(np.ones((2, 3)), np.full(3, -1), 2, cross=True)

    assert not spread.pooled().count.any()


def test_kernels_read_every_float16():
    halves = np.tile(np.arange(1 << 16, dtype=np.uint16), 2).view(np.float16)
    halves = np.where(np.isinf(halves), np.float16(1), halves)

    spread = grouped_spread([halves], labels_of(np.arange(len(halves) + 1)), len(halves))

    assert_array_equal(spread.mean[:, 0], pl.Series(halves).cast(pl.Float64))
