"""A shaded table, with each cell's figure written in it."""

import polars as pl

from polars_ml.data.schema import unique
from polars_ml.plotting.spec import LABEL_LINES, Spec, field, layer, panel, row_axis, row_height
from polars_ml.plotting.style import LINE_HEIGHT
from polars_ml.plotting.text import widest

# Light enough for dark text on them.
_RED = "#e8843c"
_NEUTRAL = "#f7f7f7"
_BLUE = "#4a9fd4"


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
    rows = unique(cells["row"].to_list())
    columns = unique(cells["column"].to_list())
    axis = {
        "orient": "top",
        "labelAngle": 0,
        "labelBaseline": "bottom",
        "labelExpr": LABEL_LINES,
        "labelLimit": 0,
        "labelLineHeight": LINE_HEIGHT,
        "labelPadding": {"expr": f"length({LABEL_LINES}) * {LINE_HEIGHT} - 8"},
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
    cell_width = max(56, round(widest([*cells["text"], *columns])) + 14)
    return panel(layers, len(columns) * cell_width, len(rows) * row_height(rows))
