from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

import polars_ml as pml
from polars_ml.numerics.silhouette import silhouettes
from tests import reference


def expected(points, labels):
    return silhouette_samples(cdist(points, points), labels, metric="precomputed")


def labelled(points, labels):
    return pl.DataFrame(points, orient="row").with_columns(label=pl.Series(labels))


def test_a_cluster_of_one_scores_zero():
    frame = pl.DataFrame({"x": [0, 2, 10], "label": ["a", "a", "b"]})

    assert frame.ml.silhouette("label")["silhouette"].to_list() == pytest.approx([0.8, 0.75, 0])


@pytest.mark.parametrize("case", reference.cases("kmeans.json"))
def test_mean_matches_r(case):
    params, answer = case["params"], case["expected"]
    frame = reference.read(case["data"]).select(params["x"])
    points = frame.to_numpy().astype(float)
    if params["standardize"]:
        points = (points - points.mean(axis=0)) / points.std(axis=0, ddof=1)
    frame = frame.with_columns(label=cdist(points, answer["centers"]).argmin(axis=1))

    result = frame.ml.silhouette("label", standardize=params["standardize"])

    assert result["silhouette"].mean() == reference.close_to(answer["silhouette_of_centers"], case)


@given(
    sizes=st.lists(st.sampled_from([1, 2, 5, 31, 32, 33, 70, 600]), min_size=1, max_size=6),
    d=st.sampled_from([1, 3, 70]),
)
def test_each_row_matches_scikit_learn_for_any_cluster_sizes(sizes, d):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(sizes) + 1), [*sizes, 3]))
    points = rng.normal(size=(len(labels), d)) + labels[:, None]

    result = labelled(points, labels).ml.silhouette("label")

    np.testing.assert_allclose(result["silhouette"], expected(points, labels), atol=1e-12)


