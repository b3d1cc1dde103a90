"""Charts of a PCA: its variances, its loadings, and both rows and features in one view."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Matrix
from polars_ml.plotting.canvas import Canvas, limits_of, xy
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import shaded_table, signed_shade
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.plane import component_title
from polars_ml.plotting.rows import TOP, labelled, largest
from polars_ml.plotting.sampling import MAX_POINTS, Frame, sample_clusters, sample_rows
from polars_ml.plotting.spec import Figure, Spec, by_phrase, field, fields, finished, layer, panel
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, INK, RED
from polars_ml.plotting.text import cut_note, distinct, formatted, shortened
from polars_ml.steps.pca.projection import Projection

_MOST_LABELLED_BARS = 15


@chart("pca_variance", "pml.PCA(2)")
def scree(stage: Stage, *, top: int = TOP) -> Figure:
    """Each principal component's share of the variance, and the cumulative share."""
    everything = stage.table("pca_variance")
    table = everything.head(whole_number("top", top))
    width = int(np.clip(56 * table.height, 320, 720))
    common = {
        "x": field("component:O", title="Component", axis={"labelAngle": 0, "labelOverlap": True}),
        "color": by_phrase("series", {"Each component": BLUE, "Cumulative": RED}),
        "tooltip": [field("component:O"), *fields("share:Q", "cumulative_share:Q", format=".1%")],
    }

    def series(mark: str, name: str, column: str, channels: Spec, **style: object) -> Spec:
        y = field(column, axis={"format": "%", "tickCount": 5}, title="Share of variance")
        marks = layer(mark, table, {**common, "y": y, **channels}, **style)
        return {**marks, "transform": [{"calculate": repr(name), "as": "series"}]}

    layers = [
        series("bar", "Each component", "share:Q", {}),
        series("line", "Cumulative", "cumulative_share:Q", {}, point=True),
    ]
    if table.height <= _MOST_LABELLED_BARS:
        # Above the line's points, where neither the line nor a bar can be in the way.
        text = {"text": field("cumulative_share:Q", format=".0%")}
        layers.append(series("text", "Cumulative", "cumulative_share:Q", text, dy=-12, dx=-6))
    headline = f"{stage.fitted.step.headline(stage.fitted)}."
    cut = cut_note(table.height, everything.height, "the first {}")
    return finished(panel(layers, width, 280), "Variance explained", headline, cut)


@chart("pca_variance", "pml.PCA(2)")
def loadings(stage: Stage, *, top: int = TOP, n_components: int = 10) -> Figure:
    """A heat map of the features' loadings on the first principal components.

    Rotated components show their correlations with the features, as factor analysis does.
    """
    is_rotated = stage.fitted.step.options()["rotate"] is not None
    measure = "correlation" if is_rotated else "loading"
    variance = stage.table("pca_variance")
    shown = variance.head(whole_number("n_components", n_components))
    headings = {c: f"pc{c}\n{share:.0%}" for c, share in shown["component", "share"].rows()}
    table = stage.table("pca_loadings").filter(pl.col("component") <= shown.height)
    table = table.with_columns(pl.col(measure).fill_nan(0).fill_null(0))
    size = pl.col(measure).abs()
    peaks = table.group_by("feature", maintain_order=True).agg(size=size.max(), at=size.arg_max())
    peaks, cut = largest(peaks, "size", top, "the {} features with the largest loadings")
    if is_rotated:  # Features that belong together stand together.
        peaks = peaks.sort("at", "size", descending=[False, True], maintain_order=True)
    cells = labelled(table, peaks["feature"])
    cells = cells.with_columns(
        column=pl.col("component").replace_strict(headings),
        text=pl.Series([formatted(value, ".2f") for value in cells[measure]]),
    )
    shade = signed_shade(measure, max(peaks["size"]), measure.capitalize())
    tooltip = [*fields("feature:N", "component:O"), field(f"{measure}:Q", format=".4f")]
    return finished(
        shaded_table(cells, shade, tooltip, "Component and share of variance"),
        "Component loadings",
        "Each feature's correlation with each rotated component."
        if is_rotated
        else "Each feature's weight in each component.",
        cut,
        cut_note(shown.height, variance.height, "the first {} components"),
    )


