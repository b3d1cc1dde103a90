"""The parts of a chart, as Vega-Lite's own dicts with a Polars frame for `data`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from polars_ml.plotting.style import LEGEND_WIDTH, MOST_IN_LEGEND, colour_of, shape_of
from polars_ml.plotting.text import folded, inert, widest, wrapped

if TYPE_CHECKING:
    from polars_ml.plotting.figures import Layers, Panels

Spec: TypeAlias = dict[str, Any]
Figure: TypeAlias = "Layers | Panels"

LABEL_LINES = "split(datum.label, '\\n')"  # A label's lines, as a Vega expression.
WHOLE_LABELS = {"labelExpr": LABEL_LINES, "labelLimit": 0}  # For an axis or a legend.
_TYPES = {"Q": "quantitative", "N": "nominal", "O": "ordinal"}


def field(shorthand: str, **options: Any) -> Spec:
    """A channel that shows one of our own columns. As in Altair, `share:Q` also gives its type."""
    name, _, kind = shorthand.partition(":")
    return {"field": name, **({"type": _TYPES[kind]} if kind else {}), **options}


def fields(*shorthands: str, **options: Any) -> list[Spec]:
    """Several fields with the same options, for a tooltip."""
    return [field(shorthand, **options) for shorthand in shorthands]


def layer(mark: str, data: pl.DataFrame, encoding: Spec, **style: Any) -> Spec:
    """One kind of mark, drawn for each row."""
    return {"data": data, "mark": {"type": mark, **style}, "encoding": encoding}


def panel(layers: Sequence[Spec], width: int, height: int) -> Spec:
    """Layers on the same axes. Data that they all share moves up, where Altair would put it."""
    data = layers[0]["data"]
    size = {"width": width, "height": height}
    if any(part["data"] is not data for part in layers):
        return {"layer": list(layers), **size}
    bare = [{key: value for key, value in part.items() if key != "data"} for part in layers]
    return {"data": data, "layer": bare, **size}


def grid(panels: Sequence[Spec], columns: int | None = None, *, repeat: bool = False) -> Spec:
    """Panels in rows, by default so many to a row that the last is nearly full.

    Unless `repeat`, a panel goes without its rows' labels if the first beside it has the same.
    """
    columns = columns or (3 if len(panels) in (5, 6, 9) else min(len(panels), 4))
    for place, part in enumerate(panels):
        first = panels[place - place % columns]
        if not repeat and part is not first and _row_labels(part) == _row_labels(first) != []:
            for marks in part["layer"]:
                marks["encoding"]["y"]["axis"]["labels"] = False
    return {"concat": list(panels), "columns": columns, "spacing": 28, "align": "each"}


def finished(part: Spec, title: str, *notes: str) -> Figure:
    """The Altair chart of a panel or a grid, under a title and the notes that are not empty."""
    from polars_ml.plotting.figures import figure_of  # Altair is not imported until here.

    top_row = part["concat"][: part["columns"]] if "concat" in part else [part]
    width = widest(_row_labels(top_row[0])) + sum(each["width"] for each in top_row)
    width = max(width, 420) + 100
    heading = {"text": lines_of(folded(title, width * 0.72))}  # Its type is larger than the notes'.
    if subtitle := wrapped(map(inert, filter(None, notes)), width):
        heading["subtitle"] = subtitle
    return figure_of({**part, "title": heading})


def _row_labels(part: Spec) -> list[str]:
    y = part["layer"][0]["encoding"]["y"]
    return y["scale"]["domain"] if y["field"] == "label" else []


def captioned(part: Spec, title: str, note: str) -> Spec:
    """One panel among several, under its own small title."""
    look = {"anchor": "start", "frame": "group", "fontSize": 13, "offset": 6, "subtitlePadding": 3}
    text = lines_of(folded(title, 0.9 * part["width"]))
    return {**part, "title": {"text": text, "subtitle": lines_of(note), **look}}


def lines_of(text: str) -> str | list[str]:
    """A title as Vega takes it: a list, if it has several lines."""
    return text.split("\n") if "\n" in text else text


def by_group(
    name: str,
    title: str,
    values: Sequence[Any],
    numbers: Sequence[int] | None = None,
    *,
    legend: bool = True,
) -> Spec:
    """The colour and shape channels for clusters, or for other values with these numbers."""
    numbers = values if numbers is None else numbers
    key = {**WHOLE_LABELS, "symbolOpacity": 1, "symbolSize": 90, "rowPadding": 4, "titleLimit": 0}
    return {
        channel: field(
            f"{name}:N",
            title=lines_of(folded(title, LEGEND_WIDTH)),
            scale={"domain": list(values), "range": list(map(look, numbers))},
            legend=key if legend and len(values) <= MOST_IN_LEGEND else None,
        )
        for channel, look in (("color", colour_of), ("shape", shape_of))
    }


def by_phrase(name: str, colours: dict[str, str]) -> Spec:
    """A colour channel for a column of our own phrases, with their key below the chart."""
    scale = {"domain": list(colours), "range": list(colours.values())}
    return field(f"{name}:N", scale=scale, legend={"orient": "bottom"}, title=None)
