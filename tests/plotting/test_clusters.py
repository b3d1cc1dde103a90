import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin, silhouette_samples, silhouette_score

import polars_ml as pml
from tests.charts import blobs, drawn, layers, overlaps, subtitle, texts

MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
PAIR = ["bill_length_mm", "flipper_length_mm"]


def z_scores(frame):
    values = frame.to_numpy()
    return (values - values.mean(axis=0)) / values.std(axis=0, ddof=1)


def assert_centroids_are_means(chart):
    points, centres = layers(chart, "point")
    means = points.group_by("cluster").agg(pl.col("x", "y").mean()).sort("cluster")
    assert centres["cluster", "x", "y"].to_numpy() == pytest.approx(means.to_numpy())


@pytest.mark.parametrize(
    "steps",
    [
        [pml.KMeans(3, PAIR)],
        [pml.KMeans(3, PAIR, standardize=True, prefix="my_")],
        [pml.Standardize(PAIR), pml.KMeans(3, distance=True)],
    ],
    ids=repr,
)
def test_two_features_are_drawn_in_their_original_units(penguins, steps):
    model = penguins.ml.fit(*steps)

    chart = model.plot.clusters(penguins)

    points = layers(chart, "point")[0]
    labels = model.transform(penguins)[steps[-1].prefix + "cluster"].drop_nulls()
    assert points["x", "y"].to_numpy() == pytest.approx(penguins[PAIR].drop_nulls().to_numpy())
    assert points["cluster"].to_list() == labels.to_list()
    assert_centroids_are_means(chart)
    assert texts(chart, "axis-title") == PAIR
    assert subtitle(chart) == "342 rows; 2 with missing values left out."


@pytest.mark.parametrize(
    "steps",
    [
        [pml.KMeans(3, MEASUREMENTS, standardize=True)],
        [pml.Standardize(MEASUREMENTS), pml.PCA(3), pml.KMeans(3)],
    ],
    ids=repr,
)
def test_more_features_are_drawn_on_principal_components(penguins, steps):
    chart = penguins.ml.fit(*steps).plot.clusters(penguins)

    scores = PCA(2).fit_transform(z_scores(penguins[MEASUREMENTS].drop_nulls()))
    assert layers(chart, "point")[0]["x", "y"].to_numpy() == pytest.approx(scores)
    assert_centroids_are_means(chart)
    assert texts(chart, "axis-title") == ["pc1 (69% of variance)", "pc2 (19% of variance)"]


@pytest.mark.parametrize("between", [[], [pml.PCA(2)]], ids=repr)
def test_x_and_y_choose_among_the_models_inputs(penguins, between):
    model = penguins.ml.fit(pml.Standardize(MEASUREMENTS), *between, pml.KMeans(3))

    chart = model.plot.clusters(penguins, "body_mass_g", "bill_depth_mm")

    expected = penguins["body_mass_g", "bill_depth_mm"].drop_nulls().to_numpy()
    assert layers(chart, "point")[0]["x", "y"].to_numpy() == pytest.approx(expected)
    assert_centroids_are_means(chart)
    with pytest.raises(pml.InputError, match=r"(?s)two different features.*bill_length_mm"):
        model.plot.clusters(penguins, "year", "bill_depth_mm")


def test_one_feature_is_drawn_as_a_strip():
    frame = pl.DataFrame({"spend": [0, 1, 2, 10, 11, 30]})

    chart = frame.ml.fit(pml.KMeans(3)).plot.clusters(frame)

    points, centres = layers(chart, "point")
    assert points["x"].to_list() == pytest.approx([0, 1, 2, 10, 11, 30])
    assert centres["x"].to_list() == pytest.approx([1, 10.5, 30])
    assert texts(chart, "axis-title") == ["spend"]


def test_an_embedding_wider_than_it_is_long_is_projected():
    values = blobs([f"x{j}" for j in range(90)], 40, 3).to_numpy()
    frame = pl.DataFrame({"embedding": values})

    chart = frame.ml.fit(pml.KMeans(3)).plot.clusters(frame)

    scores = PCA(2, svd_solver="full").fit_transform(values)
    assert layers(chart, "point")[0]["x", "y"].to_numpy() == pytest.approx(scores)


@pytest.fixture(scope="module")
def million():
    """Sorted clusters of 900,000, 99,990 and 10 rows, and their model."""
    rng = np.random.default_rng(0)
    place = np.repeat([0.0, 20.0, 500.0], [900_000, 99_990, 10])
    frame = pl.DataFrame({"a": place + rng.normal(size=10**6), "b": rng.normal(size=10**6)})
    start = np.array([[0.0, 0.0], [20.0, 0.0], [500.0, 0.0]])
    return frame, frame.ml.fit(pml.KMeans(3, init=start))


