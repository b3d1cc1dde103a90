"""Estimates with their intervals, a row each, around a line at zero: a forest plot."""

import polars as pl

from polars_ml.plotting.spec import Spec, field, layer, panel, row_axis, row_height
from polars_ml.plotting.style import MUTED
from polars_ml.plotting.text import widest

WIDTH = 190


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
    options = {
        "title": title,
        "scale": {"domain": limits, "nice": False, "clamp": True},
        "axis": {"tickCount": 4, "labelFlush": False, "grid": False, **axis},
    }
    return field(f"{estimate}:Q", **options), "Intervals that reach an edge run past it." * is_cut


def interval_panel(
    rows: pl.DataFrame, x: Spec, labels: list[str], channels: Spec, *, has_labels: bool
) -> Spec:
    """Rows with a `label`, `low`, `high` and `text`. `channels` has their colour and tooltip."""
    row = {"y": row_axis("label", labels, shown=has_labels)}
    guide = {"x": {"value": 0}, "x2": {"value": WIDTH}}
    interval = {"x": {**x, "field": "low"}, "x2": field("high")}
    text = {"x": {"value": WIDTH + 6 + widest(rows["text"])}, "text": field("text:N")}
    layers = [
        layer("rule", rows, row | guide, color="#e6e6e6"),
        layer("rule", pl.DataFrame({x["field"]: [0.0]}), {"x": x}, color=MUTED),
        layer("rule", rows, row | channels | interval, strokeWidth=2.5),
        layer("circle", rows, row | channels | {"x": x}, size=80, opacity=1),
        layer("text", rows, row | text, align="right"),
    ]
    return panel(layers, WIDTH, row_height(labels) * len(labels))
