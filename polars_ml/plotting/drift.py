"""How a frame differs from the rows that a model was fitted on."""

from typing import Any

import polars as pl

from polars_ml.core.clusters import Clusterer
from polars_ml.data.arguments import whole_number
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.rows import row_panel, signed_axis, text_column
from polars_ml.plotting.sampling import Frame
from polars_ml.plotting.spec import (
    Figure,
    Spec,
    by_phrase,
    captioned,
    fields,
    finished,
    grid,
    layer,
)
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import FAINT, RED
from polars_ml.plotting.text import common_style, cut_note, distinct, folded, formatted

# Each metric's caption, the title and format of its shift, and the least reach of that axis,
# which keeps the noise in an unchanged batch looking small.
_METRICS = {
    "share": ("Clusters' shares", "Change in share", "%", 0.1),
    "mean_distance": ("Distance to the nearest centroid", "Relative change", "%", 0.5),
    "distribution": ("Distributions", "Largest gap in cumulative share", "%", 0.1),
    "level_share": ("Levels' shares", "Change in share", "%", 0.1),
    "mean": ("Means", "Change, in training standard deviations", "~g", 0.5),
    "std": ("Standard deviations", "Relative change", "%", 0.5),
    "missing_share": ("Missing values", "Change in share", "%", 0.1),
}
_VERDICTS = {True: "Drifted", False: "Small, or could be chance"}
_WIDTH = 220  # Of a panel, and of its labels.


@chart()
def drift(stage: Stage, frame: Frame, *, top: int = 8) -> Figure:
    """What `model.drift` finds, as bars with a panel for each metric. Drifted figures are red.

    Each panel shows its `top` figures: the drifted ones first, then the largest shifts.
    """
    top = whole_number("top", top)
    table = stage.model.drift(frame).with_columns(pl.col("drifted").fill_null(False))
    clusterers = [fitted for fitted in stage.model.steps if isinstance(fitted.step, Clusterer)]
    legend = ClusterLegend(clusterers[-1]) if clusterers else None
    ranked = table.sort(
        "drifted", pl.col("shift").abs(), descending=True, nulls_last=True, maintain_order=True
    )
    is_absent = (pl.col("training") == 0) & (pl.col("current") == 0)
    is_share = pl.col("metric").is_in(["missing_share", "level_share"])
    ranked = ranked.remove(is_share & is_absent)
    panels = [
        _panel(rows, metric, top, legend)
        for metric in _METRICS
        if (rows := ranked.filter(metric=metric)).height
    ]
    count = int(table["drifted"].sum())
    return finished(
        grid(panels, 2, repeat=True),
        "Drift from the training rows",
        f"{count:,} of {table.height:,} figures drifted." if count else "Nothing has drifted.",
        "Beside each bar is the figure in training → in this frame.",
    )


def _panel(rows: pl.DataFrame, metric: str, top: int, legend: ClusterLegend | None) -> Spec:
    caption, x_title, style, least = _METRICS[metric]
    note = cut_note(min(top, rows.height), rows.height, "{}")
    shown = rows.head(top).to_dicts()
    labels = distinct(folded(_label(row, legend), _WIDTH) for row in shown)
    rows = rows.head(top).with_columns(
        label=pl.Series(labels),
        text=pl.Series([_change(row) for row in shown]),
        verdict=pl.col("drifted").replace_strict(_VERDICTS),
    )
    reach = 1.05 * max([least, *rows["shift"].filter(rows["shift"].is_finite()).abs()])
    bar = {
        "x": signed_axis("shift", x_title, [-reach, reach], format=style, tickCount=3),
        "color": by_phrase("verdict", {_VERDICTS[True]: RED, _VERDICTS[False]: FAINT}),
        "tooltip": fields("training:Q", "current:Q", "shift:Q", "p_value:Q", format=".4~g"),
    }
    layers = [layer("bar", rows, bar, height=16), text_column(rows)]
    return captioned(row_panel(layers, rows["label"], _WIDTH), caption, note)


def _label(row: dict[str, Any], legend: ClusterLegend | None) -> str:
    if row["cluster"] is not None and legend is not None:
        return legend.caption(row["cluster"])
    if row["feature"] is None:
        return "Mean"
    if (limit := row["quantile"]) is not None:
        return f"{row['feature']} ≤ {formatted(limit, common_style(pl.Series([limit])))}"
    return str(row["feature"]) if row["level"] is None else f"{row['feature']}={row['level']}"


def _change(row: dict[str, Any]) -> str:
    pair = pl.Series([row["training"], row["current"]], dtype=pl.Float64).fill_nan(None)
    style = common_style(pair) if row["metric"] in ("mean", "std", "mean_distance") else ".1%"
    return " → ".join(formatted(value, style) for value in pair)
