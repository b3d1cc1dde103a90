"""The shares of a key-driver analysis, as ranked bars and as a table of methods."""

import numpy as np
import polars as pl

from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import rising_scale, shaded_table
from polars_ml.plotting.spec import (
    TOP,
    Figure,
    Spec,
    columns_for,
    field,
    fields,
    heading,
    layer,
    panel,
    row_axis,
    row_height,
)
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import INK, MUTED
from polars_ml.plotting.text import formatted
from polars_ml.steps.drivers.charts.rankings import EXAMPLE, METHOD_TITLES, Rankings

_MODELS = {"forest": "forest", "xgboost": "XGBoost", "nn": "neural network"}
_BAR_HEIGHT = 19


@chart("driver_rankings", EXAMPLE)
def drivers(
    stage: Stage, method: str | None = None, *, segment: object = None, top: int = TOP
) -> Figure:
    """Drivers as ranked bars, coloured by direction, with any bootstrap intervals.

    Parameters
    ----------
    method
        Whose shares to draw. The default is the method that ranks.
    segment
        One value of `by`, or a list. By default each segment has a panel, up to twelve. With
        several `by` columns, a tuple names one segment, and a value all that have it.
    """
    found = Rankings.of(stage, method, segment, top)
    rows = found.rows.with_columns(end=pl.max_horizontal("share", "share_high"))
    count = len(found.segments)
    columns = columns_for(count)
    width = 420 if count == 1 else 260 if count == 2 else 200
    furthest = float(np.nanmax(rows["end"].to_numpy(), initial=0.0)) or 1.0
    has_intervals = rows["share_low"].null_count() < rows.height
    along = {
        "title": "Share of importance",
        "scale": {"domain": [0, furthest * width / (width - 46)], "nice": False},
        "axis": {"format": "%", "tickCount": 4, "grid": False},
        "stack": None,  # Vega's stacking fails on a name like "constructor".
    }

    def draw(place: int, part: pl.DataFrame) -> Spec:
        absent = part.filter(pl.col("share").is_null())
        part = part.drop_nulls("share")
        row = {
            "y": row_axis("label", found.labels, shown=place % columns == 0),
            "tooltip": found.tooltip(*["share_low:Q", "share_high:Q"] * has_intervals),
        }
        bar = {"x": field("share:Q", **along), "color": found.by_direction()["color"]}
        text = {"x": field("end:Q", **along), "text": field("share:Q", format=".1%")}
        layers = [
            layer("bar", part, row | bar, height=_BAR_HEIGHT),
            layer("text", part, row | text, align="left", dx=5),
        ]
        if has_intervals:
            whisker = {"x": field("share_low:Q", **along), "x2": field("share_high")}
            layers.append(layer("rule", part, row | whisker, color=INK, strokeWidth=1.5))
        if absent.height:
            note = {"y": row["y"], "x": {"value": 5}, "text": {"value": "no data"}}
            layers.append(layer("text", absent, note, align="left", color=MUTED))
        return panel(layers, width, row_height(found.labels) * len(found.labels))

    title = heading(
        f"Key drivers of {found.subject}",
        found.method_note,
        "Lines are 95% bootstrap intervals." * has_intervals,
        *found.notes,
        width=width * columns + found.label_width,
    )
    return found.arranged(rows, draw, title, columns)


@chart("driver_rankings", EXAMPLE)
def driver_table(stage: Stage, *, segment: object = None, top: int = TOP) -> Figure:
    """Drivers by methods as a shaded table of percentages, one for each segment."""
    found = Rankings.of(stage, None, segment, top)
    importance = stage.table("driver_importance").select("segment", "driver", "method", "share")
    cells = found.rows.drop("share").join(
        importance,
        on=["segment", "driver"],
        nulls_equal=True,
        maintain_order="left_right",
    )
    is_lower = pl.col("direction") < 0
    cells = cells.with_columns(
        row="label",
        column=pl.col("method").replace_strict(METHOD_TITLES),
        text=pl.Series([formatted(share, ".1%") for share in cells["share"]]),
        shade=pl.col("share").fill_null(0.0),
    )
    scale = rising_scale(float(cells["shade"].to_numpy().max()) or 1.0)

    def draw(_: int, part: pl.DataFrame) -> Spec:
        return shaded_table(
            part.with_columns(row=pl.when(is_lower).then(pl.col("row") + " (−)").otherwise("row")),
            field("shade:Q", scale=scale, legend=None),
            [*fields("driver:N", "method:N"), field("share:Q", format=".2%")],
        )

    width = 80 * cells["method"].n_unique() + found.label_width
    title = heading(
        f"Key drivers of {found.subject}",
        "Each driver's share of importance, by method.",
        "(−) marks a driver that lowers it." * cells.select(is_lower.any()).item(),
        *found.notes,
        _held_out(stage, found.segments[0]) if len(found.segments) == 1 else "",
        width=width,
    )
    return found.arranged(cells, draw, title, 1 if width > 600 else 2)


def _held_out(stage: Stage, segment: str | None) -> str:
    scores = [
        f"{title} {formatted(score, '.2f')}"
        for model, title in _MODELS.items()
        if (score := stage.fitted.metric(f"holdout_r2_{model}", segment)) is not None
    ]
    return f"Held-out R²: {', '.join(scores)}." if scores else ""
