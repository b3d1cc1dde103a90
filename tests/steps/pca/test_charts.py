import numpy as np
import polars as pl
import pytest
from sklearn.decomposition import PCA

import polars_ml as pml
from tests.charts import (
    MEASUREMENTS,
    QUESTIONS,
    blobs,
    layers,
    overlaps,
    subtitle,
    texts,
)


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
    for feature, component, loading, text in cells["label", "component", "loading", "text"].rows():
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


def test_rotated_components_show_their_correlations_and_true_arrows(cloud):
    frame, _ = cloud
    model = frame.ml.fit(pml.PCA(2, rotate="varimax"))
    scores = model.transform(frame).to_numpy()

    cells = layers(model.plot.loadings(), "rect")[0].sort("feature", "component")
    arrows = layers(model.plot.biplot(frame), "point")[1].sort("feature")

    correlations = np.corrcoef(frame.to_numpy().T, scores.T)[:4, 4:]
    slopes = np.linalg.lstsq(scores, frame.to_numpy())[0].T
    assert cells["correlation"].to_numpy() == pytest.approx(correlations.ravel())
    assert arrows["x_loading", "y_loading"].to_numpy() == pytest.approx(slopes)
