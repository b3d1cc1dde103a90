"""Charts of a PCA: its variances, its loadings, and both rows and features in one view."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_ml.errors import InputError
from polars_ml.plots.canvas import Canvas, limits_of
from polars_ml.plots.charts import BLUE, INK, RED, Layers, by_group, heading, tooltips
from polars_ml.plots.heatmap import shaded_table, signed_scale
from polars_ml.plots.plane import component_title
from polars_ml.plots.stage import Frame, Stage
from polars_ml.plots.text import cut_note, figure, inert_column, labels_for

_MOST_LABELLED_BARS = 15


def scree(stage: Stage, top: int) -> Layers:
    """Each component's share of the variance, and their running total."""
    everything = stage.table("pca_variance")
    table = everything.head(top)
    width = int(np.clip(56 * table.height, 320, 720))
    percent: Any = {"axis": {"format": "%", "tickCount": 5}, "title": "Share of variance"}
    base = alt.Chart(table).encode(
        x=alt.X("component:O", title="Component", axis={"labelAngle": 0, "labelOverlap": True}),
        tooltip=tooltips("component:O", _percent("share"), _percent("cumulative_share")),
    )

    def series(name: str, field: str) -> Any:
        scale = alt.Scale(domain=["Each component", "Cumulative"], range=[BLUE, RED])
        return base.transform_calculate(series=repr(name)).encode(
            y=alt.Y(f"{field}:Q", **percent),
            color=alt.Color("series:N", scale=scale, legend={"orient": "bottom"}, title=None),
        )

    total = series("Cumulative", "cumulative_share")
    layers = [series("Each component", "share").mark_bar(), total.mark_line(point=True)]
    if table.height <= _MOST_LABELLED_BARS:
        # Above the line's points, where neither the line nor a bar can be in the way.
        layers.append(
            total.mark_text(dy=-12, dx=-6).encode(text=alt.Text("cumulative_share:Q", format=".0%"))
        )
    title = heading(
        "Variance explained",
        f"{stage.fitted.step.headline(stage.fitted)}.",
        cut_note(table.height, everything.height, "the first {}"),
        width=width,
    )
    return Layers(layer=layers, width=width, height=280, title=title)


def _percent(field: str) -> alt.Tooltip:
    return alt.Tooltip(f"{field}:Q", format=".1%")


def loadings(stage: Stage, top: int, n_components: int) -> Layers:
    """Features by components, shaded by loading."""
    variance, names = stage.table("pca_variance"), stage.fitted.features.names
    shown = variance.head(n_components)
    matrix = stage.fitted.vector("pca_loadings", "loading").reshape(-1, len(names))[: shown.height]
    places = np.sort(np.argsort(-np.abs(matrix).max(axis=0), kind="stable")[:top])
    labels = labels_for(names[place] for place in places)
    values = matrix[:, places].T.ravel()
    headings = [f"pc{c}\n{share:.0%}" for c, share in shown.select("component", "share").rows()]
    cells = pl.DataFrame(
        {
            "feature": inert_column("", (name for name in labels for _ in headings)),
            "component": np.tile(shown["component"], len(labels)),
            "loading": values,
            "row": [label for label in labels.values() for _ in headings],
            "column": headings * len(labels),
            "text": [figure(value, ".2f") for value in values],
        }
    )
    limit = float(np.abs(values).max())
    table = shaded_table(
        cells,
        alt.Color(
            "loading:Q",
            scale=signed_scale(limit),
            title="Loading",
            legend={"gradientLength": 90, "tickCount": 4},
        ),
        tooltip=["feature:N", "component:O", alt.Tooltip("loading:Q", format=".4f")],
        column_title="Component and share of variance",
    )
    title = heading(
        "Component loadings",
        "Each feature's weight in each component.",
        cut_note(len(labels), len(names), "the {} features with the largest loadings"),
        cut_note(shown.height, variance.height, "the first {} components"),
        width=table["width"],
    )
    return Layers(**table, title=title)


