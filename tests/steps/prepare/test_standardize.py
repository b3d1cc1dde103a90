from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.preprocessing import StandardScaler

import polars_ml as pml

INTERFACES = {
    "eager": lambda frame, **options: frame.ml.standardize(**options),
    "lazy": lambda frame, **options: frame.lazy().ml.standardize(**options).collect(),
    "model": lambda frame, **options: frame.ml.fit(pml.Standardize(**options)).transform(frame),
    "expression": lambda frame, **options: frame.select(pl.all().ml.standardize(**options)),
    "grouped": lambda frame, **options: frame.with_columns(g=0).select(
        pl.exclude("g").ml.standardize(**options).over("g")
    ),
    "struct": lambda frame, **options: frame.select(
        pl.struct(pl.all()).ml.standardize(**options).struct.unnest()
    ),
}


@pytest.fixture(params=INTERFACES.values(), ids=INTERFACES)
def standardize(request):
    return request.param


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.1, 0.1, 0.1], [0, 0, 0]),
        ([0.1] * 30_001, [0] * 30_001),
        ([1e-12, 2e-12, 3e-12], [-1, 0, 1]),
        ([1.7e9 + 1, 1.7e9 + 2, 1.7e9 + 3], [-1, 0, 1]),
        ([10**15 + 1, 10**15 + 2, 10**15 + 3], [-1, 0, 1]),
        ([Decimal("1.50"), Decimal("2.50"), None, Decimal("3.50")], [-1, 0, None, 1]),
        ([float("nan"), 1.0, None, 2.0, 3.0], [None, -1, None, 0, 1]),
        ([True, None, False], [0.5**0.5, None, -(0.5**0.5)]),
        ([7], [0]),
        ([None, 7.0, float("nan")], [None, 0, None]),
    ],
)
def test_z_scores_by_hand(standardize, values, expected):
    result = standardize(pl.DataFrame({"x": values}))

    assert result.schema == {"x": pl.Float64}
    assert result["x"].to_list() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("n", [50, 300_000])
def test_matches_scikit_learn_column_by_column(standardize, n):
    rng = np.random.default_rng(0)
    values = rng.normal(5, [1, 20, 0.1], size=(n, 3))
    values[rng.random((n, 3)) < [0, 0.1, 0.3]] = np.nan
    frame = pl.DataFrame(values, orient="row").with_columns(pl.nth(1).fill_nan(None))

    result = standardize(frame, ddof=0)

    np.testing.assert_allclose(result, StandardScaler().fit_transform(values), atol=1e-9)
    assert result.null_count().row(0) == tuple(np.isnan(values).sum(axis=0))


@pytest.mark.parametrize("n", [3, 200_000])
def test_infinity_is_an_error(standardize, n):
    frame = pl.DataFrame({"x": np.append(np.arange(n), np.inf)})

    with pytest.raises((pml.InputError, pl.exceptions.InvalidOperationError), match="infinity"):
        standardize(frame)


@pytest.mark.parametrize("n", [40, 200_000])
def test_weights_are_scaled_to_mean_one(n):
    rng = np.random.default_rng(1)
    x, w = rng.normal(size=n), rng.integers(0, 4, size=n) * 250.0
    used = np.count_nonzero(w)
    mean = np.average(x, weights=w)
    std = np.sqrt(np.average((x - mean) ** 2, weights=w) * used / (used - 1))

    result = pl.DataFrame({"x": x, "w": w}).ml.standardize(weights="w")

    np.testing.assert_allclose(result["x"], (x - mean) / std, atol=1e-11)
    assert result["w"].to_list() == w.tolist()


def test_an_array_column_keeps_its_shape():
    frame = pl.DataFrame(
        {"v": pl.Series([[1, 5], [2, None], None, [3, 5]], dtype=pl.Array(pl.Int8, 2))}
    )
    expected = [[-1, 0], [0, None], None, [1, 0]]

    assert frame.ml.standardize()["v"].to_list() == expected
    assert frame.select(pl.col("v").ml.standardize())["v"].to_list() == expected


def test_new_rows_use_the_training_statistics():
    model = pl.DataFrame({"x": [1, 2, 3], "flat": [4, 4, 4]}).ml.fit(pml.Standardize())

    new = pl.DataFrame({"flat": [9, None], "x": [12, 2]})

    assert model.transform(new).rows() == [(0, 10), (None, 0)]


def test_a_column_without_values_stays_null_and_warns():
    frame = pl.DataFrame({"x": [1, 2, 3], "gone": pl.Series([None] * 3, dtype=pl.Float64)})

    with pytest.warns(pml.PolarsMLWarning, match="'gone' has no values"):
        assert frame.ml.standardize().rows() == [(-1, None), (0, None), (1, None)]


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_values_that_cannot_be_squared_are_refused(standardize, unit):
    with pytest.raises((pml.InputError, pl.exceptions.InvalidOperationError), match="to square"):
        standardize(pl.DataFrame({"x": [unit, 2 * unit, 3 * unit]}))


def test_huge_integers_are_refused_only_if_their_differences_would_be_lost():
    def nanoseconds(step):
        return pl.DataFrame({"t": [1_700_000_000_000_000_000 + i * step for i in range(3)]})

    assert nanoseconds(10**9).ml.standardize()["t"].to_list() == pytest.approx([-1, 0, 1])
    assert nanoseconds(0).ml.standardize()["t"].to_list() == [0, 0, 0]
    for step in (1, 100):
        with pytest.raises(pml.InputError, match="'t' holds integers so large"):
            nanoseconds(step).ml.standardize()


@given(
    st.lists(st.none() | st.integers(-1000, 1000), min_size=1, max_size=40).filter(
        lambda values: any(value is not None for value in values)
    ),
    st.sampled_from([1e-9, 1.0, 1e6]),
    st.sampled_from([0.0, 1e3]),
)
def test_units_and_offsets_change_nothing(values, unit, offset):
    frame = pl.DataFrame({"x": values})
    moved = frame.select((pl.col("x") + offset) * unit)

    for interface in INTERFACES.values():
        assert_frame_equal(interface(moved), frame.ml.standardize(), abs_tol=1e-9)
