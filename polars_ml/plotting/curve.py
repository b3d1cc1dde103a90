"""A score against a count, for choosing a number of clusters, neighbours or classes."""

import numpy as np
import polars as pl

from polars_ml.plotting.canvas import limits_of, number_format
from polars_ml.plotting.spec import Spec, field, fields, layer, panel
from polars_ml.plotting.style import BLUE, MUTED, RED

_MOST_TICKS = 14


def curve(
    table: pl.DataFrame,
    x: tuple[str, str],
    y: tuple[str, str],
    flag: str,
    *,
    width: int = 440,
    series: Spec | None = None,
    baseline: float | None = None,
    reference: str | None = None,
) -> Spec:
    """A line chart with a ring on the flagged rows. Each axis is a column and its title.

    `series` is a colour channel that parts the rows into several lines. A `baseline` is drawn
    as a dashed rule, unless it is so far off that it would flatten the line. `reference`
    is a column to draw as a dashed line.
    """
    counts = table[x[0]].unique().sort()
    known = table.drop_nulls(y[0])
    ticks = {"values": counts.to_list()} if len(counts) <= _MOST_TICKS else {"tickMinStep": 1}
    across = {"format": "d", "grid": False, "labelOverlap": "greedy", "labelFlush": False, **ticks}
    size = known[y[0]].to_numpy() if known.height else counts.to_numpy()
    up = {"tickCount": 5, "labelFlush": True, **number_format(*limits_of(size))}
    scale = {"domain": list(limits_of(counts.to_numpy())), "nice": False}
    at = {
        "x": field(f"{x[0]}:Q", title=x[1], scale=scale, axis=across),
        "y": field(f"{y[0]}:Q", title=y[1], scale={"zero": False, "padding": 14}, axis=up),
        "tooltip": fields(f"{x[0]}:Q", f"{y[0]}:Q"),
    }
    coloured = {**at, "color": series or {"value": BLUE}}
    ring = layer("point", known, at, size=240, color=RED, strokeWidth=2, opacity=1)
    layers = [
        layer("line", known, coloured),
        layer("circle", known, coloured, size=46, opacity=1),
        {**ring, "transform": [{"filter": f"datum.{flag}"}]},
    ]
    if baseline is not None and abs(baseline - size.mean()) < 4 * np.ptp(size):
        level = pl.DataFrame({y[0]: [baseline]})
        layers.append(layer("rule", level, {"y": at["y"]}, color=MUTED, strokeDash=[5, 4]))
    if reference is not None:
        other = table.select(x[0], pl.col(reference).alias(y[0])).drop_nulls()
        layers.append(layer("line", other, at, color=MUTED, strokeDash=[5, 4]))
    return panel(layers, width, 250)
