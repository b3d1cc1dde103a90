import numpy as np
import polars as pl
import pytest
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import polars_ml as pml
from tests.charts import QUESTIONS, blobs, layers, ratings, subtitle, texts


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


def test_a_boundary_names_its_target_and_classes_in_full():
    target, *kinds = QUESTIONS[:3]
    frame = blobs(["a", "b"], 20, 2).with_columns(pl.Series(target, kinds * 10))

    chart = frame.ml.fit(pml.KNN(target, 1)).plot.boundary(frame)

    assert texts(chart, "legend-title") == [target]
    assert texts(chart, "legend-label") == kinds


def test_k_scores_hold_leave_one_out_accuracy():
    frame = ratings(["a", "b"], 40).select("a", "b", up=pl.col("y") > 1)
    rows, target = frame["a", "b"].to_numpy(), frame["up"].to_numpy()
    expected = [
        cross_val_score(KNeighborsClassifier(k), rows, target, cv=LeaveOneOut()).mean()
        for k in (1, 7)
    ]

    chart = frame.ml.fit(pml.KNN("up", [1, 7])).plot.k_scores()

    assert layers(chart, "line")[0]["score"].to_list() == pytest.approx(expected)
    best = layers(chart, "line")[0]["brier"].arg_min()
    assert f"k = {(1, 7)[best]}, with accuracy {expected[best]:.1%}" in subtitle(chart)
    assert texts(chart, "axis-title")[1] == "Leave-one-out Brier score"
    assert f"scores {layers(chart, 'rule')[0].item():.3f}, with accuracy 75.0%" in subtitle(chart)


def test_a_boundary_holds_a_category_at_its_most_common_level():
    plan = np.resize(["free", "free", "pro"], 300)
    frame = blobs(["a", "b"], 300, 1).with_columns(plan=plan, pays=plan == "pro")
    model = frame.ml.fit(pml.KNN("pays", 1, ["a", "b", "plan"], standardize=True))

    cells = layers(model.plot.boundary(frame, "a", "b"), "rect")[0]

    assert (cells["prediction"] == "false").mean() > 0.6
