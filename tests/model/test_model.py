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
    model = penguins.ml.fit(pml.ChooseK([2, 3], "body_mass_g"))

    with pytest.raises(pml.InputError, match="k_selection"):
        model.transform(penguins)


def test_ml_gives_the_same_namespace(penguins):
    assert_frame_equal(pml.ml(penguins).standardize(), penguins.ml.standardize())
    with pytest.raises(pml.InputError, match="got Series"):
        pml.ml(penguins["year"])


def drifted(table):
    return set(table.filter("drifted").select("metric", "feature").iter_rows())
