import numpy as np
import polars as pl
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import polars_ml as pml
from tests.charts import blobs, choices, drawn, layers, overlaps, ratings, subtitle, texts

MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
QUESTIONS = [
    f"Thinking of your last visit, how did you find part {j} of it all?" for j in range(30)
]


@pytest.fixture
def cloud():
    frame = blobs(list("abcd"), 200, 5)
    return frame, PCA().fit(frame.to_numpy())


def test_scree_holds_the_shares_of_variance(cloud):
    frame, reference = cloud

    chart = frame.ml.fit(pml.PCA()).plot.scree(top=3)

    shares = reference.explained_variance_ratio_[:3]
    assert layers(chart, "bar")[0]["share"].to_numpy() == pytest.approx(shares)
    assert texts(chart, "mark") == [f"{total:.0%}" for total in shares.cumsum()]
    assert "first 3 of 4" in subtitle(chart)


def test_loadings_hold_the_components(cloud):
    frame, reference = cloud

    cells = layers(frame.ml.fit(pml.PCA()).plot.loadings(), "rect")[0]

    assert cells.height == 16
    for feature, component, loading, text in cells["row", "component", "loading", "text"].rows():
        assert loading == pytest.approx(reference.components_[component - 1, "abcd".index(feature)])
        assert float(text.replace("−", "-")) == pytest.approx(loading, abs=0.005)


def test_a_biplot_holds_scores_and_arrows_along_the_loadings(cloud):
    frame, reference = cloud

    chart = frame.ml.fit(pml.PCA(prefix="p_")).plot.biplot(frame, (1, 3))

    points, arrows = layers(chart, "point")
    scores = reference.transform(frame.to_numpy())[:, [0, 2]]
    stretch = arrows.sort("feature")["x", "y"].to_numpy() / reference.components_[[0, 2]].T
    assert points["x", "y"].to_numpy() == pytest.approx(scores)
    assert stretch == pytest.approx(np.full((4, 2), abs(stretch[0, 0])))


def test_a_biplot_is_coloured_by_a_later_kmeans(penguins):
    model = penguins.ml.fit(pml.Standardize(MEASUREMENTS), pml.PCA(2), pml.KMeans(3))

    points = layers(model.plot.biplot(penguins), "point")[0]

    expected = model.transform(penguins)["pc1", "pc2", "cluster"].drop_nulls()
    assert points.to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("lazy", [True, False])
def test_a_biplot_samples_the_complete_rows_where_most_have_gaps(lazy):
    frame = blobs(["a", "b"], 1_200_000, 3)
    model = frame.head(100).ml.fit(pml.PCA(2))
    sparse = frame.lazy().with_columns(pl.when(pl.int_range(pl.len()) % 100 == 0).then("a"))

    chart = model.plot.biplot(sparse if lazy else sparse.collect(), max_points=6000)

    assert layers(chart, "point")[0].drop_nulls().height == 6000
    assert "sample of 6,000 of 1,200,000 rows" in subtitle(chart)


def test_a_biplots_sample_is_uniform_over_sorted_rows():
    frame = pl.DataFrame(
        {"a": np.linspace(-1, 1, 2_000_000), "b": np.resize([-0.1, 0.1], 2_000_000)}
    )

    points = layers(frame.ml.fit(pml.PCA(2)).plot.biplot(frame), "point")[0]

    assert np.histogram(points["x"], 5, (-1, 1))[0] == pytest.approx([1000] * 5, abs=110)


def test_a_biplots_long_labels_do_not_overlap():
    frame = blobs(QUESTIONS, 200, 4)

    chart = frame.ml.fit(pml.PCA(2)).plot.biplot(frame)

    assert len(set(texts(chart, "mark"))) == 10
    assert overlaps(chart) == []


@pytest.mark.parametrize(("n", "components"), [(1, (1, 2)), (2, (1, 3)), (2, (1, 1)), (2, 2)])
def test_a_biplot_needs_two_components_that_exist(cloud, n, components):
    frame, _ = cloud

    with pytest.raises(pml.InputError, match="two"):
        frame.ml.fit(pml.PCA(n)).plot.biplot(frame, components)


