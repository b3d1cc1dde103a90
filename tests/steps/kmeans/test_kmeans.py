import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans as SklearnKMeans

import polars_ml as pml
from benchmarks.synthetic import blobs, frame_of
from tests import reference

SIX = pl.DataFrame({"x": [0, 1, 2, 10, 11, 30]})


def centres_of(model):
    table = model.tables["cluster_centroids"]
    return table["value"].to_numpy().reshape(table["cluster"].n_unique(), -1)


def inertia_of(model):
    return model.steps[-1].metric("inertia")


def squared_distances(frame, centres):
    return ((frame.to_numpy().astype(float)[:, None] - centres) ** 2).sum(axis=2)


@pytest.mark.parametrize("case", reference.cases("kmeans.json", lambda c: c["task"] == "kmeans"))
def test_inertia_is_that_of_2000_starts_in_r(case):
    x, k, standardize = (case["params"][name] for name in ("x", "k", "standardize"))
    frame = reference.read(case["data"])

    for seed in range(3):
        model = frame.ml.fit(pml.KMeans(k, x, standardize=standardize, seed=seed))
        assert inertia_of(model) == pytest.approx(case["expected"]["sse"], rel=1e-3)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("seed", range(10))
def test_numbers_run_from_the_largest_down_for_any_seed_and_order(seed, init):
    frame = SIX.sample(fraction=1, shuffle=True, seed=seed)

    model = frame.ml.fit(pml.KMeans(3, seed=seed, init=init))

    assert model.tables["cluster_centroids"]["value"].to_list() == [1, 10.5, 30]
    assert model.tables["cluster_summary"].drop("step").rows() == [
        (0, 3, 1 / 2, 2.0),
        (1, 2, 1 / 3, 0.5),
        (2, 1, 1 / 6, 0.0),
    ]
    labels = frame.ml.kmeans(3, seed=seed, init=init).sort("x")["cluster"]
    assert labels.to_list() == [0, 0, 0, 1, 1, 2]


def test_the_rectangle_is_cut_across_its_long_side_and_equal_clusters_keep_one_order():
    corners = pl.DataFrame({"x": [1.2, 0, 1.2, 0], "y": [0, 0, 1, 1]})

    for seed in range(40):
        assert inertia_of(corners.ml.fit(pml.KMeans(2, seed=seed))) == pytest.approx(1.0)
        assert corners.ml.kmeans(2, seed=seed)["cluster"].to_list() == [1, 0, 1, 0]


@pytest.mark.parametrize("copies", [1, 30_000])
@pytest.mark.parametrize("init", ["k-means++", "random", [[0.0], [1.0], [9.0]]])
def test_more_clusters_than_distinct_rows_is_an_error(init, copies):
    frame = pl.DataFrame({"x": [0.1, 0.1, 0.1, 5.7, 5.7] * copies})

    with pytest.raises(pml.TooFewRowsError, match=r"3 clusters need .* distinct rows, .* only 2"):
        frame.ml.kmeans(3, init=init)


def test_a_rare_value_gets_its_cluster_among_many_duplicates():
    frame = pl.DataFrame({"x": [0.0] * 60_000 + [1e-3] + [1.0] * 40_000})

    model = frame.ml.fit(pml.KMeans(3))

    assert model.tables["cluster_summary"]["n_rows"].to_list() == [60_000, 40_000, 1]
    assert inertia_of(model) == 0


def test_one_cluster_is_the_mean_and_as_many_as_rows_are_the_rows():
    assert centres_of(SIX.ml.fit(pml.KMeans(1))).tolist() == [[9.0]]
    assert SIX.ml.kmeans(1)["cluster"].to_list() == [0] * 6
    assert SIX.ml.kmeans(6)["cluster"].to_list() == [0, 1, 2, 3, 4, 5]


@pytest.mark.filterwarnings("ignore:k-means stopped")
@pytest.mark.parametrize(("n", "d", "k"), [(300, 2, 4), (20_001, 3, 7), (5000, 40, 33)])
@pytest.mark.parametrize("max_iter", [1, 7, 300])
def test_an_array_start_is_scikit_learns_lloyd_run(n, d, k, max_iter):
    frame = blobs(n, d, k, spread=1.5)
    start, weights = frame.head(k).to_numpy(), np.random.default_rng(0).random(n) + 0.5
    peer = SklearnKMeans(k, init=start, n_init=1, max_iter=max_iter, tol=0)
    peer.fit(frame.to_numpy(), sample_weight=weights / weights.mean())
    options = {"init": start, "max_iter": max_iter, "tol": 0, "weights": "w"}

    model = frame.with_columns(w=weights).ml.fit(pml.KMeans(k, **options))
    labels = frame.with_columns(w=weights).ml.kmeans(k, **options)["cluster"]

    np.testing.assert_allclose(centres_of(model), peer.cluster_centers_, atol=1e-9)
    assert inertia_of(model) == pytest.approx(peer.inertia_, rel=1e-10)
    assert labels.to_list() == peer.labels_.tolist()


