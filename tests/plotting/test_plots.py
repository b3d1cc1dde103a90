"""What holds for every chart."""

import inspect
import json
import os
import shutil
import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import altair as alt
import jsonschema
import numpy as np
import polars as pl
import pytest
from PIL import Image

import polars_ml as pml
from polars_ml.plotting import declared_charts
from tests.charts import AWKWARD_NAMES, choices, drawn, layers, ratings, texts

NAMES, TARGET = AWKWARD_NAMES[:-1], "</script>'\"\\"
CHARTS = {
    "clustering": [
        "clusters",
        "profiles",
        "silhouette",
        "convergence",
        "scree",
        "loadings",
        "biplot",
    ],
    "selection": ["elbow"],
    "mixture": ["ellipses", "mixture_scores", "group_profiles", "drift"],
    "drivers": [
        "drivers",
        "driver_table",
        "importance_performance",
        "driver_differences",
        "contributions",
    ],
    "knn": ["boundary", "k_scores"],
    "choice": ["coefficients", "attribute_importance", "class_scores"],
}
MODEL_OF = {chart: model for model, charts in CHARTS.items() for chart in charts}


@pytest.fixture(scope="module")
def frame():
    """Awkward text as column names, as a target's name, and as labels."""
    rows = ratings(NAMES, 330).rename({"y": TARGET})
    return rows.with_columns(label=np.resize(AWKWARD_NAMES[2:5], 330)).rename(
        {"label": "__proto__"}
    )


@pytest.fixture(scope="module")
def models(frame):
    kmeans = pml.KMeans(3, history=True, init=np.eye(3))
    classes = pml.LatentClass("chosen", [1, 2, 3], NAMES[:5], person="person", n_init=2)
    drivers = pml.KeyDrivers(TARGET, NAMES, methods="linear", by="__proto__", bootstrap=20)
    mixture = pml.Mixture(2, [*NAMES[3:5], "__proto__"])
    names = dict(enumerate(AWKWARD_NAMES[3:5]))
    return {
        "clustering": frame.ml.fit(pml.Standardize(NAMES), pml.PCA(3), kmeans).name_clusters(names),
        "mixture": frame.ml.fit(
            mixture, pml.Profile("cluster", [*NAMES, "__proto__"])
        ).name_clusters(names),
        "selection": frame.ml.fit(pml.ChooseK([2, 3, 4], NAMES)),
        "drivers": frame.ml.fit(drivers),
        "knn": frame.ml.fit(pml.KNN("__proto__", [15, 25], NAMES[3:5])),
        "choice": choices(NAMES[:5]).ml.fit(classes),
    }


@pytest.fixture(scope="module")
def loaded(models, tmp_path_factory):
    store = pml.Store(tmp_path_factory.mktemp("plots") / "models.duckdb")
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore"):  # That no rows were saved.
            store.save(name, model)
    return {name: store.load(name) for name in models}


def draw(model, name, frame):
    method = getattr(model.plot, name)
    return method(frame) if "frame" in inspect.signature(method).parameters else method()


@pytest.fixture(scope="module")
def charts(models, frame):
    """Each chart, made once, for tests that do not edit it."""
    return cache(lambda name: draw(models[MODEL_OF[name]], name, frame))


def test_these_tests_cover_every_chart():
    charts = declared_charts().values()
    ours = {chart.name for chart in charts if chart.draw.__module__.startswith("polars_ml.")}

    assert ours == {*MODEL_OF, "animate"}


@pytest.mark.parametrize("name", MODEL_OF)
def test_a_chart_draws_awkward_text_as_text(charts, name, tmp_path):
    chart = charts(name)

    chart.save(tmp_path / "chart.svg")  # This validates the spec.

    json.dumps(chart.to_dict(validate=False), allow_nan=False)
    groups = ElementTree.parse(tmp_path / "chart.svg").iter("{http://www.w3.org/2000/svg}g")
    assert sum(len(group) for group in groups if "role-mark" in group.get("class", "")) > 2
    assert "NaN" not in (tmp_path / "chart.svg").read_text()
    assert chart.title.text
    for page in (chart.to_html(), alt.hconcat(chart, chart).to_html()):
        assert "<!--" not in page
        assert page.count("</script") == page.count("<script") == 4


def with_rows_in_place(spec):
    text = json.dumps({**spec, "datasets": None}, allow_nan=False)
    return json.loads(
        text, object_hook=lambda d: spec["datasets"][d["name"]] if set(d) == {"name"} else d
    )