@pytest.fixture
def factorial():
    """Uncorrelated drivers, so that each one's share is its squared effect over 14."""
    a, b, c = np.meshgrid([1, 3], [4, 6], [0, 2])
    frame = pl.DataFrame({"a": a.ravel(), "b": b.ravel(), "c": c.ravel()})
    noise = (pl.col("a") - 2) * (pl.col("b") - 5)
    return pl.concat([frame] * 15).with_columns(
        y=pl.col("a") + 3 * pl.col("b") - 2 * pl.col("c") + noise
    )


def fit_drivers(frame, columns=None, methods="linear", **options):
    return frame.ml.fit(pml.KeyDrivers("y", columns, methods=methods, **options))


def test_driver_bars_are_ranked_and_show_direction(factorial):
    chart = fit_drivers(factorial).plot.drivers()

    bars = layers(chart, "bar")[0]
    assert bars["share"].to_list() == pytest.approx([9 / 14, 4 / 14, 1 / 14])
    assert bars["effect"].to_list() == ["Raises it", "Lowers it", "Raises it"]
    assert texts(chart, "axis-label")[-3:] == ["b", "c", "a"]
    assert texts(chart, "mark") == ["64.3%", "28.6%", "7.1%"]
    assert layers(chart, "rule") == []


def test_driver_bars_take_another_method(factorial):
    plot = fit_drivers(factorial).plot

    assert texts(plot.drivers("pearson"), "mark") == ["50.0%", "33.3%", "16.7%"]
    with pytest.raises(pml.InputError, match=r"`method` must be one of.*'lmg'"):
        plot.drivers("xgboost")


def test_driver_bars_carry_the_bootstraps_intervals(factorial):
    model = fit_drivers(factorial, bootstrap=50)

    whiskers = layers(model.plot.drivers(), "rule")[0]

    columns = ["driver", "share_low", "share_high"]
    assert whiskers[columns].equals(model.tables["driver_rankings"][columns])
    assert (whiskers["share_low"] < whiskers["share_high"]).all()


@pytest.fixture
def segmented(factorial):
    """In segment 2, `a` and `b` trade places."""
    swapped = factorial.rename({"a": "b", "b": "a"})[factorial.columns]
    return pl.concat([factorial.with_columns(wave=1), swapped.with_columns(wave=2)])


def test_each_segment_has_a_panel(segmented):
    plot = fit_drivers(segmented, by="wave").plot

    first, second = (dict(bars["driver", "share"].rows()) for bars in layers(plot.drivers(), "bar"))

    assert first == pytest.approx({"b": 9 / 14, "c": 4 / 14, "a": 1 / 14})
    assert second == pytest.approx({"a": 9 / 14, "c": 4 / 14, "b": 1 / 14})
    assert len(layers(plot.driver_table(), "rect")) == 2
    assert len(layers(plot.importance_performance(), "point")) == 2


def test_one_segment_can_be_chosen_by_its_value(segmented):
    plot = fit_drivers(segmented, by="wave").plot

    assert layers(plot.drivers(segment=2), "bar")[0]["driver"].to_list() == ["a", "c", "b"]
    with pytest.raises(pml.InputError, match="'1', '2'"):
        plot.drivers(segment=3)


def test_a_segment_too_small_to_fit_is_named_but_not_drawn(segmented):
    frame = pl.concat([segmented, segmented.head(2).with_columns(wave=3)])
    with pytest.warns(pml.PolarsMLWarning):
        chart = fit_drivers(frame, by="wave").plot.drivers()

    assert len(layers(chart, "bar")) == 2
    assert "No results for: 3." in subtitle(chart)