def test_a_start_far_from_all_rows_costs_no_precision():
    x = np.random.default_rng(0).normal(size=100_000) + np.repeat([-9, 9], 50_000)

    model = pl.DataFrame({"x": x}).ml.fit(pml.KMeans(2, init=[[-1e12], [1e12]]))

    assert centres_of(model).ravel() == pytest.approx(x.reshape(2, -1).mean(axis=1), rel=1e-12)


def test_an_empty_cluster_takes_the_farthest_row():
    model = SIX.ml.fit(pml.KMeans(3, init=[[1], [1000], [10]]))

    assert centres_of(model).ravel().tolist() == [1, 30, 10.5]


@pytest.mark.parametrize("init", ["k-means++", np.eye(12, 2)])
def test_stopping_before_convergence_warns(init):
    frame = frame_of(np.random.default_rng(0).random((2, 3000)))

    with pytest.warns(pml.PolarsMLWarning, match="max_iter=1 without converging"):
        model = frame.ml.fit(pml.KMeans(12, init=init, max_iter=1))

    assert model.steps[0].metric("converged") == 0


def test_the_search_finds_every_cluster_of_a_grid_that_restarts_miss():
    grid = np.array([(i, j) for i in range(8) for j in range(6)]).repeat(25, axis=0)
    frame = frame_of((grid + np.random.default_rng(0).normal(scale=0.12, size=grid.shape)).T)

    for init in ("k-means++", "random"):
        labels = frame.ml.kmeans(48, init=init)["cluster"].to_numpy().reshape(48, 25)
        assert (labels == labels[:, :1]).all()


def test_a_tiny_far_cluster_survives_sampling():
    rng = np.random.default_rng(0)
    x = np.repeat([-1000.0, 1000.0, 0.0], [150_000, 100_000, 3]) + rng.normal(size=250_003)

    for seed in range(3):
        counts = pl.DataFrame({"x": x}).ml.kmeans(3, seed=seed)["cluster"].to_numpy()
        assert np.bincount(counts).tolist() == [150_000, 100_000, 3]


@pytest.mark.parametrize("n", [9, 90_000])
def test_an_exact_tie_goes_to_the_lowest_number(n):
    train = pl.DataFrame({"x": [7, 7, 7, 1, 1], "y": [3, 3, 3, 0, 0]})
    midway = pl.DataFrame({"x": [4] * n, "y": [1.5] * n})

    for standardize in (False, True):
        model = train.ml.fit(pml.KMeans(2, standardize=standardize))
        assert model.transform(midway)["cluster"].unique().to_list() == [0]


@pytest.mark.parametrize("gap", [1e-13, 1e-9, 1e-6])
@pytest.mark.parametrize("far", [2.0, 1e9, 1e60])
def test_labels_are_exact_where_float32_cannot_tell(gap, far):
    centres = np.array([[far, far], [0.0, 0.0], [1.0, 0.0]])
    model = frame_of(centres.T).ml.fit(pml.KMeans(3, init=centres))
    sides = np.random.default_rng(0).integers(2, size=40_000)
    frame = frame_of([0.5 + gap * (2 * sides - 1), np.full(len(sides), 0.25)])

    assert (model.transform(frame)["cluster"].to_numpy() == 1 + sides).all()


@pytest.mark.parametrize("d", [2, 7, 64])
@pytest.mark.parametrize("along", [1.0, 300.0])
def test_labels_are_exact_beside_an_oblique_boundary(d, along):
    # Along an axis, rounding treats both centres alike. Here it favours either, at random.
    rng = np.random.default_rng(d)
    centres = rng.normal(size=(2, d))
    normal = (centres[1] - centres[0]) / np.linalg.norm(centres[1] - centres[0])
    offsets = rng.normal(size=(40_000, d)) * along
    offsets -= np.outer(offsets @ normal, normal)
    sides = rng.integers(2, size=len(offsets))
    rows = centres.mean(axis=0) + offsets + np.outer(1e-8 * (2 * sides - 1), normal)
    model = pl.DataFrame({"x": centres}).ml.fit(pml.KMeans(2, init=centres))

    assert (model.transform(pl.DataFrame({"x": rows}))["cluster"].to_numpy() == sides).all()