def _require_two_components(stage: Stage) -> None:
    if stage.table("pca_variance").height < 2:
        raise InputError("a biplot needs two components, but the PCA kept one", "fit `pml.PCA(2)`.")
    stage.require_row_wise()


@chart("pca_variance", "pml.PCA(2)", check=_require_two_components)
def biplot(
    stage: Stage,
    frame: Frame,
    components: Sequence[int] = (1, 2),
    *,
    top: int = 10,
    max_points: int = MAX_POINTS,
) -> Figure:
    """Rows on two principal components, with arrows for the `top` features' loadings.

    The rows are coloured by cluster if a clustering follows the PCA.
    """
    top = whole_number("top", top)
    clustering = stage.later_clustering()
    variance = stage.table("pca_variance")
    names = stage.features
    places = _places(components, variance.height)
    groups: dict[str, pl.Series] = {}
    looks: Spec = {}
    if clustering:
        sample = sample_clusters(clustering, frame, max_points)
        legend = ClusterLegend(clustering.fitted)
        groups = legend.columns(sample.groups)
        looks = legend.channels()
    else:
        sample = sample_rows(stage, frame, max_points)
    scores = stage.fitted.compute(stage.given(sample.raw))
    points = pl.DataFrame({"x": scores[places[0]], "y": scores[places[1]], **groups})
    points = points.drop_nulls("x")
    rows = np.array([points["x"].to_numpy(), points["y"].to_numpy()])

    axes = Projection.of(stage.fitted).patterns[places]
    longest = np.argsort(-np.hypot(*axes), kind="stable")[:top]
    stretch = 0.9 * (np.quantile(np.hypot(*rows), 0.98) or 1.0) / np.hypot(*axes).max()
    tips = axes[:, longest] * stretch
    titles = [component_title(f"pc{place + 1}", variance["share"][place]) for place in places]
    canvas = _equal_scales(np.hstack([rows, tips * 1.25, np.zeros((2, 1))]), titles)
    features = [names[place] for place in longest]
    arrows = xy(
        tips,
        feature=features,
        label=distinct(shortened(name, 36) for name in features),
        x_loading=axes[0, longest],
        y_loading=axes[1, longest],
        angle=np.degrees(np.arctan2(*tips)) % 360,
    )
    layers = [canvas.dots(points, looks), *_arrows(canvas, arrows, tips)]
    return finished(
        canvas.panel(layers),
        "Rows and features on two components",
        sample.note,
        "Arrows are loadings, all stretched alike.",
        cut_note(len(features), len(names), "the longest {}"),
    )


def _arrows(canvas: Canvas, arrows: pl.DataFrame, tips: Matrix) -> list[Spec]:
    """The shafts, the heads and the labels, which keep off the shafts."""
    tooltip = fields("feature:N", "x_loading:Q", "y_loading:Q")
    shaft = {"x2": {"datum": 0}, "y2": {"datum": 0}, "tooltip": tooltip}
    head = {"angle": field("angle:Q", scale=None), "tooltip": tooltip}
    look = {"shape": "M0,-1L.7,1L-.7,1Z", "filled": True, "opacity": 1, "size": 70}
    along = (tips[:, :, None] * np.linspace(0, 1, 30)).reshape(2, -1)
    return [
        canvas.layer("rule", arrows, shaft, color=INK, strokeWidth=1.3),
        canvas.layer("point", arrows, head, color=INK, **look),
        *canvas.labels(canvas.place(arrows, along)),
    ]


def _places(components: Sequence[int], count: int) -> list[int]:
    pair = list(components) if isinstance(components, list | tuple) else []
    if len(pair) != 2 or pair[0] == pair[1] or any(c not in range(1, count + 1) for c in pair):
        raise InputError(
            f"`components` must be two different numbers from 1 to {count}, got {components!r}"
        )
    return [int(component) - 1 for component in pair]


def _equal_scales(points: Matrix, titles: list[str]) -> Canvas:
    """A canvas with the same unit on both axes, so that the angles between arrows are true."""
    limits = np.array([limits_of(side) for side in points])
    size = np.array([560, 400])
    half = (np.diff(limits)[:, 0] / size).max() * size / 2
    left, bottom = limits.mean(axis=1) - half
    right, top = limits.mean(axis=1) + half
    return Canvas((titles[0], titles[1]), ((left, right), (bottom, top)), *size.tolist())


CHARTS = (scree, loadings, biplot)
