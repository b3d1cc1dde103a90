import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from tests.charts import (
    choices,
    layers,
    subtitle,
)


def test_latent_classes_show_their_tastes_and_the_best_count():
    step = pml.LatentClass("chosen", [1, 2, 3], ["a", "b"], person="person", n_init=3)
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


@pytest.fixture(scope="module")
def study():
    frame = choices(["a", "b"])
    brand = np.array(["Acme", "Best", "Cool"])[np.digitize(frame["b"], [-0.5, 0.5])]
    step = pml.LatentClass("chosen", 2, ["a", "brand"], person="person", n_init=3)
    return frame.with_columns(brand=brand).ml.fit(step).name_clusters({0: "Keen"})


def test_every_level_of_a_text_attribute_has_a_row(study):
    chart = study.plot.coefficients()

    keen = layers(chart, "circle")[0]
    assert keen["feature"].to_list() == ["a", "brand=Acme", "brand=Best", "brand=Cool"]
    assert keen.filter(pl.col("se").is_null())["coef"].to_list() == [0]
    assert [panel.title.text for panel in chart.concat] == ["Keen", "Class 1"]
    assert layers(study.plot.coefficients(top=1), "circle")[0].height in (1, 3)


def test_attribute_importances_are_shares_of_each_classes_ranges(study):
    cells = layers(study.plot.attribute_importance(), "rect")[0]

    for (cluster,), own in cells.group_by("cluster"):
        worths = study.tables["class_coefficients"].filter(cluster=cluster, attribute="brand")[
            "coef"
        ]
        share = (worths.max() - worths.min()) / own["utility_range"].sum()
        assert own.filter(attribute="brand")["text"].item() == f"{share:.0%}"
