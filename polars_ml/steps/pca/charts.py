"""Charts of a PCA: its variances, its loadings, and both rows and features in one view."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Matrix
from polars_ml.plotting.canvas import Canvas, limits_of, xy
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import shaded_table, signed_scale
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.plane import component_title
from polars_ml.plotting.sampling import MAX_POINTS, Frame, sample_clusters, sample_rows
from polars_ml.plotting.spec import (
    TOP,
    Figure,
    Spec,
    field,
    fields,
    finished,
    heading,
    layer,
    panel,
)
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, INK, RED
from polars_ml.plotting.text import cut_note, folded_labels, formatted, inert_column, short_labels
from polars_ml.steps.pca.projection import Projection

_MOST_LABELLED_BARS = 15


@chart("pca_variance", "pml.PCA(2)")
def scree(stage: Stage, *, top: int = TOP) -> Figure:
    """Each principal component's share of the variance, and the cumulative share."""
    everything = stage.table("pca_variance")
    table = everything.head(whole_number("top", top))
    width = int(np.clip(56 * table.height, 320, 720))
    scale = {"domain": ["Each component", "Cumulative"], "range": [BLUE, RED]}
    common = {
        "x": field("component:O", title="Component", axis={"labelAngle": 0, "labelOverlap": True}),
        "color": field("series:N", scale=scale, legend={"orient": "bottom"}, title=None),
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
    title = heading(
        "Variance explained",
        f"{stage.fitted.step.headline(stage.fitted)}.",
        cut_note(table.height, everything.height, "the first {}"),
        width=width,
    )
    return finished(panel(layers, width, 280), title)


@chart("pca_variance", "pml.PCA(2)")
def loadings(stage: Stage, *, top: int = TOP, n_components: int = 10) -> Figure:
    """A heat map of the features' loadings on the first principal components.

    Rotated components show their correlations with the features, as factor analysis does.
    """
    top = whole_number("top", top)
    is_rotated = stage.fitted.step.options()["rotate"] is not None
    measure = "correlation" if is_rotated else "loading"
    variance = stage.table("pca_variance")
    names = stage.features
    shown = variance.head(whole_number("n_components", n_components))
    matrix = np.nan_to_num(stage.fitted.vector("pca_loadings", measure)).reshape(-1, len(names))
    matrix = matrix[: shown.height]
    places = np.sort(np.argsort(-np.abs(matrix).max(axis=0), kind="stable")[:top])
    if is_rotated:  # Features that belong together stand together.
        sizes = np.abs(matrix[:, places])
        places = places[np.lexsort([-sizes.max(axis=0), sizes.argmax(axis=0)])]
    labels = folded_labels(names[place] for place in places)
    values = matrix[:, places].T.ravel()
    headings = [f"pc{c}\n{share:.0%}" for c, share in shown.select("component", "share").rows()]
    cells = pl.DataFrame(
        {
            "feature": inert_column("", (name for name in labels for _ in headings)),
            "component": np.tile(shown["component"], len(labels)),
            measure: values,
            "row": [label for label in labels.values() for _ in headings],
            "column": headings * len(labels),
            "text": [formatted(value, ".2f") for value in values],
        }
    )
    scale = signed_scale(np.abs(values).max())
    legend = {"gradientLength": 90, "tickCount": 4}
    table = shaded_table(
        cells,
        field(f"{measure}:Q", scale=scale, title=measure.capitalize(), legend=legend),
        [*fields("feature:N", "component:O"), field(f"{measure}:Q", format=".4f")],
        "Component and share of variance",
    )
    title = heading(
        "Component loadings",
        "Each feature's correlation with each rotated component."
        if is_rotated
        else "Each feature's weight in each component.",
        cut_note(len(labels), len(names), "the {} features with the largest loadings"),
        cut_note(shown.height, variance.height, "the first {} components"),
        width=table["width"],
    )
    return finished(table, title)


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
        legend = ClusterLegend.of(clustering.fitted)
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
    labels = short_labels((names[place] for place in longest), 28)
    arrows = xy(
        tips,
        feature=inert_column("", labels),
        label=list(labels.values()),
        x_loading=axes[0, longest],
        y_loading=axes[1, longest],
        angle=np.degrees(np.arctan2(*tips)) % 360,
    )
    layers = [canvas.dots(points, looks), *_arrows(canvas, arrows, tips)]
    title = heading(
        "Rows and features on two components",
        sample.note,
        "Arrows are loadings, all stretched alike.",
        cut_note(len(labels), len(names), "the longest {}"),
        width=canvas.width,
    )
    return finished(canvas.panel(layers), title)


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