def biplot(
    stage: Stage,
    clustering: Stage | None,
    frame: Frame,
    components: Sequence[int],
    top: int,
    max_points: int,
) -> Layers:
    """Rows on two components, with an arrow for each feature's loadings."""
    variance, names = stage.table("pca_variance"), stage.fitted.features.names
    places = _places(components, variance.height)
    sample = (
        stage.sample(frame, max_points)
        if not clustering
        else clustering.clustered(frame, max_points)
    )
    scores = stage.fitted.compute(stage.given(sample.raw))
    points = pl.DataFrame({"x": scores[places[0]], "y": scores[places[1]]})
    channels: dict[str, Any] = {}
    if clustering:
        points = points.with_columns(cluster=sample.groups)
        channels = by_group("cluster", "Cluster", clustering.clusters)
    points = points.drop_nulls()

    axes = stage.fitted.vector("pca_loadings", "loading").reshape(-1, len(names))[places]
    longest = np.argsort(-np.hypot(*axes), kind="stable")[:top]
    rows = points.select("x", "y").to_numpy().T
    stretch = 0.9 * (np.quantile(np.hypot(*rows), 0.98) or 1.0) / np.hypot(*axes).max()
    tips = axes[:, longest] * stretch
    titles = [component_title(place + 1, variance["share"][place]) for place in places]
    canvas = _equal_scales(np.hstack([rows, tips * 1.25, np.zeros((2, 1))]), titles)
    labels = labels_for((names[place] for place in longest), 28)
    arrows = pl.DataFrame(
        {
            "feature": inert_column("", labels),
            "label": list(labels.values()),
            "x_loading": axes[0, longest],
            "y_loading": axes[1, longest],
            "x": tips[0],
            "y": tips[1],
            "angle": np.degrees(np.arctan2(*tips)) % 360,
        }
    )
    shafts = (tips[:, :, None] * np.linspace(0, 1, 30)).reshape(2, -1)
    base = alt.Chart(arrows).encode(
        **canvas.at(), tooltip=tooltips("feature:N", "x_loading:Q", "y_loading:Q")
    )
    layers = [
        canvas.dots(points, **channels),
        base.mark_rule(color=INK, strokeWidth=1.3).encode(x2=alt.X2Datum(0), y2=alt.Y2Datum(0)),
        base.mark_point(
            shape="M0,-1L.7,1L-.7,1Z", filled=True, color=INK, opacity=1, size=70
        ).encode(angle=alt.Angle("angle:Q", scale=None)),
        *canvas.labels(canvas.place(arrows, shafts)),
    ]
    title = heading(
        "Rows and features on two components",
        sample.note,
        "Arrows are loadings, all stretched alike.",
        cut_note(len(labels), len(names), "the longest {}"),
        width=canvas.width,
    )
    return Layers(layer=layers, title=title, **canvas.size)


def _places(components: Sequence[int], count: int) -> list[int]:
    if count < 2:
        raise InputError("a biplot needs two components, but the PCA kept one", "fit `pml.PCA(2)`.")
    pair = list(components) if isinstance(components, list | tuple) else []
    if len(pair) != 2 or pair[0] == pair[1] or any(c not in range(1, count + 1) for c in pair):
        raise InputError(
            f"`components` must be two different numbers from 1 to {count}, got {components!r}"
        )
    return [int(component) - 1 for component in pair]


def _equal_scales(points: Any, titles: list[str]) -> Canvas:
    """A canvas with the same unit on both axes, so that the angles between arrows are true."""
    limits = np.array([limits_of(side) for side in points])
    size = np.array([560, 400])
    half = (np.diff(limits)[:, 0] / size).max() * size / 2
    (left, bottom), (right, top) = limits.mean(axis=1) - half, limits.mean(axis=1) + half
    return Canvas((titles[0], titles[1]), ((left, right), (bottom, top)), *size.tolist())
