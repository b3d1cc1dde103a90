"""Panels with a labelled row for each feature, driver or level."""

from collections.abc import Mapping, Sequence

import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.plotting.spec import LABEL_LINES, WHOLE_LABELS, Spec, field, layer, panel
from polars_ml.plotting.style import LINE_HEIGHT, MUTED
from polars_ml.plotting.text import cut_note, distinct, folded, widest

TOP = 30  # The features, drivers or components that a chart shows by default.


def largest(table: pl.DataFrame, by: str, top: int, which: str) -> tuple[pl.DataFrame, str]:
    """The `top` rows by a column, in the table's order, and their `cut_note`. Gaps rank last."""
    value = pl.col(by).cast(pl.Float64).fill_nan(None).fill_null(float("-inf"))
    shown = table.filter(value.rank("ordinal", descending=True) <= whole_number("top", top))
    return shown, cut_note(shown.height, table.height, which)


def labelled(
    table: pl.DataFrame, names: pl.Series, wording: Mapping[str, str] | None = None
) -> pl.DataFrame:
    """The table's rows with these names, in their order, and a `label`: the wording or the name."""
    labels = distinct(folded((wording or {}).get(name) or name) for name in names)
    order = names.to_frame().with_columns(label=pl.Series(labels))
    return order.join(table, on=names.name, maintain_order="left_right")


def row_panel(
    layers: Sequence[Spec], labels: pl.Series, width: int, *, guides: bool = False
) -> Spec:
    """Layers whose data has a `label`, on a row for each of these. A newline breaks a label."""
    rows = labels.unique(maintain_order=True).to_list()
    axis = {
        **WHOLE_LABELS,
        "labelLineHeight": LINE_HEIGHT,
        # Vega centres a label's first line on its row.
        "labelOffset": {"expr": f"(1 - length({LABEL_LINES})) * {LINE_HEIGHT / 2}"},
        "labelPadding": 8,
        "ticks": False,
        "domain": False,
        "grid": guides,
    }
    y = field("label:N", scale={"domain": rows}, axis=axis, title=None)
    placed = [{**part, "encoding": {**part["encoding"], "y": y}} for part in layers]
    lines = 1 + max(label.count("\n") for label in rows)
    return panel(placed, width, len(rows) * (LINE_HEIGHT * lines + 10))


def text_column(rows: pl.DataFrame, **style: object) -> Spec:
    """The layer that writes each row's `text` to the right of its panel."""
    at = {"x": {"value": "width"}, "text": field("text:N")}
    return layer("text", rows, at, align="right", dx=6 + widest(rows["text"]), **style)


def signed_axis(column: str, title: str, limits: list[float], **axis: object) -> Spec:
    """An x axis with a line at zero. Values past its limits are drawn at them."""
    zero = {"expr": f"datum.value ? null : '{MUTED}'"}
    return field(
        f"{column}:Q",
        title=title,
        scale={"domain": limits, "nice": False, "clamp": True},
        axis={"tickCount": 4, "labelFlush": False, "gridColor": zero, **axis},
        stack=None,
    )


def interval_axis(table: pl.DataFrame, estimate: str, title: str, **axis: str) -> tuple[Spec, str]:
    """An x axis for all panels, and a note if it cuts an interval that would flatten the rest."""
    least, most, low, high = table.select(
        least=pl.col(estimate).min().clip(upper_bound=0),
        most=pl.col(estimate).max().clip(0),
        low=pl.min_horizontal(estimate, "low").min().clip(upper_bound=0),
        high=pl.max_horizontal(estimate, "high").max().clip(0),
    ).row(0)
    span = (most - least) or (high - low) or 1.0
    is_cut = low < least - span or high > most + span
    limits = [max(low - span / 20, least - span), min(high + span / 20, most + span)]
    note = "Intervals that reach an edge run past it." * is_cut
    return signed_axis(estimate, title, limits, **axis), note


def interval_panel(rows: pl.DataFrame, x: Spec, labels: pl.Series, channels: Spec) -> Spec:
    """A forest plot of rows with `low`, `high` and `text`. `channels` has colour and tooltip."""
    interval = {"x": {**x, "field": "low"}, "x2": field("high")}
    layers = [
        layer("rule", rows, channels | interval, strokeWidth=2.5),
        layer("circle", rows, channels | {"x": x}, size=80, opacity=1),
        text_column(rows),
    ]
    return row_panel(layers, labels, 190, guides=True)
