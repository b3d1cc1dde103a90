"""The shares of a key-driver analysis, as ranked bars and as a table of methods."""

import numpy as np
import polars as pl

from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import rising_shade, shaded_table
from polars_ml.plotting.rows import TOP, row_panel
from polars_ml.plotting.spec import Figure, Spec, field, fields, finished, layer
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import INK, MUTED
from polars_ml.plotting.text import formatted, widest
from polars_ml.steps.drivers.charts.rankings import EXAMPLE, METHOD_TITLES, Rankings

_MODELS = {"forest": "forest", "xgboost": "XGBoost", "nn": "neural network"}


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
    found = Rankings(stage, method, segment, top)
    rows = found.rows.with_columns(end=pl.max_horizontal("share", "share_high"))
    width = {1: 420, 2: 260}.get(len(found.segments), 200)
    furthest = float(np.nanmax(rows["end"].to_numpy(), initial=0.0)) or 1.0
    has_intervals = rows["share_low"].null_count() < rows.height
    along = {
        "title": "Share of importance",
        "scale": {"domain": [0, furthest * width / (width - 46)], "nice": False},
        "axis": {"format": "%", "tickCount": 4, "grid": False},
        "stack": None,  # Vega's stacking fails on a name like "constructor".
    }
    tooltip = {"tooltip": found.tooltip(*["share_low:Q", "share_high:Q"] * has_intervals)}
    bar = {"x": field("share:Q", **along), "color": found.by_direction(rows)["color"], **tooltip}
    text = {"x": field("end:Q", **along), "text": field("share:Q", format=".1%"), **tooltip}
    whisker = {"x": field("share_low:Q", **along), "x2": field("share_high"), **tooltip}

    def draw(part: pl.DataFrame) -> Spec:
        absent = part.filter(pl.col("share").is_null())
        part = part.drop_nulls("share")
        layers = [layer("bar", part, bar, height=19), layer("text", part, text, align="left", dx=5)]
        if has_intervals:
            layers.append(layer("rule", part, whisker, color=INK, strokeWidth=1.5))
        if absent.height:
            note = {"x": {"value": 5}, "text": {"value": "no data"}}
            layers.append(layer("text", absent, note, align="left", color=MUTED))
        return row_panel(layers, rows["label"], width)

    return finished(
        found.arranged(rows, draw),
        f"Key drivers of {found.subject}",
        found.method_note,
        "Lines are 95% bootstrap intervals." * has_intervals,
        *found.notes,
    )


@chart("driver_rankings", EXAMPLE)
def driver_table(stage: Stage, *, segment: object = None, top: int = TOP) -> Figure:
    """Drivers by methods as a shaded table of percentages, one for each segment."""
    found = Rankings(stage, None, segment, top)
    cells = found.rows["segment", "driver", "label", "direction"].join(
        stage.table("driver_importance")["segment", "driver", "method", "share"],
        on=["segment", "driver"],
        nulls_equal=True,
        maintain_order="left_right",
    )
    is_lower = pl.col("direction") < 0
    cells = cells.with_columns(
        label=pl.when(is_lower).then(pl.col("label") + " (−)").otherwise("label"),
        column=pl.col("method").replace_strict(METHOD_TITLES),
        text=pl.Series([formatted(share, ".1%") for share in cells["share"]]),
    )
    shade = rising_shade(cells["share"])
    tooltip = [*fields("driver:N", "method:N"), field("share:Q", format=".2%")]
    columns = 1 if 80 * cells["method"].n_unique() + widest(cells["label"]) > 600 else 2
    return finished(
        found.arranged(cells, lambda part: shaded_table(part, shade, tooltip), columns),
        f"Key drivers of {found.subject}",
        "Each driver's share of importance, by method.",
        "(−) marks a driver that lowers it." * cells.select(is_lower.any()).item(),
        *found.notes,
        _held_out(stage, found.segments[0]) if len(found.segments) == 1 else "",
    )


def _held_out(stage: Stage, segment: str | None) -> str:
    scores = [
        f"{title} {formatted(score, '.2f')}"
        for model, title in _MODELS.items()
        if (score := stage.fitted.metric(f"holdout_r2_{model}", segment)) is not None
    ]
    return f"Held-out R²: {', '.join(scores)}." if scores else ""