def test_a_million_rows_are_sampled_in_proportion_but_keep_a_tiny_cluster(million):
    frame, model = million

    chart = model.plot.clusters(frame)

    points = layers(chart, "point")[0]
    counts = np.bincount(points["cluster"])
    assert (counts.sum(), counts[2]) == (5000, 10)
    assert counts[1] == pytest.approx(500, abs=70)
    assert "sample of 5,000 of 1,000,000 rows" in subtitle(chart)
    assert layers(model.plot.clusters(frame.lazy()), "point")[0].equals(points)


def test_a_sampled_silhouette_weighs_clusters_by_their_true_size(million):
    frame, model = million
    uniform = model.transform(frame.sample(2000, seed=1)).filter(pl.col("cluster") < 2)

    chart = model.plot.silhouette(frame)

    expected = silhouette_score(uniform["a", "b"].to_numpy(), uniform["cluster"].to_numpy())
    assert layers(chart, "rule")[0].item() == pytest.approx(expected, abs=0.003)
    assert "sample of 5,000" in subtitle(chart)
    assert overlaps(chart) == []


@settings(max_examples=12)
@given(sizes=st.lists(st.integers(1, 400), min_size=2, max_size=5), most=st.integers(5, 300))
def test_a_sample_has_every_cluster_and_no_row_twice(sizes, most):
    start = 1000.0 * np.arange(len(sizes))[:, None]
    frame = pl.DataFrame({"a": start.repeat(sizes) + np.linspace(0, 1, sum(sizes))})
    model = frame.ml.fit(pml.KMeans(len(sizes), init=start))

    points = layers(model.plot.clusters(frame, max_points=most), "point")[0]

    assert points["x"].n_unique() == points.height == min(most, sum(sizes))
    assert points["cluster"].unique().sort().to_list() == list(range(len(sizes)))
    assert (points["x"] / 1000).round().to_list() == points["cluster"].to_list()


def test_twelve_clusters_look_different_and_are_all_numbered():
    frame = blobs(["a", "b", "c", "d"], 600, 12)

    chart = frame.ml.fit(pml.KMeans(12)).plot.clusters(frame)

    legend = [item for item in drawn(chart, "symbol") if item["role"] == "legend-symbol"]
    assert len({item["fill"] for item in legend}) == len(legend) == 12
    assert texts(chart, "mark") == [str(number) for number in range(12)]
    assert overlaps(chart) == []


def test_a_cluster_keeps_its_colour_when_others_are_absent():
    frame = pl.DataFrame({"a": [0, 1, 2, 3, 10, 11, 12, 30, 31]})
    model = frame.ml.fit(pml.KMeans(3))
    later = frame.filter(pl.col("a") >= 10)
    matched = later.ml.fit(pml.KMeans(2, match=model))

    def colours(chart, kind):
        fills = (item["fill"] for item in drawn(chart, kind) if item["role"] == "mark")
        return list(dict.fromkeys(fills))

    expected = colours(model.plot.clusters(frame), "symbol")
    assert len(expected) == 3
    assert colours(model.plot.silhouette(later), "area") == expected[1:]
    assert colours(matched.plot.clusters(later), "symbol") == expected[1:]


def test_the_result_of_transform_is_not_standardized_twice(penguins):
    model = penguins.ml.fit(pml.Standardize(PAIR), pml.KMeans(3))

    with pytest.raises(pml.InputError, match="not its result"):
        model.plot.clusters(model.transform(penguins))


def test_profiles_hold_each_clusters_mean_in_original_units(penguins):
    model = penguins.ml.fit(pml.Standardize(MEASUREMENTS), pml.PCA(2), pml.KMeans(3))
    rows = penguins.with_columns(model.transform(penguins)["cluster"]).drop_nulls("cluster")

    cells = layers(model.plot.profiles(), "rect")[0]

    assert cells.height == 4 * (3 + 1)
    for cell in cells.iter_rows(named=True):
        part = rows if cell["cluster"] is None else rows.filter(cluster=cell["cluster"])
        everyone, mean = rows[cell["feature"]], part[cell["feature"]].mean()
        assert float(cell["text"].replace(",", "")) == pytest.approx(mean, rel=0.005)
        assert cell["shade"] == pytest.approx((mean - everyone.mean()) / everyone.std(), abs=0.01)


