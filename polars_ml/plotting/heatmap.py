"""A shaded table, with each cell's figure written in it."""

from itertools import chain

import polars as pl

from polars_ml.data.features import unique
from polars_ml.plotting.spec import Spec, field, layer, panel, row_axis
from polars_ml.plotting.text import widest

_ROW_HEIGHT = 24
_RED, _NEUTRAL, _BLUE = "#e8843c", "#f7f7f7", "#4a9fd4"  # Light enough for dark text on them.


def rising_scale(limit: float) -> Spec:
    """Ever bluer from zero to the limit."""
    return {"domain": [0, limit], "range": [_NEUTRAL, _BLUE], "interpolate": "rgb"}


def signed_scale(limit: float) -> Spec:
    """Red below zero and blue above it, at full strength from the limit on."""
    colours = [_RED, _NEUTRAL, _BLUE]
    return {"domain": [-limit, 0, limit], "range": colours, "clamp": True, "interpolate": "rgb"}


def shaded_table(
    cells: pl.DataFrame, colour: Spec, tooltip: list[Spec], column_title: str | None = None
) -> Spec:
    """A panel of cells, each with a `row`, a `column` and a `text`.

    Rows and columns keep their order. A newline breaks a column's heading.
    """
    rows, columns, texts = (unique(cells[name].to_list()) for name in ("row", "column", "text"))
    headings = [column.split("\n") for column in columns]
    axis = {
        "orient": "top",
        "labelAngle": 0,
        "labelBaseline": "bottom",
        "labelExpr": "split(datum.label, '\\n')",
        "labelLimit": 0,
        "labelLineHeight": 14,
        "labelPadding": 14 * max(map(len, headings)) - 8,
        "ticks": False,
        "domain": False,
    }
    at = {
        "x": field("column:N", scale={"domain": columns}, axis=axis, title=column_title),
        "y": row_axis("row", rows),
        "tooltip": tooltip,
    }
    layers = [
        layer("rect", cells, {**at, "color": colour}, stroke="white", strokeWidth=2),
        layer("text", cells, {**at, "text": field("text:N")}),
    ]
    cell_width = max(56, round(widest(chain(texts, *headings))) + 14)
    return panel(layers, len(columns) * cell_width, len(rows) * _ROW_HEIGHT)
