import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_ml as pml

MEASUREMENTS = cs.ends_with("_mm", "_g")
CHAIN = (pml.Standardize(MEASUREMENTS), pml.PCA(2), pml.KMeans(3))


def test_a_chain_of_steps_is_the_chain_of_verbs(penguins):
    expected = penguins.ml.standardize(MEASUREMENTS).ml.pca(2, MEASUREMENTS).ml.kmeans(3)

    for frame in (penguins, penguins.lazy()):
        assert_frame_equal(frame.ml.fit(*CHAIN).transform(penguins), expected)


def test_a_step_may_mix_earlier_outputs_with_raw_columns(penguins):
    steps = (
        pml.PCA(1, cs.ends_with("_mm")),
        pml.KMeans(3, ["pc1", "body_mass_g"], standardize=True),
    )
    expected = penguins.ml.pca(1, cs.ends_with("_mm")).ml.kmeans(
        3, ["pc1", "body_mass_g"], standardize=True
    )

    assert_frame_equal(penguins.lazy().ml.fit(*steps).transform(penguins), expected)


def test_tables_stack_the_steps(penguins):
    model = penguins.ml.fit(*CHAIN)

    used = model.tables["model_metrics"].filter(metric="n_rows")
    assert used.select("step", "value").rows() == [(0, 342), (1, 342), (2, 342)]
    with pytest.raises(KeyError, match="pca_variance"):
        model.tables["driver_rankings"]


def test_the_summary_shows_columns_rows_and_figures(penguins):
    model = penguins.rename({"body_mass_g": "<b>mass_g"}).ml.fit(*CHAIN)

    for part in ("1: PCA(n=2)", "'pc1', 'pc2'", "342 rows used, 2 dropped", "88.2%", "<b>mass_g"):
        assert part in repr(model)
    assert "&lt;b&gt;mass_g" in model._repr_html_()
    assert "<b>" not in model._repr_html_()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ((), "at least one step"),
        (([pml.PCA(1)],), "takes steps"),
        ((pml.PCA,), "takes steps"),
        ((pml.KeyDrivers("year"), pml.PCA(1)), "KeyDrivers ends a model"),
        ((pml.Standardize(), pml.KMeans(2, "nowhere")), "no column 'nowhere'"),
    ],
)
def test_bad_sequences_are_refused(penguins, steps, message):
    with pytest.raises(pml.InputError, match=message):
        penguins.ml.fit(*steps)


def test_a_model_without_outputs_has_nothing_to_transform(penguins):
    model = penguins.ml.fit(pml.KeyDrivers("body_mass_g", methods="linear"))

    with pytest.raises(pml.InputError, match="driver_rankings"):
        model.transform(penguins)


def test_ml_gives_the_same_namespace(penguins):
    assert_frame_equal(pml.ml(penguins).standardize(), penguins.ml.standardize())
    with pytest.raises(pml.InputError, match="got Series"):
        pml.ml(penguins["year"])


def drifted(table):
    return set(table.filter("drifted").select("metric", "feature").iter_rows())


def test_training_rows_have_not_drifted(penguins):
    table = penguins.ml.fit(*CHAIN).drift(penguins)

    assert table["metric"].value_counts().sort("metric").rows() == [
        ("mean", 4), ("mean_distance", 1), ("missing_share", 4), ("share", 3), ("std", 4),
    ]  # fmt: skip
    np.testing.assert_allclose(table["shift"], 0, atol=1e-9)
    assert drifted(table) == set()


@pytest.mark.parametrize("lazy", [False, True])
def test_drift_by_hand(lazy):
    model = pl.DataFrame({"x": [0.0, 2, 4, 100, 102] * 40}).ml.fit(pml.KMeans(2))
    new = pl.DataFrame({"x": [5.0, 104, 104, 107, None] * 40})
    std = np.std([0, 2, 4, 100, 102] * 40, ddof=1)

    table = model.drift(new.lazy() if lazy else new).filter(pl.col("metric") != "std")

    assert table["metric"].to_list() == ["mean", "missing_share", "share", "share", "mean_distance"]
    assert table["current"].to_list() == pytest.approx([80, 0.2, 0.25, 0.75, 3.75])
    shifts = [(80 - 41.6) / std, 0.2, -0.35, 0.35, 3.75 / 1.2 - 1]
    assert table["shift"].to_list() == pytest.approx(shifts)
    assert table["drifted"].all()


def test_raw_rows_given_to_a_model_of_z_scores_stand_out(penguins):
    raw = penguins.select(MEASUREMENTS)

    table = raw.ml.standardize().ml.fit(pml.PCA(2), pml.KMeans(3)).drift(raw)

    assert drifted(table) >= {*(("mean", name) for name in raw.columns), ("mean_distance", None)}


def test_a_small_sample_of_the_same_rows_is_not_marked(penguins):
    assert drifted(penguins.ml.fit(*CHAIN).drift(penguins.sample(15, seed=0))) == set()


def test_a_weighted_model_is_compared_with_weighted_rows(penguins):
    frame = penguins.with_columns(w=pl.col("body_mass_g") ** 3)
    model = frame.ml.fit(pml.KMeans(3, cs.ends_with("_mm"), weights="w"))

    np.testing.assert_allclose(model.drift(frame)["shift"], 0, atol=1e-9)
    with pytest.warns(pml.PolarsMLWarning, match="weights 'w', which the frame lacks"):
        model.drift(penguins)


def test_drift_needs_a_numeric_feature(penguins):
    model = penguins.ml.fit(pml.KeyDrivers("body_mass_g", "species", methods="linear"))

    with pytest.raises(pml.InputError, match="only categories"):
        model.drift(penguins)


def test_drift_names_a_missing_column(penguins):
    with pytest.raises(pml.InputError, match="no column 'body_mass_g'"):
        penguins.ml.fit(*CHAIN).drift(penguins.drop("body_mass_g"))
