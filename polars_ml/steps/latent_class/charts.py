"""Charts of latent classes: their coefficients, and BIC by their number."""

import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.plotting.curve import curve
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.spec import (
    TOP,
    Figure,
    Spec,
    captioned,
    columns_for,
    field,
    fields,
    finished,
    grid,
    heading,
    layer,
    panel,
    row_axis,
)
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import MUTED, colour_of
from polars_ml.plotting.text import common_style, cut_note, figure, inert_column, labels_for, widest

_Z_95 = 1.959964
_WIDTH, _ROW_HEIGHT = 190, 26


@chart("class_coefficients", 'pml.LatentClass("chosen", 3)')
def coefficients(stage: Stage, *, top: int = TOP) -> Figure:
    """Each latent class's coefficients, with 95% intervals."""
    top = whole_number("top", top)
    table = stage.table("class_coefficients")
    evidence = (pl.col("coef") / pl.col("se")).abs().max().fill_null(0)
    features = table.group_by("feature", maintain_order=True).agg(z=evidence)
    labels = labels_for(
        features.filter(pl.col("z").rank("ordinal", descending=True) <= top)["feature"]
    )
    table = table.filter(pl.col("feature").is_in(list(labels)))
    styles = {name: _style_of(part["coef"]) for (name,), part in table.group_by("feature")}
    table = table.with_columns(
        inert_column("feature", table["feature"]),
        label=pl.col("feature").replace_strict(labels),
        text=pl.Series([figure(x, styles[name]) for name, x in table["feature", "coef"].rows()]),
        low=pl.col("coef") - _Z_95 * pl.col("se"),
        high=pl.col("coef") + _Z_95 * pl.col("se"),
    )
    low, high, is_cut = _limits(table)
    along = {
        "title": "Coefficient",
        "scale": {"domain": [low, high], "nice": False, "clamp": True},
        "axis": {"tickCount": 4, "labelFlush": False, "grid": False},
    }
    shares = stage.table("cluster_summary").select("cluster", "share").sort("cluster").rows()
    columns = columns_for(len(shares))
    panels, right = [], _WIDTH + 6 + widest(table["text"])
    for place, (number, share) in enumerate(shares):
        y = row_axis("label", list(labels.values()), shown=place % columns == 0)
        layers = _layers(table.filter(cluster=number), y, along, colour_of(number), right)
        part = panel(layers, _WIDTH, _ROW_HEIGHT * len(labels))
        panels.append(captioned(part, f"Class {number}", f"Share {share:.0%}"))
    title = heading(
        "What each latent class values",
        "Change in utility per unit of a feature, with 95% intervals.",
        "Intervals that reach an edge run past it." * is_cut,
        cut_note(len(labels), features.height, "the {} most certain features"),
        width=_WIDTH * columns + widest(labels.values()),
    )
    return finished(grid(panels, columns, 28, align="each"), title)


def _layers(rows: pl.DataFrame, y: Spec, along: Spec, colour: str, right: float) -> list[Spec]:
    """One class's guide lines, zero line, intervals, estimates and figures."""
    row = {"y": y, "tooltip": fields("feature:N", "coef:Q", "se:Q")}
    estimate = {"x": field("coef:Q", **along)}
    interval = {"x": field("low:Q", **along), "x2": field("high")}
    return [
        layer("rule", rows, {**row, "x": {"value": 0}, "x2": {"value": _WIDTH}}, color="#e6e6e6"),
        layer("rule", pl.DataFrame({"coef": [0.0]}), estimate, color=MUTED),
        layer("rule", rows, row | interval, color=colour, strokeWidth=2.5),
        layer("circle", rows, row | estimate, color=colour, size=80, opacity=1),
        layer("text", rows, {**row, "x": {"value": right}, "text": field("text:N")}, align="right"),
    ]


def _style_of(values: pl.Series) -> str:
    """Two decimals, unless a feature's unit makes its coefficients too small for that."""
    return ",.2f" if (values.abs() >= 0.1).any() else common_style(values)


def _limits(table: pl.DataFrame) -> tuple[float, float, bool]:
    """The ends of the axis, and whether they cut an interval so wide as to flatten the rest."""
    ends = table.select(
        pl.col("coef").min().clip(upper_bound=0).alias("least"),
        pl.col("coef").max().clip(0).alias("most"),
        pl.min_horizontal("coef", "low").min().clip(upper_bound=0).alias("low"),
        pl.max_horizontal("coef", "high").max().clip(0).alias("high"),
    )
    least, most, low, high = ends.row(0)
    span = (most - least) or 1.0
    is_cut = low < least - span or high > most + span
    return max(low - span / 20, least - span), min(high + span / 20, most + span), is_cut


@chart("class_selection", 'pml.LatentClass("chosen", [1, 2, 3])')
def class_scores(stage: Stage) -> Figure:
    """The BIC of each number of classes that a LatentClass was given."""
    table = stage.table("class_selection")
    line = curve(table, ("n_classes", "Number of classes"), ("bic", "BIC"), "is_best")
    note = f"Lower is better. The model keeps {table.filter('is_best')['n_classes'][0]}."
    return finished(line, heading("How many latent classes?", note, width=440))


CHARTS = (coefficients, class_scores)