@pytest.mark.parametrize(
    "labels",
    [
        pl.Series([True, False]),
        pl.Series([-1, 2**62]),
        pl.Series([0.5, -0.5]),
        pl.Series(["", "*"]),
        pl.Series(["1", "2"]),
        pl.Series(["b", "a"], dtype=pl.Categorical),
        pl.Series(["b", "a"], dtype=pl.Enum(["c", "b", "a"])),
        pl.Series([date(2020, 1, 1), date(2021, 1, 1)]),
        pl.Series([b"a", b"b"]),
        pl.Series([[1, None], [1]]),
        pl.Series([{"a": 1, "b": None}, {"a": 1, "b": "y"}]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_may_be_of_any_type(labels):
    frame = pl.DataFrame({"x": [0, 2, 5, 10], "^l$": labels.gather(pl.Series([0, 0, None, 1]))})

    for result in (frame.ml.silhouette("^l$"), frame.lazy().ml.silhouette("^l$").collect()):
        assert result["silhouette"].to_list() == pytest.approx([0.8, 0.75, None, 0])


def test_missing_rows_count_for_nothing_even_in_the_scaling(penguins):
    names = ["bill_length_mm", "body_mass_g"]
    complete = penguins.drop_nulls(["sex", *names])
    points = complete[names].to_numpy()

    result = penguins.ml.silhouette("sex", names, standardize=True)

    assert_frame_equal(result.drop("silhouette"), penguins)
    np.testing.assert_allclose(
        result["silhouette"].drop_nulls(),
        expected(points / points.std(axis=0), complete["sex"]),
        atol=1e-12,
    )


def test_nan_is_missing_in_labels_and_features():
    frame = pl.DataFrame({"x": [0, 2, 10, 4, np.nan], "label": [1, 1, 2, np.nan, 2]}, strict=False)

    result = frame.ml.silhouette("label")["silhouette"]

    assert result.to_list() == pytest.approx([0.8, 0.75, 0, None, None])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("x", [pl.col("x") + 1.7e15, pl.col("x") * 1e-100], ids=["far", "tiny"])
def test_offset_and_unit_change_nothing(x, standardize):
    frame = pl.DataFrame({"x": [0, 2, 10], "label": ["a", "a", "b"]}).with_columns(x)

    result = frame.ml.silhouette("label", standardize=standardize)["silhouette"]

    assert result.to_list() == pytest.approx([0.8, 0.75, 0], abs=1e-14)


def test_rows_in_one_place_score_zero():
    frame = pl.DataFrame({"x": [0.1] * 4, "label": [0, 0, 1, 1]})

    assert frame.ml.silhouette("label")["silhouette"].to_list() == [0] * 4


def test_threads_chunks_arrays_and_later_filters_change_nothing():
    rng = np.random.default_rng(0)
    frame = labelled(rng.normal(size=(3000, 4)), rng.integers(3, size=3000))
    result = frame.ml.silhouette("label")["silhouette"]
    chunked = pl.concat(frame.iter_slices(700), rechunk=False)
    packed = frame.select("label", vector=pl.concat_arr(pl.exclude("label")))

    with pml.Config(threads=1):
        assert chunked.ml.silhouette("label")["silhouette"].equals(result)
    assert packed.ml.silhouette("label")["silhouette"].equals(result)
    assert frame.lazy().ml.silhouette("label").head(5).collect()["silhouette"].equals(result[:5])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    "dtype", [pl.Array(pl.Float16, 300), pl.Array(pl.Float32, 300), pl.List(pl.Float32)], ids=str
)
def test_embeddings_of_any_type_are_measured_in_float64(dtype, standardize):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(700, 300)).astype(np.float16).astype(float)
    labels = rng.integers(4, size=700)
    frame = pl.DataFrame({"vector": pl.Series(points).cast(dtype), "label": labels})

    result = frame.ml.silhouette("label", standardize=standardize)["silhouette"]

    scale = points.std(axis=0) if standardize else 1
    np.testing.assert_allclose(result, expected(points / scale, labels), atol=1e-12)


def test_a_categorical_column_is_one_hot_with_a_total_variance_of_one(penguins):
    rows = penguins.drop_nulls()
    dummies, mass = rows["island"].to_dummies().to_numpy(), rows["body_mass_g"].to_numpy()
    points = np.column_stack([mass / mass.std(), dummies / dummies.var(axis=0).sum() ** 0.5])

    for frame in (rows, rows.lazy()):
        result = frame.ml.silhouette("species", ["body_mass_g", "island"], standardize=True)
        np.testing.assert_allclose(
            result.lazy().collect()["silhouette"], expected(points, rows["species"]), atol=1e-12
        )


def test_a_weight_stands_for_copies():
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(200, 3)), rng.integers(4, size=200)
    weights = rng.integers(1, 4, size=200)
    copies = expected(points.repeat(weights, axis=0), labels.repeat(weights))[weights.cumsum() - 1]

    np.testing.assert_allclose(silhouettes(points.T, labels, weights), copies, atol=1e-12)


def test_unscaled_columns_draw_a_warning(penguins):
    with pytest.warns(pml.PolarsMLWarning, match="standardize=True"):
        penguins.ml.silhouette("species")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1, 2, None], "label": ["a", "a", "b"]}, "two clusters.*'label' is 'a'"),
        ({"x": [1, 2], "label": [None, None]}, "'label' is missing in every row"),
        ({"x": [1, np.inf], "label": [0, 1]}, "'x' holds infinity"),
        ({"x": [1, 2], "labels": [0, 1]}, "no column 'label'"),
        ({"x": [1, 2], "label": [0, 1], "silhouette": [0, 0]}, "already has one"),
    ],
)
def test_bad_input_is_named(columns, message):
    with pytest.raises(pml.InputError, match=message):
        pl.DataFrame(columns, strict=False).ml.silhouette("label")


def test_too_many_rows_are_refused():
    frame = pl.select(x=pl.int_range(2_000_001)).with_columns(label=pl.col("x") % 2)

    with pytest.raises(pml.LimitError, match="at most 2,000,000 rows"):
        frame.ml.silhouette("label", "x")
