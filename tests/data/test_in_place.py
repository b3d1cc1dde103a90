"""Steps that read columns where they lie: the same results from any layout, in little memory."""

import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsRegressor

import polars_ml as pml
from benchmarks.jobs.latent_class import synthetic
from benchmarks.synthetic import blobs

LAYOUTS = {
    "Float32": lambda frame: frame.cast(pl.Float32),
    "Array": lambda frame: frame.select(e=pl.concat_arr(pl.all())),
    "Float32 Array": lambda frame: frame.select(e=pl.concat_arr(pl.all().cast(pl.Float32))),
    "a slice of an Array": lambda frame: (
        LAYOUTS["Float32 Array"](pl.concat([frame[:3], frame])).rechunk().slice(3)
    ),
    "mixed": lambda frame: frame.select(
        pl.col("x0").cast(pl.Float32),
        pl.concat_arr("x1", "x2", "x3"),
        pl.nth(range(4, frame.width)),
    ),
}


def singles(n, d, k):
    """Float64 columns whose values Float32 holds exactly."""
    return blobs(n, d, k).cast(pl.Float32).cast(pl.Float64)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lloyd_on_any_layout_matches_scikit_learn(layout):
    frame = singles(30_011, 6, 5)
    start = frame[:5].to_numpy()

    result = LAYOUTS[layout](frame).ml.kmeans(5, init=start, tol=0)

    peer = KMeans(5, init=start, n_init=1, tol=0).fit(frame.to_numpy())
    np.testing.assert_array_equal(result["cluster"], peer.labels_)


@pytest.mark.parametrize("n", [500, 140_000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_changes_no_cluster(layout, n):
    frame = singles(n, 6, 5)

    result = LAYOUTS[layout](frame).ml.kmeans(5, distance=True)

    assert_frame_equal(result[:, -2:], frame.ml.kmeans(5, distance=True)[:, -2:], check_exact=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_neighbours_on_any_layout_match_scikit_learn(layout):
    frame, y = singles(3_000, 6, 5), np.random.default_rng(0).normal(size=2_700)
    new, train = LAYOUTS[layout](frame[:300]), LAYOUTS[layout](frame[300:]).with_columns(y=y)
    model = train.ml.fit(pml.KNN("y", 4))

    result = new.ml.knn("y", 4, train=train)

    peer = KNeighborsRegressor(4, algorithm="kd_tree").fit(frame[300:].to_numpy(), y)
    np.testing.assert_allclose(result["knn_prediction"], peer.predict(frame[:300].to_numpy()))
    np.testing.assert_allclose(train.ml.knn("y", 4)["knn_prediction"], peer.predict(None))
    assert_frame_equal(model.transform(new), result, check_exact=True)
    assert_frame_equal(pickle.loads(pickle.dumps(model)).transform(new), result, check_exact=True)
    assert model.tables["knn_rows"]["features"].to_list() == frame[300:].to_numpy().tolist()


def test_a_fitted_knn_does_not_follow_the_arrays_of_its_frame():
    x, y = np.arange(5_000.0), np.arange(5_000.0)
    model = pl.DataFrame({"x": x, "y": y}).ml.fit(pml.KNN("y", 1, "x"))

    x[:], y[:] = -x, 0.0

    assert model.transform(pl.DataFrame({"x": [7.1]}))["knn_prediction"].item() == 7
    assert model.tables["knn_rows"]["features", "value"].row(7) == ([7.0], 7.0)


def test_choices_between_narrow_integers_are_measured_in_float64():
    frame = synthetic(100, 8, 2).with_columns(
        (pl.col("x0") * 100).clip(-128, 127).cast(pl.Int8), pl.col("x1") > 0
    )

    narrow, wide = (
        each.ml.latent_class("chosen", 1, person="person")["choice_probability"]
        for each in (frame, frame.cast({"x0": pl.Float64, "x1": pl.Float64}))
    )

    assert_series_equal(narrow, wide, check_exact=True)


def labelled(n, d):
    return blobs(n, d, 8).with_columns(y=np.arange(n) % 7 // 2)


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda: labelled(1_000_000, 4), lambda f: f.ml.fit(pml.KNN("y"))),
        (lambda: labelled(1_000_000, 4), lambda f: f[:9].ml.knn("y", train=f)),
        (
            lambda: synthetic(25_000, 10, 5),
            lambda f: f.ml.fit(pml.LatentClass("chosen", 1, person="person")),
        ),
        (lambda: LAYOUTS["Float32 Array"](blobs(1_000_000, 24, 4)), lambda f: f.ml.kmeans(4)),
    ],
    ids=["KNN", "knn with train", "LatentClass", "kmeans on a Float32 Array"],
)
def test_a_fit_allocates_at_most_one_copy_of_its_columns(make, call):
    frame = make().rechunk()
    call(frame[:20_000])  # Loads the kernels.

    tracemalloc.start()
    try:
        with pml.Config(threads=1):
            call(frame)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak <= frame.estimated_size()


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_large_knn_keeps_just_its_usable_rows(gap):
    frame = labelled(300_000, 3).with_columns(
        pl.when(pl.col("x1") < 2).then("x0").otherwise(gap).alias("x0"),
        pl.when(pl.col("x2") < 2).then(pl.col("y") / 2).alias("y"),
    )

    rows = frame.ml.fit(pml.KNN("y")).tables["knn_rows"]

    wanted = frame.fill_nan(None).drop_nulls()
    assert 0 < len(wanted) < len(frame)
    assert_frame_equal(
        rows["features", "value"], wanted.select(features=pl.concat_list("^x.$"), value="y")
    )
