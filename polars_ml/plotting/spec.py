"""The parts of a chart, as Vega-Lite's own dicts with a Polars frame for `data`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from polars_ml.plotting.style import LINE_HEIGHT, MOST_IN_LEGEND, colour_of, shape_of
from polars_ml.plotting.text import folded, inert, most_lines, wrapped

if TYPE_CHECKING:
    from polars_ml.plotting.figures import Layers, Panels

Spec: TypeAlias = dict[str, Any]
Figure: TypeAlias = "Layers | Panels"

TOP = 30  # The features, drivers or components that a chart shows by default.

LABEL_LINES = "split(datum.label, '\\n')"  # An axis label's lines, as a Vega expression.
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


def grid(panels: Sequence[Spec], columns: int, spacing: int, **options: Any) -> Spec:
    """Panels in rows."""
    return {"concat": list(panels), "columns": columns, "spacing": spacing, **options}


def finished(part: Spec, title: Spec) -> Figure:
    """The Altair chart of a panel or a grid. Altair is not imported until here."""
    from polars_ml.plotting.figures import figure_of

    return figure_of({**part, "title": title})


def columns_for(panels: int) -> int:
    """How many narrow panels go in a row, so that the last row is nearly full."""
    return 3 if panels in (5, 6, 9) else min(panels, 4)


def heading(title: str, *notes: str, width: float) -> Spec:
    """A title, with the notes that are not empty as sentences below it."""
    width = max(width, 420) + 100
    text = lines_of(folded(title, width * 0.72))  # Its type is larger than the notes'.
    subtitle = wrapped(map(inert, filter(None, notes)), width)
    return {"text": text, "subtitle": subtitle} if subtitle else {"text": text}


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
    key = {"symbolOpacity": 1, "symbolSize": 90, "labelLimit": 0, "titleLimit": 0}
    return {
        channel: field(
            f"{name}:N",
            title=title,
            scale={"domain": list(values), "range": list(map(look, numbers))},
            legend=key if legend and len(values) <= MOST_IN_LEGEND else None,
        )
        for channel, look in (("color", colour_of), ("shape", shape_of))
    }


def row_axis(name: str, labels: Sequence[str], *, shown: bool = True) -> Spec:
    """A y axis of labels, in this order and at their full length. A newline breaks one."""
    axis: Spec = {"labelLimit": 0, "ticks": False, "domain": False, "labelPadding": 8}
    if most_lines(labels) > 1:
        # Vega centres a label's first line on its row.
        axis["labelOffset"] = {"expr": f"(1 - length({LABEL_LINES})) * {LINE_HEIGHT / 2}"}
        axis |= {"labelExpr": LABEL_LINES, "labelLineHeight": LINE_HEIGHT}
    scale = {"domain": list(labels)}
    return field(f"{name}:N", scale=scale, axis=axis if shown else None, title=None)


def row_height(labels: Sequence[str]) -> int:
    """The pixels that a row of a `row_axis` needs."""
    return LINE_HEIGHT * most_lines(labels) + 10
