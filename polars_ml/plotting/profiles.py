"""Heat maps of groups' means beside the overall mean."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import group_headings, shaded_table, signed_shade
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.rows import TOP, labelled, largest
from polars_ml.plotting.spec import Figure, Spec, fields, finished
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import MOST_IN_LEGEND
from polars_ml.plotting.text import common_style, formatted


@chart("cluster_profiles", "pml.KMeans(3)")
def profiles(stage: Stage, *, top: int = TOP) -> Figure:
    """A heat map of each cluster's means, shaded by how far they are from the overall mean.

    A level of a categorical column shows its share of the cluster.
    """
    summary = stage.table("cluster_summary").sort("cluster")
    shown, left_out = largest(summary, "share", MOST_IN_LEGEND, "the largest {} clusters")
    legend = ClusterLegend(stage.fitted)
    headings = {
        number: (legend.labels[number], f"{share:.0%}" if share >= 0.005 else "<1%")
        for number, share in shown["cluster", "share"].rows()
    }
    originals = Chain([*stage.before, stage.fitted]).originals
    levels = [name for column in originals.levels for name in originals.names_in(column)]
    table = stage.table("cluster_profiles").with_columns(
        is_share=pl.col("feature").is_in(levels), mark=pl.lit("")
    )
    shaded, cut = profile_table(
        table, "cluster", headings, "100%", "Cluster and share of rows", top
    )
    notes = "Means, in the original units.", "A level has its share of the cluster." * bool(levels)
    return finished(shaded, "What sets each cluster apart", *notes, cut, left_out)


def profile_table(
    table: pl.DataFrame,
    group: str,
    headings: Mapping[Any, tuple[str, str]],
    total: str,
    title: str,
    top: int,
) -> tuple[Spec, str]:
    """Features by groups, and a note if it shows only the `top` features that differ most.

    The table has the column `group`, and `feature`, `mean`, `overall_mean`, `z`, `is_share`, and
    a `mark` to write after the mean. `headings` gives each group to show its name and size.
    """
    table = table.filter(pl.col(group).is_in(list(headings), nulls_equal=True))
    reach = table.group_by("feature", maintain_order=True).agg(pl.col("z").abs().max())
    shown, cut = largest(reach, "z", top, "the {} features that differ most")
    table = labelled(table, shown["feature"])
    *columns, everyone = group_headings([*headings.values(), ("All", total)])
    groups = pl.DataFrame([pl.Series(group, list(headings), table[group].dtype)])
    groups = groups.with_columns(column=pl.Series(columns))
    cells = groups.join(table, on=group, nulls_equal=True, maintain_order="left_right")
    overall = table.unique("feature", keep="first", maintain_order=True).select(
        "feature", "label", "overall_mean", "is_share", column=pl.lit(everyone), mean="overall_mean"
    )
    cells = pl.concat([cells, overall], how="diagonal")
    styles = {
        name: ".0%" if part["is_share"][0] else common_style(part["mean"])
        for (name,), part in cells.group_by("feature")
    }
    texts = [
        formatted(mean, styles[name]) + (mark or "")
        for name, mean, mark in cells["feature", "mean", "mark"].rows()
    ]
    cells = cells.with_columns(text=pl.Series(texts), shade=pl.col("z").fill_null(0.0))
    limit = float(np.clip(np.abs(cells["shade"].to_numpy()).max(), 1.0, 3.0))
    shade = signed_shade("shade", limit, ["Standard deviations", "from the overall mean"])
    figures = [f"{name}:Q" for name in ("mean", "overall_mean", "z", "p_value") if name in cells]
    return shaded_table(cells, shade, fields("feature:N", f"{group}:N", *figures), title), cut
