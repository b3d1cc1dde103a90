"""Charts of a key-driver analysis: ranked bars, the table of methods and the quadrant map."""

from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_ml.plots.charts import INK, Chart, columns_for, heading, row_axis
from polars_ml.plots.heatmap import rising_scale, shaded_table
from polars_ml.plots.rankings import METHOD_TITLES, Rankings
from polars_ml.plots.stage import Stage
from polars_ml.plots.text import figure

_MODELS = {"forest": "forest", "xgboost": "XGBoost", "nn": "neural network"}
_BAR_HEIGHT = 24


def bars(stage: Stage, method: str | None, segment: object, top: int) -> Chart:
    """Drivers ranked by share, one panel for each segment."""
    found = Rankings.of(stage, method, segment, top)
    rows = found.rows.with_columns(end=pl.max_horizontal("share", "share_high"))
    count = len(found.segments)
    columns = columns_for(count)
    width = 420 if count == 1 else 260 if count == 2 else 200
    furthest = float(np.nanmax(rows["end"].to_numpy(), initial=0.0)) or 1.0
    has_intervals = rows["share_low"].null_count() < rows.height
    along: dict[str, Any] = {
        "title": "Share of importance",
        "scale": {"domain": [0, furthest * width / (width - 46)], "nice": False},
        "axis": {"format": "%", "tickCount": 4, "grid": False},
        "stack": None,  # Vega's stacking fails on a name like "constructor".
    }

    def panel(place: int, part: pl.DataFrame) -> dict[str, Any]:
        base = alt.Chart(part.drop_nulls("share")).encode(
            y=row_axis("label", found.labels, shown=place % columns == 0),
            tooltip=found.tooltip(*["share_low", "share_high"] * has_intervals),
        )
        layers = [
            base.mark_bar(height={"band": 0.78}).encode(
                x=alt.X("share:Q", **along), color=found.colour()
            ),
            base.mark_text(align="left", dx=5).encode(
                x=alt.X("end:Q", **along), text=alt.Text("share:Q", format=".1%")
            ),
        ]
        if has_intervals:
            whiskers = base.mark_rule(color=INK, strokeWidth=1.5)
            layers.append(whiskers.encode(x=alt.X("share_low:Q", **along), x2=alt.X2("share_high")))
        return {"layer": layers, "width": width, "height": _BAR_HEIGHT * len(found.labels)}

    title = heading(
        f"Key drivers of {found.target}",
        found.method_note,
        "Lines are 95% bootstrap intervals." * has_intervals,
        *found.notes,
        width=width * columns + found.label_width,
    )
    return found.arranged(rows, panel, title, columns)


def table(stage: Stage, segment: object, top: int) -> Chart:
    """Drivers by methods, as percentages, one table for each segment."""
    found = Rankings.of(stage, None, segment, top)
    importance = stage.table("driver_importance").select("segment", "driver", "method", "share")
    cells = found.rows.drop("share").join(
        found.inert(importance),
        on=["segment", "driver"],
        nulls_equal=True,
        maintain_order="left_right",
    )
    is_lower = pl.col("direction") < 0
    cells = cells.with_columns(
        row="label",
        column=pl.col("method").replace_strict(METHOD_TITLES),
        text=pl.Series([figure(share, ".1%") for share in cells["share"]]),
        shade=pl.col("share").fill_null(0.0),
    )
    scale = rising_scale(float(cells["shade"].to_numpy().max()) or 1.0)

    def panel(_: int, part: pl.DataFrame) -> dict[str, Any]:
        return shaded_table(
            part.with_columns(row=pl.when(is_lower).then(pl.col("row") + " (−)").otherwise("row")),
            alt.Color("shade:Q", scale=scale, legend=None),
            tooltip=["driver:N", "method:N", alt.Tooltip("share:Q", format=".2%")],
        )

    width = 80 * cells["method"].n_unique() + found.label_width
    title = heading(
        f"Key drivers of {found.target}",
        "Each driver's share of importance, by method.",
        "(−) marks a driver that lowers it." * cells.select(is_lower.any()).item(),
        *found.notes,
        _held_out(stage, found.segments[0]) if len(found.segments) == 1 else "",
        width=width,
    )
    return found.arranged(cells, panel, title, 1 if width > 600 else 2)


def _held_out(stage: Stage, segment: str | None) -> str:
    scores = [
        f"{title} {figure(score, '.2f')}"
        for model, title in _MODELS.items()
        if (score := stage.fitted.metric(f"holdout_r2_{model}", segment)) is not None
    ]
    return f"Held-out R²: {', '.join(scores)}." if scores else ""
