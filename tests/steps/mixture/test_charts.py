import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from tests.charts import blobs, drawn, layers, subtitle, texts


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_an_ellipse_is_at_the_95_percent_distance_in_original_units(covariance):
    rng = np.random.default_rng(0)
    cloud = rng.multivariate_normal([0, 0], [[1, 6], [6, 100]], 1000)
    frame = pl.DataFrame(np.vstack([cloud, np.add(cloud, [30, 0])]), ["a", "b"], orient="row")
    matrix = np.cov(cloud.T, ddof=0) * (np.eye(2) if covariance == "diag" else 1)

    chart = frame.ml.fit(pml.Standardize(), pml.Mixture(2, covariance=covariance)).plot.ellipses(
        frame
    )

    outline = layers(chart, "line")[0].filter(pl.col("x") < 15)["x", "y"].to_numpy()
    gaps = outline - cloud.mean(axis=0)
    distances = (gaps @ np.linalg.inv(matrix) * gaps).sum(axis=1)
    assert distances == pytest.approx([5.991] * 73, rel=0.01)  # R: qchisq(0.95, 2).


def test_bic_has_a_line_for_each_covariance_and_rings_the_choice():
    model = blobs(["a", "b"], 300, 3).ml.fit(pml.Mixture([2, 3, 4]))

    chart = model.plot.mixture_scores()

    assert layers(chart, "line")[0]["bic"].equals(model.tables["mixture_selection"]["bic"])
    assert texts(chart, "legend-label") == ["full", "tied", "diag"]
    assert "keeps k = 3" in subtitle(chart)
    assert sum(item.get("size") == 240 for item in drawn(chart, "symbol")) == 1


def test_an_ellipse_includes_the_variance_of_a_column_of_two_values():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(400, 2)), ["a", "b"], orient="row").with_columns(
        flag=np.resize([0.0, 0.0, 0.0, 2.0], 400)
    )

    chart = frame.ml.fit(pml.Mixture(1)).plot.ellipses(frame, "a", "flag")

    radius = np.ptp(layers(chart, "line")[0]["y"].to_numpy()) / 2
    assert radius == pytest.approx(np.sqrt(5.991 * frame["flag"].var(ddof=0)), rel=0.01)
