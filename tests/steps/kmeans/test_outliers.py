"""The warning that extreme values have taken clusters. Any other warning fails a test."""

import numpy as np
import polars as pl
import pytest
from sklearn import datasets

import polars_ml as pml
from benchmarks.synthetic import blobs, frame_of


def with_one_code():
    """Three groups of 100, and one value of 999."""
    rng = np.random.default_rng(0)
    rows = np.repeat([[20, 5], [40, 9], [60, 5]], 100, axis=0) + rng.normal(size=(300, 2))
    return pl.DataFrame(np.vstack([rows, [999, 7]]), ["age", "visits"], orient="row")


def skewed_money(seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame({"visits": rng.normal(size=3000), "spend": rng.lognormal(4, 1.5, 3000)})


@pytest.mark.parametrize("before", [[], [pml.Standardize()], [pml.Standardize(), pml.PCA(2)]])
def test_one_extreme_value_is_named_in_the_users_column(before):
    message = r"1 of the \d clusters holds only 1 of the 301 rows.*log\('age'\).*clip\('age'\)"

    with pytest.warns(pml.PolarsMLWarning, match=message):
        with_one_code().ml.fit(*before, pml.KMeans(3))


def test_one_extreme_value_among_two_dozen_rows_is_named():
    with pytest.warns(pml.PolarsMLWarning, match="only 1 of the 26 rows.*'age'"):
        with_one_code().gather_every(12).ml.kmeans(3, standardize=True)


@pytest.mark.parametrize("seed", range(5))
def test_skewed_money_warns_until_it_is_logged(seed):
    frame = skewed_money(seed)

    with pytest.warns(pml.PolarsMLWarning, match="extreme values of 'spend'"):
        frame.ml.kmeans(4, standardize=True)

    assert frame.ml.log("spend").ml.kmeans(4, standardize=True)["cluster"].n_unique() == 4


def test_clip_mends_one_extreme_value():
    result = with_one_code().ml.clip("age").ml.kmeans(3)

    assert result["cluster"].unique_counts().sort().to_list() == [100, 100, 101]


def test_groups_draw_one_warning():
    clean = with_one_code().head(300)
    parts = [part.with_columns(g=g) for g, part in enumerate([clean, *[with_one_code()] * 3])]

    with pytest.warns(pml.PolarsMLWarning, match="extreme values of 'age'") as caught:
        pl.concat(parts).select(pl.struct("age", "visits").ml.kmeans(3).over("g"))

    assert len(caught) == 1


@pytest.mark.parametrize("k", [2, 8, 60])
def test_clean_data_draws_no_warning(k):
    rng = np.random.default_rng(k)
    rare = np.arange(2000) < 6
    frames = [
        frame_of(datasets.load_iris().data.T),
        frame_of(datasets.load_wine().data.T),
        frame_of(rng.exponential(size=(3, 5000))),
        frame_of(rng.integers(1, 6, size=(6, 500))),
        blobs(2000, 2, 4).with_columns(flag=rare, plan=np.where(rare[::-1], "trial", "paid")),
    ]

    for frame in frames:
        result = frame.ml.kmeans(k, frame.columns, standardize=True, effort="quick")
        assert result["cluster"].n_unique() == k