def test_the_driver_table_shows_percentages_by_method(factorial):
    chart = fit_drivers(factorial, methods=["pearson", "lmg"]).plot.driver_table()

    assert layers(chart, "rect")[0]["row", "method", "text"].rows() == [
        ("b", "pearson", "50.0%"),
        ("b", "lmg", "64.3%"),
        ("c (−)", "pearson", "33.3%"),
        ("c (−)", "lmg", "28.6%"),
        ("a", "pearson", "16.7%"),
        ("a", "lmg", "7.1%"),
    ]
    assert "R² = 0.93, 120 rows" in subtitle(chart)


@pytest.mark.parametrize("before", [[], [pml.Standardize()]], ids=repr)
def test_the_quadrant_map_sets_shares_against_original_means(factorial, before):
    model = factorial.ml.fit(*before, pml.KeyDrivers("y", methods="linear"))

    chart = model.plot.importance_performance()

    expected = np.array([[5, 9 / 14], [1, 4 / 14], [2, 1 / 14]])
    lines = layers(chart, "rule")[0]
    assert layers(chart, "point")[0]["x", "y"].to_numpy() == pytest.approx(expected)
    assert (lines["x"][0], lines["y"][1]) == pytest.approx((8 / 3, 1 / 3))
    assert {"a", "b", "c"} < set(texts(chart, "mark"))


def test_a_categorical_driver_has_a_bar_but_no_place_on_the_map():
    plot = fit_drivers(ratings(["a", "b"]), ["a", "b", "region"]).plot

    assert layers(plot.drivers(), "bar")[0]["effect"][2] == "No single direction"
    assert layers(plot.importance_performance(), "point")[0]["driver"].to_list() == ["a", "b"]
    assert "1 grouped or categorical" in subtitle(plot.importance_performance())
    assert "No single direction" not in plot.importance_performance().to_json()


def test_segments_can_be_chosen_by_duration_and_from_a_series():
    frame = ratings(["a", "b"]).with_columns(age=pl.duration(days=pl.int_range(400) % 3 + 1))
    plot = fit_drivers(frame, ["a", "b"], by="age").plot

    assert "age = 2d" in subtitle(plot.drivers(segment=frame["age"][1]))
    assert [panel.title.text for panel in plot.drivers(segment=frame["age"][:2]).concat] == [
        "1d",
        "2d",
    ]


def test_thirty_long_names_stay_apart():
    plot = fit_drivers(ratings(QUESTIONS), methods=["johnson"]).plot

    written = texts(plot.importance_performance(), "mark")

    assert {str(number) for number in range(1, 31)} < set(written)
    assert overlaps(plot.importance_performance()) == []
    assert len({bar["y"] for bar in drawn(plot.drivers(), "rect") if bar["role"] == "mark"}) == 30


def test_names_that_shorten_alike_keep_their_own_bars():
    names = [f"{'a' * 50}{middle}{'z' * 50}" for middle in "123"]

    bars = layers(fit_drivers(ratings(names)).plot.drivers(), "bar")[0]

    assert bars["label"].n_unique() == 3
    assert set(bars["driver"]) == set(names)


def test_names_that_differ_by_a_control_character_stay_apart():
    frame = ratings(["a b", "a\tb"]).with_columns(region=np.resize(["n w", "n\nw"], 400))

    tables = layers(fit_drivers(frame, methods=["lmg"], by="region").plot.driver_table(), "rect")

    assert [(cells.height, cells["row"].n_unique()) for cells in tables] == [(2, 2), (2, 2)]


def middles(cells):
    return cells.select((pl.col("x") + pl.col("x2")) / 2, (pl.col("y") + pl.col("y2")) / 2)


def test_the_boundary_is_what_scikit_learn_predicts():
    frame = ratings(["a", "b"], 150).select("a", pl.col("b") * 50, up=pl.col("y") > 1)
    scaler = StandardScaler().fit(frame["a", "b"].to_numpy())
    reference = KNeighborsClassifier(5).fit(
        scaler.transform(frame["a", "b"].to_numpy()), frame["up"]
    )

    chart = frame.ml.fit(pml.Standardize(), pml.KNN("up", 5)).plot.boundary(frame)

    cells, points = layers(chart, "rect")[0], layers(chart, "point")[0]
    first_cells = cells.with_columns(x2=pl.col("x") + (cells["x2"] - cells["x"]).min())
    expected = reference.predict(scaler.transform(middles(first_cells).to_numpy()))
    assert (cells["prediction"] == "true").to_list() == expected.tolist()
    assert set(expected) == {True, False}
    assert (points["prediction"] == "true").to_list() == frame["up"].to_list()


