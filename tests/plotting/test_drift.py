import numpy as np
import polars as pl
import pytest

import polars_ml as pml
from tests.charts import drawn, layers, subtitle, texts


def batch(seed, n=2000):
    rng = np.random.default_rng(seed)
    plan = rng.choice(["free", "pro"], n)
    return pl.DataFrame({"spend": rng.gamma(2, 50, n), "age": rng.normal(40, 9, n), "plan": plan})


@pytest.fixture(scope="module")
def model():
    return batch(0).ml.fit(pml.KMeans(3, ["spend", "age", "plan"], standardize=True))


def panel_of(chart, caption):
    (place,) = [n for n, panel in enumerate(chart.concat) if panel.title.text == caption]
    return layers(chart, "bar")[place]


def test_an_unchanged_batch_is_all_grey(model):
    chart = model.plot.drift(batch(1))

    assert "Nothing has drifted." in subtitle(chart)
    assert {bar["fill"] for bar in drawn(chart, "rect") if bar["role"] == "mark"} == {"#b8b8b8"}
    assert "Missing values" not in texts(chart, "title-text")


def test_drifted_figures_come_first_with_both_values(model):
    changed = batch(1).with_columns(pl.col("age") + 9, plan=pl.lit("pro"))
    before, after = batch(0)["age"], changed["age"]

    chart = model.plot.drift(changed, top=1)

    mean = panel_of(chart, "Means").row(0, named=True)
    assert (mean["label"], mean["verdict"]) == ("age", "Drifted")
    assert mean["shift"] == pytest.approx((after.mean() - before.mean()) / before.std())
    assert mean["text"] == f"{before.mean():.1f} → {after.mean():.1f}"
    assert panel_of(chart, "Levels' shares")["label"][0].startswith("plan=")
    assert any(text.startswith("age ≤ ") for text in texts(chart, "axis-label"))
    assert "Showing 1 of 2." in texts(chart, "title-subtitle")


def test_a_column_without_values_is_drawn_as_missing(model):
    chart = model.plot.drift(batch(1).with_columns(age=None))

    assert panel_of(chart, "Missing values")["label", "text"].rows() == [("age", "0.0% → 100.0%")]
    assert "nan" not in " ".join(texts(chart, "mark"))
