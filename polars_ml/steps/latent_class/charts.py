"""Charts of latent classes: what each values, and BIC by their number."""

import polars as pl

from polars_ml.core.step import Rewriter
from polars_ml.data.schema import unique
from polars_ml.plotting.curve import curve
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import group_headings, rising_shade, shaded_table
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.rows import TOP, interval_axis, interval_panel, labelled, largest
from polars_ml.plotting.spec import Figure, captioned, field, fields, finished, grid
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import colour_of
from polars_ml.plotting.text import common_style, formatted, listed

_Z_95 = 1.959964
_EXAMPLE = 'pml.LatentClass("chosen", 3)'


@chart("class_coefficients", _EXAMPLE)
def coefficients(stage: Stage, *, top: int = TOP) -> Figure:
    """Each latent class's coefficients, with 95% intervals.

    `top` counts attributes. A text attribute shows all its levels, with its base level at 0.
    """
    table = stage.table("class_coefficients").drop_nulls("coef")
    table = table.with_columns(attribute=pl.coalesce("attribute", "feature"))  # Null in format 1.
    evidence = (pl.col("coef") / pl.col("se")).abs().max()
    attributes = table.group_by("attribute", maintain_order=True).agg(z=evidence)
    shown, rows_cut = largest(attributes, "z", top, "the {} most certain features")
    features = table.join(shown, on="attribute", how="semi", maintain_order="left")["feature"]
    table = labelled(table, features.unique(maintain_order=True))
    styles = {name: _style_of(part["coef"]) for (name,), part in table.group_by("attribute")}
    texts = [formatted(coef, styles[name]) for name, coef in table["attribute", "coef"].rows()]
    table = table.with_columns(
        text=pl.Series(texts),
        low=pl.col("coef") - _Z_95 * pl.col("se"),
        high=pl.col("coef") + _Z_95 * pl.col("se"),
    )

    x, axis_cut = interval_axis(table, "coef", "Coefficient")
    legend = ClusterLegend(stage.fitted)
    tooltip = fields("feature:N", "coef:Q", "se:Q")
    panels = []
    for number, share in stage.table("cluster_summary").sort("cluster")["cluster", "share"].rows():
        channels = {"color": {"value": colour_of(number)}, "tooltip": tooltip}
        part = interval_panel(table.filter(cluster=number), x, table["label"], channels)
        panels.append(captioned(part, legend.caption(number, "Class"), f"Share {share:.0%}"))
    rewriters = [fitted.step for fitted in stage.chain.steps if isinstance(fitted.step, Rewriter)]
    after = unique(type(step).__name__ for step in rewriters)
    has_levels = table["level"].is_not_null().any()
    return finished(
        grid(panels),
        "What each latent class values",
        "Change in utility per unit of a feature, with 95% intervals.",
        f"Units are those after {listed(after)}." * bool(after),
        "A level is measured from its attribute's base level, at 0." * has_levels,
        axis_cut,
        rows_cut,
    )


def _style_of(values: pl.Series) -> str:
    """Two decimals, unless a feature's unit makes its coefficients too small for that."""
    return ",.2f" if (values.abs() >= 0.1).any() else common_style(values)


@chart("attribute_importance", _EXAMPLE)
def attribute_importance(stage: Stage, *, top: int = TOP) -> Figure:
    """Attributes by classes as a shaded table: each one's range of part-worths, as a share."""
    summary = stage.table("cluster_summary").sort("cluster")
    legend = ClusterLegend(stage.fitted)
    headings = group_headings(
        (legend.caption(number, "Class"), f"{share:.0%}")
        for number, share in summary["cluster", "share"].rows()
    )
    classes = summary.select("cluster", "share", column=pl.Series(headings))
    table = classes.join(
        stage.table("attribute_importance"), on="cluster", maintain_order="left_right"
    )
    overall = table.group_by("attribute", maintain_order=True).agg(
        mean=pl.col("share").dot("importance")
    )
    overall = overall.sort("mean", descending=True, maintain_order=True)
    shown, cut = largest(overall, "mean", top, "the top {} attributes")
    cells = labelled(table, shown["attribute"])
    cells = cells.with_columns(text=pl.Series([formatted(x, ".0%") for x in cells["importance"]]))
    shade = rising_shade(cells["importance"])
    tooltip = [*fields("attribute:N", "utility_range:Q"), field("importance:Q", format=".1%")]
    return finished(
        shaded_table(cells, shade, tooltip, "Class and share of people"),
        "What matters to each latent class",
        "Each attribute's range of utility, as a share of the sum of the ranges.",
        cut,
    )


@chart("class_selection", 'pml.LatentClass("chosen", [1, 2, 3])')
def class_scores(stage: Stage) -> Figure:
    """The BIC of each number of classes that a LatentClass was given."""
    table = stage.table("class_selection")
    line = curve(table, ("n_classes", "Number of classes"), ("bic", "BIC"), "is_best")
    note = f"Lower is better. The model keeps {table.filter('is_best')['n_classes'][0]}."
    return finished(line, "How many latent classes?", note)


CHARTS = (coefficients, attribute_importance, class_scores)
