from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.datasets import load_wine
from sklearn.neighbors import NearestNeighbors

import polars_ml as pml


@pytest.fixture(scope="module")
def wine():
    points = load_wine().data
    return points, pl.DataFrame(points, orient="row").with_columns(id=pl.int_range(178) + 100)


def test_each_row_lists_the_nearest_of_the_others(wine):
    points, frame = wine
    peer = NearestNeighbors(n_neighbors=4).fit(points / points.std(axis=0, ddof=1))
    distances, places = peer.kneighbors()

    result = frame.ml.neighbors(4, key="id", standardize=True)

    assert result["neighbors"].to_list() == (places + 100).tolist()
    np.testing.assert_allclose(result["neighbor_distances"].to_list(), distances)
    assert_frame_equal(frame.lazy().ml.neighbors(4, key="id", standardize=True).collect(), result)


@pytest.mark.parametrize("lazy_rows", [False, True])
@pytest.mark.parametrize("lazy_train", [False, True])
def test_new_rows_need_no_key_and_are_scaled_by_the_training_rows(wine, lazy_rows, lazy_train):
    points, frame = wine
    scaled = points / points[::2].std(axis=0, ddof=1)
    distances, places = NearestNeighbors(n_neighbors=3).fit(scaled[::2]).kneighbors(scaled[1::2])
    rows = frame[1::2].drop("id")
    rows = rows.lazy() if lazy_rows else rows
    train = frame[::2].lazy() if lazy_train else frame[::2]

    result = rows.ml.neighbors(3, key="id", train=train, standardize=True).lazy().collect()

    assert result["neighbors"].to_list() == (2 * places + 100).tolist()
    np.testing.assert_allclose(result["neighbor_distances"].to_list(), distances)


def test_after_normalizing_the_neighbours_are_by_cosine():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2500, 8)) @ rng.normal(size=(8, 130)) * rng.lognormal(size=(2500, 1))
    distances, places = NearestNeighbors(n_neighbors=3, metric="cosine").fit(points).kneighbors()
    frame = pl.DataFrame({"vector": points}).with_row_index("id")

    result = frame.ml.normalize("vector").ml.neighbors(3, key="id")

    assert result["neighbors"].to_list() == places.tolist()
    np.testing.assert_allclose(np.square(result["neighbor_distances"].to_list()) / 2, distances)


@given(
    xs=st.lists(st.integers(0, 6), min_size=6, max_size=30),
    k=st.integers(1, 5),
    train=st.booleans(),
)
def test_equal_rows_are_listed_one_by_one(xs, k, train):
    frame = pl.DataFrame({"x": xs}).with_row_index("id")

    result = frame.ml.neighbors(k, key="id", train=frame if train else None)

    for i, x, listed, distances in result.rows():
        others = [j for j in range(len(xs)) if train or j != i]
        assert listed == sorted(others, key=lambda j: abs(xs[j] - x))[:k]
        assert distances == [abs(xs[j] - x) for j in listed]


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series(["a", "b", None, "d"]),
        pl.Series(["a", "b", None, "d"], dtype=pl.Categorical),
        pl.Series([date(2020, 1, 1), date(2020, 1, 2), None, date(2020, 1, 4)]),
        pl.Series([{"a": 1}, {"a": 2}, None, {"a": 4}]),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_a_row_without_a_feature_or_a_key_is_no_ones_neighbour(keys):
    frame = pl.DataFrame({"^k$": keys, "x": [0, None, 1, 5]})

    for rows in (frame, frame.lazy()):
        result = rows.ml.neighbors(1, key="^k$", prefix="p_").lazy().collect()
        assert result["p_neighbors"].to_list() == [[keys[3]], None, [keys[0]], [keys[0]]]
        assert result["p_neighbor_distances"].to_list() == [[5], None, [1], [5]]


@pytest.mark.parametrize("x", [[], [None]])
def test_no_complete_row_gives_no_list(x):
    train = pl.DataFrame({"id": ["a", "b"], "x": [0, 1]})

    result = pl.DataFrame({"x": x}).ml.neighbors(2, key="id", train=train)

    assert result["neighbors"].to_list() == x
    assert result["neighbors"].dtype == pl.List(pl.String)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 3}, "finding 3 neighbours needs at least 4"),
        ({"k": [1, 2]}, "`k` must be a whole number"),
        ({"key": "name"}, "no column 'name', given as `key`"),
        ({"key": None}, "`key` must be the name of one column"),
        ({"train": "all"}, "`train` must be a Polars frame"),
    ],
)
def test_bad_input_is_named(options, message):
    frame = pl.DataFrame({"id": ["a", "b", "c"], "x": [0, 1, 5]})

    with pytest.raises(pml.InputError, match=message):
        frame.ml.neighbors(**{"k": 1, "key": "id", **options})


def test_too_many_neighbours_in_all_are_refused():
    frame = pl.select(id=pl.int_range(40_000)).with_columns(x=pl.col("id").sqrt())

    with pytest.raises(pml.LimitError, match="more than the limit"):
        frame.ml.neighbors(30_000, key="id")