def marker():
    return alt.Chart(pl.DataFrame({"x": [0.5]})).mark_rule().encode(x="x:Q")


EDITS = {
    "properties": lambda c: c.properties(width=111, title="Mine").configure_view(fill="ivory"),
    "title in place": lambda c: setattr(c.title, "text", "Mine"),
    "mark in place": lambda c: setattr(c.layer[0].mark, "opacity", 0.1),
    "channel in place": lambda c: setattr(c.layer[0].encoding.x, "title", "Mine"),
    "domain in place": lambda c: c.layer[0].encoding.x["scale"]["domain"].reverse(),
    "other rows": lambda c: setattr(c.layer[0], "data", c.layer[0].data.reverse()),
    "fewer layers": lambda c: c.layer.pop() and None,
    "one more layer": lambda c: c + marker(),
    "encode": lambda c: c.encode(opacity=alt.value(0.2)),
    "transform": lambda c: c.transform_filter("datum.x > 0"),
    "interactive": lambda c: c.interactive().copy(),  # The copy settles the names of its views.
    "parameter": lambda c: c.add_params(alt.param("mine", 1)),
    "joined": lambda c: (c.properties(width=111) | marker()) & (c + marker()) & c,
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_reaches_the_spec(models, frame, edit):
    chart = models["clustering"].plot.clusters(frame.head(20))
    before = with_rows_in_place(chart.to_dict(validate=False))

    chart = EDITS[edit](chart) or chart

    ours, altairs = chart.to_dict(), alt.TopLevelMixin.to_dict(chart, validate=False)
    assert with_rows_in_place(ours) == with_rows_in_place(altairs) | {"config": ours["config"]}
    assert with_rows_in_place(ours) != before


@pytest.mark.parametrize("part", [lambda c: c, lambda c: c.title, lambda c: c.layer[0].mark])
def test_altair_refuses_a_mistaken_edit(models, part):
    chart = models["clustering"].plot.scree()

    part(chart).colour = "red"

    with pytest.raises(jsonschema.ValidationError):
        chart.to_dict()


def test_a_spec_can_be_edited_without_changing_its_chart(models):
    chart = models["clustering"].plot.loadings()
    expected, spec = chart.to_json(), chart.to_dict()

    spec["layer"][0]["encoding"]["x"]["scale"]["domain"].clear()
    spec["config"]["axis"].clear()

    assert chart.to_json() == expected


def test_a_data_transformer_and_a_notebook_get_the_chart(models, tmp_path):
    chart = models["clustering"].plot.scree()

    with alt.data_transformers.enable("json", filename=str(tmp_path / "{prefix}-{hash}.json")):
        url = chart.to_dict()["data"]["url"]

    assert [row["component"] for row in json.loads(Path(url).read_text())] == [1, 2, 3]
    assert "cumulative_share" in chart._repr_mimebundle_()["text/html"]
    assert "marks" in chart.to_dict(format="vega")


@pytest.mark.parametrize("name", MODEL_OF)
def test_a_loaded_model_and_a_lazy_frame_give_the_same_chart(charts, loaded, frame, name):
    chart = draw(loaded[MODEL_OF[name]], name, frame.lazy())

    assert chart.to_dict(validate=False) == charts(name).to_dict(validate=False)


@pytest.mark.parametrize("name", sorted(MODEL_OF.keys() - {"drift"}))
def test_a_chart_that_the_model_lacks_says_what_to_fit(frame, name):
    model = frame.ml.fit(pml.Standardize(NAMES))

    with pytest.raises(pml.InputError, match=rf"(?s)plot\.{name}.*Standardize.*fit\(pml\.\w+\("):
        draw(model, name, frame)


def test_a_model_lists_its_charts(models):
    assert models["knn"].plot.available == ["boundary", "k_scores", "drift"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([pml.PCA(1, ["a", "b"])], ["scree", "loadings"]),
        ([pml.KMeans(1, ["a", "b"])], ["clusters", "profiles"]),
        (
            [pml.KeyDrivers("y", ["region"], methods="linear")],
            ["drivers", "driver_table", "contributions"],
        ),
        ([pml.Mixture(2, ["a"])], ["clusters", "profiles", "silhouette", "mixture_scores"]),
        ([pml.Log("a")], []),
    ],
    ids=repr,
)
def test_only_charts_that_work_are_listed(steps, expected):
    frame = ratings(["a", "b"], 120).with_columns(pl.col("y") + 5 * (pl.col("region") == "north"))

    model = frame.ml.fit(*steps)

    assert model.plot.available == [*expected, "drift"]
    assert all(draw(model, name, frame).title.text for name in model.plot.available)


