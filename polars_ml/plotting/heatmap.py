"""A shaded table, with each cell's figure written in it."""

from collections.abc import Iterable

import polars as pl

from polars_ml.data.schema import unique
from polars_ml.plotting.rows import row_panel
from polars_ml.plotting.spec import LABEL_LINES, WHOLE_LABELS, Spec, field, layer
from polars_ml.plotting.style import LINE_HEIGHT
from polars_ml.plotting.text import distinct, folded, widest

# Light enough for dark text on them.
_RED = "#e8843c"
_NEUTRAL = "#f7f7f7"
_BLUE = "#4a9fd4"


def rising_shade(values: pl.Series) -> Spec:
    """The colour channel of this column: ever bluer from zero to its largest value."""
    limit = values.max() or 1.0
    scale = {"domain": [0, limit], "range": [_NEUTRAL, _BLUE], "interpolate": "rgb"}
    return field(f"{values.name}:Q", scale=scale, legend=None)


def signed_shade(column: str, limit: float, title: str | list[str]) -> Spec:
    """A colour channel, red below zero and blue above it, at full strength from the limit on."""
    colours = [_RED, _NEUTRAL, _BLUE]
    scale = {"domain": [-limit, 0, limit], "range": colours, "clamp": True, "interpolate": "rgb"}
    legend = {"gradientLength": 90, "tickCount": 4}
    return field(f"{column}:Q", scale=scale, title=title, legend=legend)


def group_headings(groups: Iterable[tuple[str, str]]) -> list[str]:
    """A column's heading for each group, from its name and its size."""
    return distinct(f"{folded(name, 130)}\n({size})" for name, size in groups)


def shaded_table(
    cells: pl.DataFrame, colour: Spec, tooltip: list[Spec], column_title: str | None = None
) -> Spec:
    """A panel of cells, each with a `label`, a `column` and a `text`.

    Rows and columns keep their order. A newline breaks a column's heading.
    """
    columns = unique(cells["column"].to_list())
    axis = {
        **WHOLE_LABELS,
        "orient": "top",
        "labelAngle": 0,
        "labelBaseline": "bottom",
        "labelLineHeight": LINE_HEIGHT,
        "labelPadding": {"expr": f"length({LABEL_LINES}) * {LINE_HEIGHT} - 8"},
        "ticks": False,
        "domain": False,
    }
    x = field("column:N", scale={"domain": columns}, axis=axis, title=column_title)
    at = {"x": x, "tooltip": tooltip}
    layers = [
        layer("rect", cells, {**at, "color": colour}, stroke="white", strokeWidth=2),
        layer("text", cells, {**at, "text": field("text:N")}),
    ]
    cell_width = max(56, round(widest([*cells["text"], *columns])) + 14)
    return row_panel(layers, cells["label"], len(columns) * cell_width)
