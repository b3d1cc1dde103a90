from functools import partial

import altair as alt
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_samples, silhouette_score

import polars_ml as pml
from polars_ml import extend
from tests.charts import (
    MEASUREMENTS,
    PAIR,
    QUESTIONS,
    blobs,
    drawn,
    layers,
    overlaps,
    subtitle,
    texts,
)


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


@pytest.mark.filterwarnings("ignore:.*extreme values")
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

    chart = model.plot.clusters(model.transform(penguins))

    assert chart.to_dict() == model.plot.clusters(penguins).to_dict()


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


@pytest.fixture(scope="module")
def customers():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=300)
    plan = np.where(rng.random(300) < 0.2 + 0.6 * kind, "pro", "free")
    spend, visits = np.exp(rng.normal(3 * kind + 2, 0.4, (2, 300)))
    return pl.DataFrame({"spend": spend, "visits": visits, "plan": plan})


@pytest.mark.parametrize("after", [[], [pml.Standardize()]], ids=repr)
def test_an_axis_behind_a_log_says_so(customers, after):
    model = customers.ml.fit(pml.Log("spend"), *after, pml.KMeans(2, standardize=True))

    chart = model.plot.clusters(customers)

    expected = customers.select(pl.col("spend").log1p(), "visits").to_numpy()
    assert texts(chart, "axis-title") == ["spend (after Log)", "visits"]
    assert layers(chart, "point")[0]["x", "y"].to_numpy() == pytest.approx(expected)
    assert_centroids_are_means(chart)


def test_a_rescaling_that_a_later_step_hides_is_named_too(customers):
    model = customers.ml.fit(pml.Standardize(), pml.Log("spend"), pml.KMeans(2))

    titles = texts(model.plot.clusters(customers), "axis-title")

    assert titles == ["spend (after Standardize and Log)", "visits"]


def test_inputs_behind_a_log_and_a_pca_are_drawn_raw(customers):
    model = customers.ml.fit(pml.Log(), pml.PCA(1), pml.KMeans(2))

    chart = model.plot.clusters(customers, "visits", "spend")

    assert texts(chart, "axis-title") == ["visits", "spend"]
    assert layers(chart, "point")[0]["x", "y"].rows() == customers["visits", "spend"].rows()
    assert_centroids_are_means(chart)


@pytest.mark.parametrize("encode", [True, False])
def test_profiles_show_each_levels_share(customers, encode):
    steps = [pml.Encode("plan"), pml.Log(["spend", "visits"]), pml.Standardize(), pml.KMeans(2)]
    model = customers.ml.fit(
        *steps if encode else [pml.KMeans(2, customers.columns, standardize=True)]
    )
    rows = model.transform(customers).group_by("cluster").agg((pl.col("plan") == "pro").mean())

    cells = layers(model.plot.profiles(), "rect")[0].filter(feature="plan=pro")

    shares = [*rows.sort("cluster")["plan"], (customers["plan"] == "pro").mean()]
    assert cells["text"].to_list() == [f"{share:.0%}" for share in shares]
    assert_centroids_are_means(model.plot.clusters(customers))


def test_every_cluster_chart_uses_the_names(penguins):
    steps = pml.Standardize(MEASUREMENTS), pml.PCA(2), pml.KMeans(3, history=True)
    unnamed = penguins.ml.fit(*steps)
    plot = unnamed.name_clusters({0: "Small", 2: "Long-billed"}).plot

    def colours(chart):
        return [item["fill"] for item in drawn(chart, "symbol")]

    for chart in (plot.clusters, plot.biplot, partial(plot.convergence, max_panels=2)):
        assert texts(chart(penguins), "legend-label") == ["Small", "1", "Long-billed"]
    assert colours(plot.clusters(penguins)) == colours(unnamed.plot.clusters(penguins))
    assert texts(plot.silhouette(penguins), "mark")[:3] == ["Small", "Cluster 1", "Long-billed"]
    assert texts(plot.profiles(), "axis-label")[0].startswith("Small ")
    assert "Long-billed" in texts(plot.drift(penguins), "axis-label")


def test_long_names_are_whole_on_the_axes_and_in_the_legend():
    frame = blobs(QUESTIONS[:2], 60, 2)
    model = frame.ml.fit(pml.KMeans(2)).name_clusters(dict(enumerate(QUESTIONS[2:4])))

    chart = model.plot.clusters(frame)

    assert texts(chart, "axis-title") == QUESTIONS[:2]
    assert texts(chart, "legend-label") == QUESTIONS[2:4]
    assert texts(chart, "mark") == ["Thinking of your last…"] * 2


def test_clusters_that_share_a_name_stay_apart(penguins):
    model = penguins.ml.fit(pml.KMeans(3, PAIR)).name_clusters({0: "Same", 1: "Same", 2: "Own"})

    assert texts(model.plot.clusters(penguins), "legend-label") == ["Same (0)", "Same (1)", "Own"]


@extend.chart()
def means(stage, *, colour="teal"):
    """The features' means."""
    return alt.Chart(stage.table("model_features")).mark_bar(color=colour).encode(x="mean:Q")


@extend.step("tests.charts.Halves")
class Halves(extend.Clusterer):
    """Parts the rows at the first feature's mean, and has a chart of its own."""

    columns: list[str] | None = None

    CHARTS = (means,)

    def learn(self, data):
        return {}

    def outputs(self, fitted):
        return {"cluster": pl.Int32()}

    def applier(self, fitted):
        middle = fitted.vector("model_features", "mean")[0]
        first = fitted.features.columns[0]
        return lambda frame: [(frame[first] > middle).cast(pl.Int32).alias("cluster")]


def test_an_outside_clusterer_has_the_shared_charts_and_its_own(customers):
    frame = customers.with_columns(pl.when(pl.int_range(300) > 4).then("visits"))
    model = frame.ml.fit(pml.Log(), Halves())
    logs = np.log1p(frame["spend", "visits"].drop_nulls().to_numpy())

    chart = model.plot.clusters(frame)

    assert model.plot.available == ["clusters", "profiles", "silhouette", "means", "drift"]
    assert layers(chart, "point")[0]["x", "y"].to_numpy() == pytest.approx(logs)
    assert_centroids_are_means(chart)
    expected = silhouette_score(logs, logs[:, 0] > logs[:, 0].mean())
    assert layers(model.plot.silhouette(frame), "rule")[0].item() == pytest.approx(expected)
    assert layers(model.plot.profiles(), "rect")[0].height == 2 * 3
    assert model.plot.means(colour="red").mark.color == "red"
    assert layers(model.plot.clusters(frame.filter(pl.col("spend") < 10)), "point")[1].height == 1