@pytest.mark.parametrize("n", [400, 40_000])
@pytest.mark.parametrize(("shift", "unit"), [(1.7e9, 1.0), (0.0, 1e-100), (0.0, 1e100)])
def test_offsets_and_units_change_nothing(n, shift, unit):
    frame = (blobs(n, 2, 4, spread=8) * 64).select(pl.all().round() / 64)
    plain, moved = frame.ml.fit(pml.KMeans(4)), (frame * unit + shift).ml.fit(pml.KMeans(4))

    assert inertia_of(moved) == pytest.approx(inertia_of(plain) * unit**2, rel=1e-9, abs=0)
    assert (frame * unit + shift).ml.kmeans(4)["cluster"].equals(frame.ml.kmeans(4)["cluster"])


def test_one_wild_value_does_not_blur_the_rest():
    frame = pl.concat([pl.DataFrame({"x": [10**15]}), SIX])

    assert frame.ml.kmeans(4)["cluster"].to_list() == [3, 0, 0, 0, 1, 1, 2]


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1, max_size=40),
    st.integers(1, 7),
    st.booleans(),
    st.sampled_from([1, 300]),
)
def test_verb_model_and_tables_agree_on_grids_full_of_ties(rows, k, standardize, max_iter):
    frame, k = pl.DataFrame(rows, ["a", "b"], orient="row"), min(k, len(set(rows)))
    options = {"columns": ["a", "b"], "standardize": standardize, "max_iter": max_iter}

    with warnings.catch_warnings(action="ignore", category=pml.PolarsMLWarning):
        model, labels = frame.ml.fit(pml.KMeans(k, **options)), frame.ml.kmeans(k, **options)

    counts = model.tables["cluster_summary"]["n_rows"].to_list()
    assert labels.equals(model.transform(frame))
    assert np.bincount(labels["cluster"]).tolist() == counts == sorted(counts, reverse=True)


@pytest.mark.parametrize(("n", "d", "k"), [(500, 3, 6), (15_000, 5, 9), (80_000, 2, 5)])
def test_every_figure_follows_from_the_centres(n, d, k):
    frame = blobs(n, d, k, spread=1.0)

    model = frame.ml.fit(pml.KMeans(k, distance=True))

    squares, result = squared_distances(frame, centres_of(model)), model.transform(frame)
    labels, least = squares.argmin(axis=1), squares.min(axis=1)
    summary = model.tables["cluster_summary"]
    assert result["cluster"].to_list() == frame.ml.kmeans(k)["cluster"].to_list() == labels.tolist()
    assert summary["n_rows"].to_list() == np.bincount(labels).tolist()
    np.testing.assert_allclose(result["cluster_distance"], np.sqrt(least))
    np.testing.assert_allclose(summary["inertia"], np.bincount(labels, least))
    assert model.steps[0].metric("mean_distance") == pytest.approx(np.sqrt(least).mean())
    total = frame.to_numpy().var(axis=0).sum() * n
    assert model.steps[0].metric("explained_share") == pytest.approx(1 - least.sum() / total)


@pytest.mark.parametrize("n", [2000, 150_000])
def test_the_result_is_the_same_on_any_threads_and_chunks(n):
    frame = blobs(n, 6, 12, spread=1.0)
    chunked = pl.concat([part.rechunk() for part in frame.iter_slices(701)], rechunk=False)

    with pml.Config(threads=1):
        one = frame.ml.fit(pml.KMeans(12))
    with pml.Config(threads=3):
        three = chunked.ml.fit(pml.KMeans(12))

    assert all(one.tables[name].equals(three.tables[name]) for name in one.tables)


def test_standardize_measures_in_z_scores_and_reports_in_the_given_units(penguins):
    columns = ["bill_length_mm", "body_mass_g"]
    by_steps = penguins.ml.fit(pml.Standardize(columns), pml.KMeans(3, distance=True))

    model = penguins.ml.fit(pml.KMeans(3, columns, standardize=True, distance=True))

    result, expected = model.transform(penguins), by_steps.transform(penguins)
    means = (
        result.drop_nulls("cluster")
        .group_by("cluster")
        .agg(pl.mean(*columns))
        .sort("cluster")[columns]
    )
    assert result["cluster"].equals(expected["cluster"])
    np.testing.assert_allclose(result["cluster_distance"], expected["cluster_distance"])
    np.testing.assert_allclose(centres_of(model), means)
    assert result["cluster"].null_count() == model.steps[0].metric("n_dropped") == 2


def test_a_constant_column_counts_for_nothing():
    for standardize in (False, True):
        result = SIX.with_columns(same=0.1).ml.kmeans(3, standardize=standardize)
        assert result["cluster"].to_list() == [0, 0, 0, 1, 1, 2]


