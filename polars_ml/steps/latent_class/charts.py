"""Charts of latent classes: what each values, and BIC by their number."""

import polars as pl

from polars_ml.core.step import Rewriter
from polars_ml.data.arguments import whole_number
from polars_ml.data.schema import unique
from polars_ml.plotting.curve import curve
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import rising_scale, shaded_table
from polars_ml.plotting.intervals import WIDTH, interval_axis, interval_panel
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.profiles import group_headings
from polars_ml.plotting.spec import (
    TOP,
    Figure,
    captioned,
    columns_for,
    field,
    fields,
    finished,
    grid,
    heading,
)
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import colour_of
from polars_ml.plotting.text import (
    common_style,
    cut_note,
    folded_labels,
    formatted,
    inert_column,
    listed,
    widest,
)

_Z_95 = 1.959964
_EXAMPLE = 'pml.LatentClass("chosen", 3)'


@chart("class_coefficients", _EXAMPLE)
def coefficients(stage: Stage, *, top: int = TOP) -> Figure:
    """Each latent class's coefficients, with 95% intervals.

    `top` counts attributes. A text attribute shows all its levels, with its base level at 0.
    """
    table = stage.table("class_coefficients").drop_nulls("coef")
    table = table.with_columns(attribute=pl.coalesce("attribute", "feature"))  # Null in format 1.
    evidence = (pl.col("coef") / pl.col("se")).abs().max().fill_null(0)
    attributes = table.group_by("attribute", maintain_order=True).agg(z=evidence)
    shown = attributes.filter(
        pl.col("z").rank("ordinal", descending=True) <= whole_number("top", top)
    )
    table = table.join(shown, on="attribute", how="semi", maintain_order="left")
    labels = folded_labels(table["feature"])
    styles = {name: _style_of(part["coef"]) for (name,), part in table.group_by("attribute")}
    texts = [formatted(coef, styles[name]) for name, coef in table["attribute", "coef"].rows()]
    has_levels = table["level"].is_not_null().any()
    table = table.drop("attribute", "level").with_columns(
        inert_column("feature", table["feature"]),
        label=pl.col("feature").replace_strict(labels),
        text=pl.Series(texts),
        low=pl.col("coef") - _Z_95 * pl.col("se"),
        high=pl.col("coef") + _Z_95 * pl.col("se"),
    )

    x, cut = interval_axis(table, "coef", "Coefficient")
    legend = ClusterLegend.of(stage.fitted)
    shares = stage.table("cluster_summary").select("cluster", "share").sort("cluster").rows()
    columns = columns_for(len(shares))
    panels = []
    for place, (number, share) in enumerate(shares):
        channels = {
            "color": {"value": colour_of(number)},
            "tooltip": fields("feature:N", "coef:Q", "se:Q"),
        }
        rows = table.filter(cluster=number)
        part = interval_panel(
            rows, x, list(labels.values()), channels, has_labels=place % columns == 0
        )
        panels.append(captioned(part, legend.caption(number, "Class"), f"Share {share:.0%}"))
    rewriters = [fitted.step for fitted in stage.chain.steps if isinstance(fitted.step, Rewriter)]
    after = unique(type(step).__name__ for step in rewriters)
    title = heading(
        "What each latent class values",
        "Change in utility per unit of a feature, with 95% intervals.",
        f"Units are those after {listed(after)}." * bool(after),
        "A level is measured from its attribute's base level, at 0." * has_levels,
        cut,
        cut_note(shown.height, attributes.height, "the {} most certain features"),
        width=WIDTH * columns + widest(labels.values()),
    )
    return finished(grid(panels, columns, 28, align="each"), title)


def _style_of(values: pl.Series) -> str:
    """Two decimals, unless a feature's unit makes its coefficients too small for that."""
    return ",.2f" if (values.abs() >= 0.1).any() else common_style(values)


@chart("attribute_importance", _EXAMPLE)
def attribute_importance(stage: Stage, *, top: int = TOP) -> Figure:
    """Attributes by classes as a shaded table: each one's range of part-worths, as a share."""
    summary = stage.table("cluster_summary").sort("cluster")
    legend = ClusterLegend.of(stage.fitted)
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
    order = overall.sort("mean", descending=True, maintain_order=True).head(
        whole_number("top", top)
    )
    cells = order.select("attribute").join(table, on="attribute", maintain_order="left_right")
    cells = cells.with_columns(
        inert_column("attribute", cells["attribute"]),
        row=pl.col("attribute").replace_strict(folded_labels(order["attribute"])),
        text=pl.Series([formatted(share, ".0%") for share in cells["importance"]]),
        shade=pl.col("importance").fill_null(0.0),
    )
    scale = rising_scale(float(cells["shade"].to_numpy().max()) or 1.0)
    shaded = shaded_table(
        cells,
        field("shade:Q", scale=scale, legend=None),
        [*fields("attribute:N", "utility_range:Q"), field("importance:Q", format=".1%")],
        "Class and share of people",
    )
    title = heading(
        "What matters to each latent class",
        "Each attribute's range of utility, as a share of the sum of the ranges.",
        cut_note(order.height, overall.height, "the top {} attributes"),
        width=shaded["width"],
    )
    return finished(shaded, title)


@chart("class_selection", 'pml.LatentClass("chosen", [1, 2, 3])')
def class_scores(stage: Stage) -> Figure:
    """The BIC of each number of classes that a LatentClass was given."""
    table = stage.table("class_selection")
    line = curve(table, ("n_classes", "Number of classes"), ("bic", "BIC"), "is_best")
    note = f"Lower is better. The model keeps {table.filter('is_best')['n_classes'][0]}."
    return finished(line, heading("How many latent classes?", note, width=440))


CHARTS = (coefficients, attribute_importance, class_scores)
