"""Charts of a KNN: what it predicts over a plane, and its score by k."""

import numpy as np
import polars as pl

from polars_ml.data.features import Features
from polars_ml.data.foreign import as_frame
from polars_ml.data.labels import as_labels
from polars_ml.data.schema import frame_of, schema_of, unique
from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.plotting.canvas import Canvas, xy
from polars_ml.plotting.curve import curve
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.plane import Plane, plane_of
from polars_ml.plotting.sampling import MAX_POINTS, ChartSample, Frame, complete, sample_rows
from polars_ml.plotting.spec import Figure, by_group, field, finished, lines_of
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import INK, LEGEND_WIDTH
from polars_ml.plotting.text import distinct, folded, formatted

# The side of a cell, in pixels.
_FINE_CELL = 2
_COARSE_CELL = 7
_FINE_MOST_VALUES = 200_000  # Of training rows times features. Each cell is a search among them.
_UNSEEN_LEVEL = "\0"  # Stands for the pool of rare levels.
_MOST_CELLS = 5000  # Altair's limit on rows, which holds in charts that users combine with ours.


@chart("knn_target", 'pml.KNN("target", 5)', check=Stage.require_row_wise)
def boundary(
    stage: Stage,
    frame: Frame,
    x: str | None = None,
    y: str | None = None,
    *,
    max_points: int = MAX_POINTS,
) -> Figure:
    """The regions that a KNN predicts, under the rows. The axes are as in `clusters`.

    With more than two features this is a slice through their means, so a row may be
    predicted otherwise than the region that it is drawn on.
    """
    target = stage.table("knn_target")["column_name"][0]
    classes = stage.table("knn_classes")
    sample, known = _sample(stage, as_frame(frame), target, max_points)
    plane = plane_of(stage, sample, x, y)
    rows = plane.scatter(sample.values)
    # A whole number of cells of either size, or seams would show between them.
    canvas = Canvas.around(rows, plane.titles, width=518, height=378 if plane.titles[1] else 160)
    given = stage.given(sample.raw)
    values = as_labels(given[target] if known else stage.fitted.compute(given)[0])
    if classes.height:
        is_small = stage.table("knn_rows").height * len(plane.centre) <= _FINE_MOST_VALUES
        cells = _cells(stage, plane, canvas, _FINE_CELL if is_small else _COARSE_CELL)
        if cells.height > _MOST_CELLS:
            cells = _cells(stage, plane, canvas, _COARSE_CELL)
        values = _as_text(values, cells["prediction"].dtype)
        names = unique([*classes["label"], *values.unique().sort()])
        labels = distinct(folded(name, LEGEND_WIDTH) for name in names)
        cells = cells.with_columns(
            pl.col("prediction").cast(pl.String).replace_strict(names, labels)
        )
        values = values.replace_strict(names, labels)
        looks = by_group("prediction", target, labels, range(len(labels)))
    else:
        cells = _cells(stage, plane, canvas, _COARSE_CELL)
        values = values.cast(pl.Float64)
        legend = {"title": lines_of(folded(target, LEGEND_WIDTH)), "titleLimit": 0}
        colour = field("prediction:Q", scale={"scheme": "viridis"}, legend=legend)
        looks = {"color": colour, "stroke": {"value": INK}, "strokeWidth": {"value": 0.5}}
    regions = {"x2": field("x2"), "y2": field("y2"), "color": looks["color"]}
    layers = [
        canvas.layer("rect", cells, regions, aria=False, opacity=0.2 if classes.height else 0.6),
        canvas.dots(xy(rows, prediction=values), looks),
    ]
    return finished(
        canvas.panel(layers),
        f"What KNN predicts for {target}",
        f"Shading is the prediction; points show their {'actual' if known else 'predicted'} value.",
        sample.note,
        plane.note,
        "Directions not shown are held at their means." * (len(plane.centre) > 2),
        "A category takes its nearest level." * bool(stage.fitted.features.levels),
    )


