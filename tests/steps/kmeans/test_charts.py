import numpy as np
import polars as pl
import pytest
from PIL import Image
from sklearn.metrics import pairwise_distances_argmin, silhouette_score

import polars_ml as pml
from tests.charts import PAIR, drawn, layers, subtitle, texts


def test_the_elbow_chart_holds_both_curves_and_rings_their_choices():
    frame = pl.DataFrame({"a": [0, 1, 2, 20, 21, 22, 40, 41, 42]})

    chart = frame.ml.fit(pml.ChooseK(range(1, 7))).plot.elbow()

    inertia, silhouette = layers(chart, "line")
    assert inertia["inertia"].to_list()[:3] == pytest.approx([2406, 606, 6])
    assert silhouette["k"].to_list() == [2, 3, 4, 5, 6]
    assert silhouette["silhouette"][1] == pytest.approx(silhouette_score(frame, np.arange(9) // 3))
    assert texts(chart, "title-subtitle") == ["The elbow is at k = 3", "Highest at k = 3"]
    assert sum(item.get("size") == 240 for item in drawn(chart, "symbol")) == 2


def test_the_elbow_chart_adds_stability_if_it_was_measured():
    frame = pl.DataFrame({"a": np.repeat([0, 20, 40], 30) + np.linspace(0, 1, 90)})

    chart = frame.ml.fit(pml.ChooseK([2, 3, 4], resamples=4)).plot.elbow()

    assert chart.concat[2].title.text == "Stability"
    assert layers(chart, "line")[2].filter(k=3)["stability"].item() == 1


def test_the_elbow_chart_adds_the_reference_if_it_was_measured():
    frame = pl.DataFrame({"a": np.linspace(0, 1, 90), "b": np.resize([0, 0.1, 5], 90)})
    model = frame.ml.fit(pml.ChooseK([2, 3, 4], reference=True))

    dashed = layers(model.plot.elbow(), "line")[1]["inertia"]

    assert dashed.to_list() == model.tables["k_selection"]["reference_inertia"].to_list()


@pytest.fixture
def history(penguins):
    start = np.array([[33.01, 210.3], [34.02, 220.7], [38.04, 230.1]])
    return start, penguins.ml.fit(pml.KMeans(3, PAIR, init=start, history=True))


def test_convergence_follows_lloyds_algorithm(penguins, history):
    centres, model = history
    rows = penguins[PAIR].drop_nulls().to_numpy()

    chart = model.plot.convergence(penguins, max_panels=100)

    marks, paths = layers(chart, "point"), layers(chart, "line")
    assert len(paths) == model.tables["kmeans_steps"]["iteration"].n_unique() > 3
    for step, (points, shown) in enumerate(zip(marks[::2], marks[1::2], strict=True)):
        labels = pairwise_distances_argmin(rows, centres)
        assert shown["x", "y"].to_numpy() == pytest.approx(centres)
        assert points["cluster"].to_list() == labels.tolist()
        assert paths[step].height == 3 * (step + 1)
        centres = np.array([rows[labels == cluster].mean(axis=0) for cluster in range(3)])


def test_a_long_history_is_thinned_but_keeps_its_ends(penguins, history):
    _, model = history
    last = model.tables["kmeans_steps"]["iteration"].max()

    chart = model.plot.convergence(penguins, max_panels=3)

    reached = [path["iteration"].max() for path in layers(chart, "line")]
    assert 0 == reached[0] < reached[1] < reached[2] == last
    assert f"3 of {last + 1} steps" in subtitle(chart)


def test_animate_writes_a_gif_of_changing_frames(penguins, history, tmp_path):
    path = history[1].plot.animate(penguins, tmp_path / "steps.gif", max_frames=3, seconds=0.5)

    with Image.open(path) as gif:
        first = np.array(gif.convert("RGB"))
        assert (gif.format, gif.n_frames, gif.info["duration"]) == ("GIF", 3, 500)
        gif.seek(2)
        assert (np.array(gif.convert("RGB")) != first).mean() > 0.01
