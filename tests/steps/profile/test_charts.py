import numpy as np
import polars as pl

import polars_ml as pml
from tests.charts import PAIR, QUESTIONS, layers, subtitle, texts


def test_only_significant_cells_are_marked():
    frame = pl.DataFrame(
        {
            "group": np.repeat(["a", "b"], 100),
            "differs": np.resize([1.0, 3.0], 200) + np.repeat([0, 2], 100),
            "same": np.resize([1.0, 3.0], 200),
            "plan": np.repeat(["free", "pro", "free", "pro"], [80, 20, 30, 70]),
        }
    )

    cells = layers(frame.ml.fit(pml.Profile("group")).plot.group_profiles(), "rect")[0]

    assert dict(cells.group_by("feature").agg("text").rows()) == {
        "differs": ["2.00 ▼", "4.00 ▲", "3.00"],
        "same": ["2.00", "2.00", "2.00"],
        "plan=free": ["80% ▲", "30% ▼", "55%"],
        "plan=pro": ["20% ▼", "70% ▲", "45%"],
    }


def test_a_level_of_a_long_question_starts_its_own_line():
    frame = pl.DataFrame({"group": ["a", "b"] * 20, QUESTIONS[0]: ["yes", "yes", "no", "no"] * 10})

    cells = layers(frame.ml.fit(pml.Profile("group")).plot.group_profiles(), "rect")[0]

    assert {label.splitlines()[-1] for label in cells["label"]} == {"=yes", "=no"}


def test_clusters_go_by_their_names_and_are_not_tested_on_their_own_features(penguins):
    model = penguins.ml.fit(pml.KMeans(2, PAIR), pml.Profile("cluster", [*PAIR, "island"]))

    chart = model.name_clusters({0: "Small", 1: "Large"}).plot.group_profiles()

    assert [text.split()[0] for text in texts(chart, "axis-label")[:3]] == ["Small", "Large", "All"]
    assert "Not tested: bill_length_mm and flipper_length_mm." in subtitle(chart)