def _sample(stage: Stage, frame: Frame, target: str, most: int) -> tuple[ChartSample, bool]:
    """Rows that keep the rare classes, and whether the frame has the target."""
    if target not in schema_of(frame):
        return sample_rows(stage, frame, most), False
    is_class = stage.table("knn_classes").height > 0
    numbers: dict[object, int] = {}  # The frame may hold classes that the model never saw.

    def group(given: pl.DataFrame) -> Indices:
        labels = as_labels(given[target])
        if is_class:
            found = labels.unique().drop_nulls()
            own = [numbers.setdefault(label, len(numbers)) for label in found]
            groups = labels.replace_strict(found, own, default=-1, return_dtype=pl.Int64)
        else:
            groups = -labels.is_null().cast(pl.Int64)
        return np.where(complete(stage, given), groups.to_numpy(), -1)

    return sample_rows(stage, frame, most, group, [target]), True


def _as_text(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Classes as text, with 1 and 1.0 spelled as the model spells them."""
    if values.dtype.is_numeric() and dtype.is_numeric():
        same = values.cast(dtype, strict=False)
        values = same if same.eq_missing(values).all() else values
    return values.cast(pl.String)


def _cells(stage: Stage, plane: Plane, canvas: Canvas, pixels: int) -> pl.DataFrame:
    """Rectangles with their `prediction`. Neighbours in a row that agree are one rectangle."""
    xs = np.linspace(*canvas.limits[0], canvas.width // pixels + 1)
    ys = np.linspace(*canvas.limits[1], canvas.height // pixels + 1 if plane.titles[1] else 2)
    low, high = (np.array(np.meshgrid(xs[s], ys[s])).reshape(2, -1) for s in np.s_[:-1, 1:])
    step = max(1, (1 << 23) // len(plane.centre))  # Bounds the memory of a wide model's grid.
    middles = np.split((low + high) / 2, range(step, low.shape[1], step), axis=1)
    frames = (_frame_of(stage.fitted.features, plane.lift(part)) for part in middles)
    predictions = pl.concat(stage.fitted.compute(frame)[0] for frame in frames)
    return (
        xy(low, x2=high[0], y2=high[1], prediction=predictions)
        .group_by(pl.struct("y", "prediction").rle_id().alias("run"), maintain_order=True)
        .agg(pl.col("x", "y", "y2", "prediction").first(), pl.col("x2").last())
        .drop("run")
    )


def _frame_of(features: Features, values: Matrix) -> pl.DataFrame:
    """The frame from which `features.read` would give the nearest to these values (d, n)."""
    columns = []
    at = 0
    for name in features.columns:
        block = values[at : at + len(features.names_in(name))]
        at += len(block)
        if name in features.levels:
            labels = pl.Series(name, [*features.levels[name].kept, _UNSEEN_LEVEL], pl.String)
            columns.append(labels.gather(block.argmax(axis=0)))
        else:
            columns.append(pl.Series(name, block.T if name in features.widths else block[0]))
    return frame_of(columns)


@chart("knn_selection", 'pml.KNN("target", [1, 5, 15])')
def k_scores(stage: Stage) -> Figure:
    """The leave-one-out score of each `k` that a KNN was given.

    For classes it is the Brier score, by which `k` is chosen, with the majority baseline.
    """
    table = stage.table("knn_selection")
    best = table.filter("is_best").row(0, named=True)
    name, style = ("accuracy", ".1%") if stage.table("knn_classes").height else ("R²", ".3f")
    notes = [f"Best at k = {best['k']}, with {name} {formatted(best['score'], style)}."]
    x = ("k", "Number of neighbours, k")
    if best["brier"] is None:
        line = curve(table, x, ("score", f"Leave-one-out {name}"), "is_best")
    else:
        y = ("brier", "Leave-one-out Brier score")
        baseline = stage.fitted.metric("majority_brier")
        majority = formatted(stage.fitted.metric("majority_accuracy"), style)
        line = curve(table, x, y, "is_best", baseline=baseline)
        notes += [
            "A lower Brier score is better.",
            f"Ignoring the features scores {formatted(baseline, '.3f')}, with accuracy {majority}.",
        ]
    target = stage.table("knn_target")["column_name"][0]
    return finished(line, f"The number of neighbours for {target}", *notes)


CHARTS = (boundary, k_scores)