def test_unscaled_columns_warn(penguins):
    with pytest.warns(pml.PolarsMLWarning, match="standardize=True"):
        penguins.drop_nulls().ml.kmeans(3, ["bill_depth_mm", "body_mass_g"])


def test_weights_count_as_repeated_rows_and_a_zero_only_leaves_the_fit():
    frame = pl.DataFrame({"x": [0, 1, 2, 10, 11, 30, 500], "w": [1, 1, 2, 3, 6, 1, 0]})

    model = frame.ml.fit(pml.KMeans(3, weights="w"))

    summary = model.tables["cluster_summary"]
    assert centres_of(model).ravel() == pytest.approx([96 / 9, 5 / 4, 30])
    assert summary["n_rows"].to_list() == [2, 3, 1]
    assert summary["share"].to_list() == pytest.approx([9 / 14, 4 / 14, 1 / 14])
    assert inertia_of(model) == pytest.approx((2 + 2.75) * 6 / 14)
    assert frame.ml.kmeans(3, weights="w")["cluster"].to_list() == [1, 1, 1, 0, 0, 2, 2]


def test_an_array_column_clusters_as_its_elements_do():
    frame = blobs(700, 300, 4).cast(pl.Float32)

    result = frame.select(embedding=pl.concat_arr(pl.all())).ml.kmeans(4, prefix="topic_")

    assert result.columns == ["embedding", "topic_cluster"]
    assert result["topic_cluster"].to_list() == frame.ml.kmeans(4)["cluster"].to_list()


def test_numbers_read_as_text_are_named(penguins_csv):
    with pytest.raises(pml.InputError, match=r"(?s)bill_length_mm.*NA"):
        pl.read_csv(penguins_csv).ml.kmeans(3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "`k` must be a whole number"),
        ({"k": 2.5}, "`k` must be a whole number"),
        ({"k": 7}, "at least 7 complete rows"),
        ({"k": 10**6}, "at most 20,000 clusters"),
        ({"n_init": 0}, "`n_init`"),
        ({"n_init": 10**9}, "`n_init` is at most 10,000"),
        ({"effort": "fast"}, "`effort` must be one of 'quick', 'normal', 'thorough'"),
        ({"max_iter": 0}, "`max_iter`"),
        ({"tol": -1}, "`tol`"),
        ({"seed": -1}, "`seed`"),
        ({"init": "kmeans++"}, "`init` must be one of"),
        ({"init": [1, 2]}, r"shape \(2,\)"),
        ({"init": [[1, 2], [3, 4]]}, "2 values to a centre"),
        ({"init": [[1], [None]]}, "missing or infinite"),
        ({"match": "last week"}, "`match` must be a fitted model"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(pml.InputError, match=message):
        SIX.ml.kmeans(**{"k": 2, **options})


@pytest.mark.filterwarnings("ignore:groups too small", "ignore:.*To keep the rest")
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("k", [2, 3, 6])
def test_groups_fitted_together_get_the_labels_of_their_own_fits(k, standardize):
    sizes = [1, k, k + 1, 2 * k, 31, 32, 33, 64, 200, 200, 200, 700, 13_000]
    rng, g = np.random.default_rng(k), np.arange(len(sizes)).repeat(sizes)
    values = rng.normal(size=(3, len(g)))
    values[0, g == 8], values[1, (g == 9) & (rng.random(len(g)) < 0.1)] = 1.7e9, np.nan
    values[:, g == 10] = values[:, g == 10].round()
    frame = frame_of(values).with_columns(g=g).sample(fraction=1, shuffle=True, seed=0)
    features = ["x0", "x1", "x2"]

    result = frame.with_columns(pl.struct(features).ml.kmeans(k, standardize=standardize).over("g"))

    for part in result.partition_by("g"):
        if len(part) < k:
            assert part["cluster"].is_null().all()
            continue
        model = part.select(features).ml.fit(pml.KMeans(k, standardize=standardize))
        assert part["cluster"].equals(model.transform(part.select(features))["cluster"])


def test_groups_with_unscaled_columns_draw_one_warning():
    frame = blobs(600, 2, 3).with_columns(g=np.arange(600) // 100)
    frame = frame.with_columns(pl.col("x0") * pl.when(pl.col("g") > 2).then(1e4).otherwise(1))

    with pytest.warns(pml.PolarsMLWarning, match="standard deviation of 'x0'") as caught:
        frame.select(pl.struct("x0", "x1").ml.kmeans(2).over("g"))

    assert len(caught) == 1
