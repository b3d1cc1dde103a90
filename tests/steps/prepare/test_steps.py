"""Recode, Impute, Clip, Log, Encode and Normalize, against NumPy and scikit-learn."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.preprocessing import OneHotEncoder, normalize

import polars_ml as pml

EASE = ["Hard", "So-so", "Easy"]
gappy = st.lists(
    st.none() | st.just(np.nan) | st.integers(-999, 999).map(lambda x: x / 7), max_size=20
)


@pytest.fixture(scope="module")
def store():
    return pml.Store(":memory:")


def column(values, dtype=None):
    return pl.DataFrame([pl.Series("x", values, dtype=dtype)])


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_recode_ignores_case_and_padding(dtype):
    frame = column(["Easy", " hard\xa0", "SO-SO", "don't know", "", None], dtype)
    found = frame.ml.recode("x", scale=EASE, missing=["Don't know"])
    assert found["x"].to_list() == [3.0, 1.0, 2.0, None, None, None]


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["no", "Yes", "?"], {"scale": {"yes": 1, "no": 0, "?": None}}, [0, 1, None]),
        ([1, 5, 99, None], {"missing": 99}, [1, 5, None, None]),
        ([1.5, -9.0, np.nan], {"missing": ["-9", "n/a"]}, [1.5, None, None]),
        (np.float32([1.5, -99.9]), {"missing": -99.9}, [1.5, None]),
        ([1, 3, 9], {"scale": [3, 2, 1], "missing": [9]}, [3, 1, None]),
        (["1", "2.0", "5+"], {"scale": {1: 1, 2: 2, "5+": 6}}, [1, 2, 6]),
        ([" 29.85", " ", "n/a", "99.0"], {"missing": ["N/A", 99]}, [29.85, None, None, None]),
        (["3.10", "3.1", "3.9"], {"scale": ["3.1", "3.9", "3.10"]}, [3, 1, 2]),
        ([True, False], {"scale": {True: 5, False: 1}}, [5, 1]),
        ([[1, 99], [2, 3]], {"missing": 99}, [[1, None], [2, 3]]),
    ],
)
def test_recode_takes_labels_and_codes(store, values, options, expected):
    frame = column(values)
    assert frame.ml.recode("x", **options)["x"].to_list() == expected
    store.save("coded", frame.ml.fit(pml.Recode("x", **options)))
    assert store.load("coded").transform(frame)["x"].to_list() == expected


@pytest.mark.parametrize(
    ("values", "options", "shown"),
    [
        (["Easy", "Eazy", "Tough"], {"scale": EASE}, "'Eazy', 'Tough'"),
        (["1", "refused"], {"missing": 99}, "'refused'"),
        (["1", "inf"], {}, "'inf'"),
        ([1, 7], {"scale": [1, 2, 3]}, "'7'"),
        ([1.0, 2.0], {"scale": EASE}, "'1', '2'"),
    ],
)
def test_recode_shows_any_other_label(values, options, shown):
    with pytest.raises(pml.InputError, match=f"column 'x' .*: {shown}"):
        column(values).ml.recode("x", **options)
    with pytest.raises(pml.InputError, match=shown):
        column(values).ml.fit(pml.Recode("x", **options))


def test_a_recoding_of_text_scores_a_batch_that_was_read_as_numbers():
    model = column(["1", "2", "Don't know"]).ml.fit(pml.Recode("x", missing=["Don't know", 99]))
    assert model.transform(column([2, 99]))["x"].to_list() == [2.0, None]


def test_recode_mends_a_code_that_every_other_step_refuses():
    frame = pl.DataFrame({"x": [1, 2, 3, 4, 5] * 10 + [99], "y": [1.5, 2.5, 7.0] * 17})
    with pytest.raises(pml.InputError, match="no answer"):
        frame.ml.impute()
    model = frame.ml.fit(pml.Recode("x", missing=[99]), pml.Impute())
    assert model.transform(frame)["x"][-1] == 3


@given(gappy, st.sampled_from(["median", "mean", -2.5]))
def test_impute_matches_numpy(values, method):
    x = np.array([*values, 0.5], dtype=float)
    fill = {"median": np.nanmedian(x), "mean": np.nanmean(x)}.get(method, method)
    found = column([*values, 0.5], pl.Float64).ml.impute(method=method)["x"]
    assert found.to_list() == pytest.approx(np.where(np.isnan(x), fill, x), abs=1e-12)


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 3)), max_size=12))
def test_a_weighted_median_is_that_of_repeated_rows(rows):
    values, counts = np.array([*rows, (1, 1)]).T
    frame = pl.DataFrame({"x": [*(values / 4), None], "w": [*(counts * 0.1), 1.0]})
    assert frame.ml.impute(weights="w")["x"][-1] == np.median(values.repeat(counts) / 4)


def test_impute_leaves_a_row_of_which_nothing_is_known():
    frame = pl.DataFrame({"x": [1, 3, None, None], "e": [[2, 4], [4, 8], [None, 6], None]})
    assert frame.ml.impute().rows()[2:] == [(2.0, [3.0, 6.0]), (None, None)]
    assert frame.ml.fit(pml.Impute()).transform(frame[3].with_columns(x=0)).rows() == [(0, [3, 6])]


def test_impute_mends_lost_rows_and_learns_from_training_rows_only():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=100), "refund": [4.0, 8.0] + [None] * 98})
    with pytest.raises(pml.InputError, match="impute"):
        frame.ml.kmeans(2)
    model = frame.ml.fit(pml.Impute(), pml.Standardize(), pml.KMeans(2))
    assert model.tables["imputed_values"]["value"].to_list() == [frame["x"].median(), 6.0]
    scored = model.transform(frame.tail(5))
    assert scored["cluster"].null_count() == 0
    assert scored["refund"].null_count() == 5


@pytest.mark.parametrize("kind", [pml.Impute, pml.Clip])
def test_a_column_without_values_is_left_alone(kind):
    frame = pl.DataFrame({"x": [1.0, 2.0], "y": pl.Series([None, None], dtype=pl.Float64)})
    with pytest.warns(pml.PolarsMLWarning, match="'y' has no values"):
        model = frame.ml.fit(kind())
    assert model.transform(frame.with_columns(y=pl.Series([None, 7.0])))["y"].to_list() == [None, 7]


@given(gappy, st.sampled_from([(0.01, 0.99), (0, 0.5), (0.25, 1)]))
def test_clip_matches_numpy(values, quantiles):
    x = np.array([*values, 0.5], dtype=float)
    found = column([*values, 0.5], pl.Float64).ml.clip(quantiles=quantiles)["x"]
    np.testing.assert_allclose(found, np.clip(x, *np.nanquantile(x, quantiles)), atol=1e-12)
    assert found.null_count() == np.isnan(x).sum()


def test_log_is_signed_and_reads_durations_in_days():
    frame = pl.DataFrame({"x": [-np.e + 1, 0, 1e-20, None], "d": [timedelta(hours=36)] * 4})
    found = frame.ml.log()
    assert found["x"].to_list() == [pytest.approx(-1), 0, 1e-20, None]
    assert found["d"][0] == pytest.approx(np.log(2.5))


@pytest.mark.parametrize("verb", ["impute", "clip", "log", "normalize"])
def test_infinity_is_an_error_when_scoring_too(verb):
    frame = pl.DataFrame({"x": [1.0, 2.0], "y": [3.0, 5.0]})
    model = frame.ml.fit(getattr(pml, verb.title())())
    with pytest.raises(pml.InputError, match="'y' holds infinity"):
        model.transform(frame.with_columns(y=np.inf))


def test_encode_matches_scikit_learn(penguins):
    given_columns = penguins["species", "year"]
    encoder = OneHotEncoder(sparse_output=False, feature_name_combiner="{}={}".format)
    expected = encoder.set_output(transform="polars").fit_transform(given_columns)
    assert_frame_equal(given_columns.ml.encode(["species", "year"]), expected, check_dtypes=False)


def test_encode_pools_rare_and_unseen_levels_and_null_is_a_level():
    model = column(["a"] * 3 + [None] * 2 + ["b", "c"]).ml.fit(pml.Encode(max_levels=3))
    found = model.transform(column(["a", None, "b", "new"]))
    assert found.columns == ["x=a", "x=(missing)", "x=(other)"]
    assert found.rows() == [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 1)]


def test_encode_is_lazy_for_an_enum_only():
    frame = column(["b", "b"], pl.Enum(["b", "a"]))
    assert frame.lazy().ml.encode("x").collect().rows() == [(1, 0), (1, 0)]
    assert_frame_equal(frame.select(pl.col("x").ml.encode()).unnest("x"), frame.ml.encode("x"))
    with pytest.raises(pml.InputError, match=r"pl\.Enum"):
        frame.lazy().cast(pl.String).ml.encode("x")


def test_an_encoded_column_has_a_total_variance_of_1(penguins):
    frame = penguins.select("island")
    found = frame.ml.fit(pml.Encode(), pml.Standardize()).transform(frame)
    assert sum(found.var().row(0)) == pytest.approx(1)


@pytest.mark.parametrize("n", [5, 12_000])
def test_normalize_matches_scikit_learn(n):
    values = np.random.default_rng(0).normal(size=(n, 200))
    values[3] = 0
    found = pl.DataFrame({"e": values}).ml.normalize()["e"]
    np.testing.assert_allclose(found.to_numpy(), normalize(values), atol=1e-15)


def test_normalize_uses_the_values_that_a_row_has():
    frame = pl.DataFrame({"a": [3, 5, None], "b": [None, 4, None], "c": [4, 3, None]})
    assert frame.ml.normalize().row(0) == (0.6, None, 0.8)
    assert frame.ml.normalize(to="centered").rows() == [(-0.5, None, 0.5), (1, 0, -1), (None,) * 3]


def test_steps_that_learn_nothing_need_no_values():
    empty = pl.DataFrame(schema={"ease": pl.String, "x": pl.Int64, "y": pl.Int64})
    found = empty.ml.recode("ease", scale=EASE).ml.log("x").ml.normalize(["x", "y"])
    assert_frame_equal(found, empty.cast(pl.Float64))
    assert column([None], pl.Float64).ml.impute(method=0)["x"].to_list() == [0]


def test_only_normalize_narrows_the_next_steps_choice():
    frame = pl.DataFrame({"a": [1, 2, 9], "b": [2, 1, 4], "c": [5, 3, 1]})
    for step in pml.Impute("a"), pml.Clip("a"), pml.Log("a"), pml.Recode("a", missing=0):
        assert frame.ml.fit(step, pml.Standardize()).steps[1].step.columns == ["a", "b", "c"]
    model = frame.ml.fit(pml.Normalize(["a", "b"]), pml.Standardize())
    assert model.steps[1].step.columns == ["a", "b"]


def test_z_scores_of_a_wide_frame():
    values = np.random.default_rng(0).normal(size=(6, 600))
    values[0, 0] = np.nan
    expected = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0, ddof=1)
    frame = pl.DataFrame(values, orient="row")
    assert_frame_equal(frame.ml.standardize(), pl.DataFrame(expected, orient="row").fill_nan(None))
    with pytest.raises(pml.InputError, match="'column_7' holds infinity"):
        frame.ml.fit(pml.Standardize()).transform(frame.with_columns(column_7=np.inf))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pml.Recode("x", scale="Easy"), "`scale` must be a list"),
        (lambda: pml.Recode("x", scale={"a", "b"}), "`scale` must be a list"),
        (lambda: pml.Recode("x", scale=[]), "`scale` is empty"),
        (lambda: pml.Recode("x", scale={"a": "1"}), "a finite number"),
        (lambda: pml.Recode("x", scale=["a", "A "]), "given twice"),
        (lambda: pml.Recode("x", scale=["a", "b"], missing="B"), "given twice"),
        (lambda: pml.Recode("x", missing=[None]), "missing already"),
        (lambda: pml.Impute(method="mode"), "`method` must be"),
        (lambda: pml.Impute(method=np.nan), "`method` must be"),
        (lambda: pml.Clip(quantiles=(1, 99)), "`quantiles` must be"),
        (lambda: pml.Clip(quantiles=0.05), "`quantiles` must be"),
        (lambda: pml.Encode(max_levels=1), "`max_levels` must be"),
        (lambda: pml.Normalize(to="l2"), "`to` must be"),
        (lambda: column([1, 2]).ml.normalize(), "across each row"),
        (lambda: column([1, 2]).ml.encode(), "no text"),
        (lambda: column([[1], [2]]).ml.encode("x"), "neither labels nor codes"),
        (lambda: column(["a", "b"]).ml.impute("x"), "not numeric"),
    ],
)
def test_wrong_arguments(make, message):
    with pytest.raises(pml.InputError, match=message):
        make()
