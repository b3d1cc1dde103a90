"""A shaded table, with each cell's figure written in it."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from polars_ml.plots.charts import row_axis, tooltips
from polars_ml.plots.text import widest

_ROW_HEIGHT = 24
_RED, _NEUTRAL, _BLUE = "#e8843c", "#f7f7f7", "#4a9fd4"  # Light enough for dark text on them.


def rising_scale(limit: float) -> alt.Scale:
    """Ever bluer from zero to the limit."""
    return alt.Scale(domain=[0, limit], range=[_NEUTRAL, _BLUE], interpolate="rgb")


def signed_scale(limit: float) -> alt.Scale:
    """Red below zero and blue above it, at full strength from the limit on."""
    colours = [_RED, _NEUTRAL, _BLUE]
    return alt.Scale(domain=[-limit, 0, limit], range=colours, clamp=True, interpolate="rgb")


def shaded_table(
    cells: pl.DataFrame,
    colour: alt.Color,
    *,
    tooltip: Sequence[Any],
    column_title: str | None = None,
) -> dict[str, Any]:
    """The properties of a chart of cells, each with a `row`, a `column` and a `text`.

    Rows and columns keep their order. A newline breaks a column's heading.
    """
    rows, columns = (
        cells[name].unique(maintain_order=True).to_list() for name in ("row", "column")
    )
    headings = [column.split("\n") for column in columns]
    texts = [*cells["text"].unique(), *(line for lines in headings for line in lines)]
    axis = alt.Axis(
        orient="top",
        labelAngle=0,
        labelBaseline="bottom",
        labelExpr="split(datum.label, '\\n')",
        labelLimit=0,
        labelLineHeight=14,
        labelPadding=14 * max(map(len, headings)) - 8,
        ticks=False,
        domain=False,
    )
    base = alt.Chart(cells).encode(
        x=alt.X("column:N", scale=alt.Scale(domain=columns), axis=axis, title=column_title),
        y=row_axis("row", rows),
        tooltip=tooltips(*tooltip),
    )
    return {
        "layer": [
            base.mark_rect(stroke="white", strokeWidth=2).encode(color=colour),
            base.mark_text().encode(text=alt.Text("text:N")),
        ],
        "width": len(columns) * max(56, round(widest(texts, 12)) + 14),
        "height": len(rows) * _ROW_HEIGHT,
    }