def test_a_regression_boundary_is_a_slice_through_the_other_means():
    frame = ratings(["a", "b", "c"], 150)
    reference = KNeighborsRegressor(4).fit(frame["a", "b", "c"].to_numpy(), frame["y"])

    chart = frame.ml.fit(pml.KNN("y", 4)).plot.boundary(frame, "c", "a")

    cells = layers(chart, "rect")[0]
    queries = middles(cells).select(a="y", b=frame["b"].mean(), c="x").to_numpy()
    assert cells["prediction"].to_numpy() == pytest.approx(reference.predict(queries))
    assert "held at their means" in subtitle(chart)


def test_a_boundary_colours_rows_without_a_target_by_their_prediction():
    frame = pl.DataFrame({"v": np.array([[0, 0, 0], [1, 0, 1], [9, 9, 8.0]]), "kind": [1, 1, 2]})

    chart = frame.ml.fit(pml.KNN("kind", 1, task="classification")).plot.boundary(frame["v",])

    assert layers(chart, "point")[0]["prediction"].to_list() == ["1", "1", "2"]
    assert "predicted value" in subtitle(chart)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["common", "new", "rare"])])
def test_a_boundary_keeps_rare_classes_and_ones_that_the_model_never_saw(dtype):
    kinds = pl.Series(["rare"] * 3 + ["common"] * 2000 + [None, "new"], dtype=dtype)
    frame = blobs(["a", "b"], len(kinds), 2).with_columns(kinds.alias("^k$"))

    chart = frame.head(50).ml.fit(pml.KNN("^k$", 1)).plot.boundary(frame, max_points=40)

    counts = layers(chart, "point")[0]["prediction"].value_counts()
    assert dict(counts.rows()) == {"rare": 3, "common": 36, "new": 1}


def test_a_boundary_can_predict_an_earlier_steps_clusters():
    frame = blobs(["a", "b"], 60, 3)
    model = frame.ml.fit(pml.KMeans(3), pml.KNN("cluster", 1, task="classification"))

    points = layers(model.plot.boundary(frame), "point")[0]

    assert (
        points["prediction"].cast(pl.Int32).to_list() == model.transform(frame)["cluster"].to_list()
    )


def test_k_scores_hold_leave_one_out_accuracy():
    frame = ratings(["a", "b"], 40).select("a", "b", up=pl.col("y") > 1)
    rows, target = frame["a", "b"].to_numpy(), frame["up"].to_numpy()
    expected = [
        cross_val_score(KNeighborsClassifier(k), rows, target, cv=LeaveOneOut()).mean()
        for k in (1, 7)
    ]

    chart = frame.ml.fit(pml.KNN("up", [1, 7])).plot.k_scores()

    assert layers(chart, "line")[0]["score"].to_list() == pytest.approx(expected)
    assert f"accuracy {max(expected):.1%}" in subtitle(chart)


def test_latent_classes_show_their_tastes_and_the_best_count():
    step = pml.LatentClass("chosen", [1, 2], ["a", "b"], person="person", n_init=3)
    model = choices(["a", "b"]).ml.fit(step)

    larger, smaller = layers(model.plot.coefficients(), "circle")

    assert larger["coef"].to_list() == pytest.approx([1, 1], abs=0.3)
    assert smaller["coef"].to_list() == pytest.approx([-1, -1], abs=0.3)
    assert (larger["high"] - larger["low"]).to_numpy() == pytest.approx(
        3.92 * larger["se"], rel=1e-3
    )
    scores = layers(model.plot.class_scores(), "line")[0]
    assert scores["bic"].to_list() == model.tables["class_selection"]["bic"].to_list()
    assert "keeps 2" in subtitle(model.plot.class_scores())