def test_a_chart_has_its_own_signature_and_help(models):
    plot = models["selection"].plot

    assert list(inspect.signature(plot.clusters).parameters) == ["frame", "x", "y", "max_points"]
    assert "coloured by cluster" in plot.clusters.__doc__
    assert "elbow" in dir(plot)
    with pytest.raises(AttributeError, match="'elbow'"):
        plot.elbows()


def test_an_earlier_step_that_the_chart_does_not_need_is_skipped():
    frame = choices(["a", "b"])
    classes = pml.LatentClass("chosen", 2, person="person", n_init=2, prefix="class_")

    chart = frame.ml.fit(classes, pml.KMeans(2)).plot.clusters(frame["a", "b"])

    assert layers(chart, "point")[0]["x"].to_list() == pytest.approx(frame["a"].to_list())


def test_convergence_asks_for_a_history(frame):
    with pytest.raises(pml.InputError, match="history=True"):
        frame.ml.fit(pml.KMeans(2, NAMES)).plot.convergence(frame)


def test_awkward_names_reach_the_axes(models, frame):
    readable = [name.replace("\n", " ").replace("\x00", " ") for name in NAMES]

    assert texts(models["clustering"].plot.loadings(), "axis-label")[3:] == readable
    assert texts(models["knn"].plot.boundary(frame), "axis-title") == readable[3:5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.clear(), "nothing to draw"),
        (lambda frame: frame.with_columns(pl.lit(None).alias("a.b")), "nothing to draw"),
        (lambda frame: frame.rename({"a.b": "A.b"}), "no column 'a.b'"),
        (lambda frame: frame.with_columns(pl.lit(np.inf).alias("a.b")), "infinity"),
        (lambda frame: frame.with_columns(pl.lit("1,5").alias("a.b")), "text"),
        (lambda frame: frame.to_numpy(), "DataFrame or LazyFrame"),
    ],
)
def test_a_frame_that_cannot_be_drawn_is_refused(models, frame, change, message):
    with pytest.raises(pml.InputError, match=message):
        models["clustering"].plot.clusters(change(frame))


@pytest.mark.parametrize("name", ["clusters", "biplot", "convergence", "boundary"])
def test_one_row_can_be_drawn(models, frame, name):
    symbols = drawn(draw(models[MODEL_OF[name]], name, frame.head(1)), "symbol")

    assert any(item["role"] == "mark" for item in symbols)


def test_charts_can_be_restyled_and_combined(models, tmp_path):
    first, second = models["selection"].plot.elbow(), models["clustering"].plot.scree()

    both = (first | second).configure_axis(labelFontSize=20)
    both.save(tmp_path / "both.png")

    labels = [item for item in drawn(both, "text") if item["role"] == "axis-label"]
    assert {(item["fontSize"], item["fill"]) for item in labels} == {(20, "#444444")}
    assert {"How many clusters?", "Variance explained"} < set(texts(both, "title-text"))
    with Image.open(tmp_path / "both.png") as image:
        assert image.width > 1000


def test_saved_html_loads_no_script(models, tmp_path):
    models["clustering"].plot.loadings().save(tmp_path / "chart.html")

    assert '<script type="text/javascript" src=' not in (tmp_path / "chart.html").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_saved_html_draws_in_a_browser_without_a_network(models, tmp_path):
    page = tmp_path / "chart.html"
    models["clustering"].plot.loadings().save(page, embed_options={"renderer": "svg"})
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]

    shown = subprocess.run(
        ["chromium", *flags, "--virtual-time-budget=5000", "--dump-dom", page.as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=100,
        check=True,
    )

    assert "&lt;\u2060/script&gt;&lt;\u2060!--</text>" in shown.stdout


def test_without_the_extra_the_error_gives_the_install_line(models, monkeypatch):
    monkeypatch.setitem(sys.modules, "altair", None)

    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        models["clustering"].plot.scree()


def test_charts_need_neither_pandas_nor_pyarrow(tmp_path):
    script = """
import sys
sys.modules.update(pandas=None, pyarrow=None)
import polars as pl, polars_ml as pml
frame = pl.DataFrame({"a": [1, 2, 4], "b": [2, 1, 5]})
plot = frame.ml.fit(pml.PCA()).plot
assert "altair" not in sys.modules
(plot.biplot(frame) | plot.loadings()).save(sys.argv[1])
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "chart.png"], check=True)

    assert (tmp_path / "chart.png").stat().st_size > 5000