def test_profiles_keep_the_features_that_differ_most():
    noise = {f"noise{j}": np.random.default_rng(j).normal(size=200) for j in range(40)}
    frame = pl.DataFrame({**noise, "flat": 1.0, "signal": np.repeat([0.0, 30.0], 100)})

    chart = frame.ml.fit(pml.KMeans(2)).plot.profiles(top=1)

    assert set(layers(chart, "rect")[0]["feature"]) == {"signal"}
    assert "1 of 42 features" in subtitle(chart)


def test_profiles_tell_apart_means_with_a_large_offset():
    frame = pl.DataFrame({"epoch": 1.7e9 + np.repeat([0.0, 0.5], [3, 2])})

    cells = layers(frame.ml.fit(pml.KMeans(2)).plot.profiles(), "rect")[0]

    assert cells["text"].to_list() == ["1,700,000,000.00", "1,700,000,000.50", "1,700,000,000.20"]


def test_silhouettes_match_scikit_learn(penguins):
    model = penguins.ml.fit(pml.KMeans(3, MEASUREMENTS, standardize=True))
    labels = model.transform(penguins)["cluster"].drop_nulls().to_numpy()
    expected = silhouette_samples(z_scores(penguins[MEASUREMENTS].drop_nulls()), labels)

    chart = model.plot.silhouette(penguins)

    for (cluster,), blade in layers(chart, "area")[0].group_by("cluster"):
        ranked = np.sort(expected[labels == cluster])[::-1]
        assert blade["silhouette"].to_numpy()[:-1] == pytest.approx(ranked)  # The last closes it.
    assert layers(chart, "rule")[0].item() == pytest.approx(expected.mean())


def test_a_silhouette_of_one_cluster_is_refused(penguins):
    with pytest.raises(pml.InputError, match="2 or more"):
        penguins.ml.fit(pml.KMeans(1, PAIR)).plot.silhouette(penguins)


def test_the_elbow_chart_holds_both_curves_and_rings_their_choices():
    frame = pl.DataFrame({"a": [0, 1, 2, 20, 21, 22, 40, 41, 42]})

    chart = frame.ml.fit(pml.ChooseK(range(1, 7))).plot.elbow()

    inertia, silhouette = layers(chart, "line")
    assert inertia["inertia"].to_list()[:3] == pytest.approx([2406, 606, 6])
    assert silhouette["k"].to_list() == [2, 3, 4, 5, 6]
    assert silhouette["silhouette"][1] == pytest.approx(silhouette_score(frame, np.arange(9) // 3))
    assert texts(chart, "title-subtitle") == ["The elbow is at k = 3", "Highest at k = 3"]
    assert sum(item.get("size") == 240 for item in drawn(chart, "symbol")) == 2


@pytest.fixture
def history(penguins):
    start = np.array([[33.01, 210.3], [34.02, 220.7], [38.04, 230.1]])
    return start, penguins.ml.fit(pml.KMeans(3, PAIR, init=start, history=True))


def test_convergence_follows_lloyds_algorithm(penguins, history):
    centres, model = history
    rows = penguins[PAIR].drop_nulls().to_numpy()

    chart = model.plot.convergence(penguins, max_panels=100)

    marks, paths = layers(chart, "point"), layers(chart, "line")
    assert len(paths) == model.tables["kmeans_steps"]["iteration"].n_unique() > 3
    for step, (points, shown) in enumerate(zip(marks[::2], marks[1::2], strict=True)):
        labels = pairwise_distances_argmin(rows, centres)
        assert shown["x", "y"].to_numpy() == pytest.approx(centres)
        assert points["cluster"].to_list() == labels.tolist()
        assert paths[step].height == 3 * (step + 1)
        centres = np.array([rows[labels == cluster].mean(axis=0) for cluster in range(3)])


def test_a_long_history_is_thinned_but_keeps_its_ends(penguins, history):
    _, model = history
    last = model.tables["kmeans_steps"]["iteration"].max()

    chart = model.plot.convergence(penguins, max_panels=3)

    reached = [path["iteration"].max() for path in layers(chart, "line")]
    assert 0 == reached[0] < reached[1] < reached[2] == last
    assert f"3 of {last + 1} steps" in subtitle(chart)


def test_animate_writes_a_gif_of_changing_frames(penguins, history, tmp_path):
    path = history[1].plot.animate(penguins, tmp_path / "steps.gif", max_frames=3, seconds=0.5)

    with Image.open(path) as gif:
        first = np.array(gif.convert("RGB"))
        assert (gif.format, gif.n_frames, gif.info["duration"]) == ("GIF", 3, 500)
        gif.seek(2)
        assert (np.array(gif.convert("RGB")) != first).mean() > 0.01
