"""Heat maps of groups' means beside the overall mean."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.data.arguments import whole_number
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import shaded_table, signed_scale
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.spec import TOP, Figure, Spec, field, fields, finished, heading
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import MOST_IN_LEGEND
from polars_ml.plotting.text import (
    common_style,
    cut_note,
    distinct,
    folded,
    folded_labels,
    formatted,
    inert_column,
)

_HEADING_WIDTH = 96


@chart("cluster_profiles", "pml.KMeans(3)")
def profiles(stage: Stage, *, top: int = TOP) -> Figure:
    """A heat map of each cluster's means, shaded by how far they are from the overall mean.

    A level of a categorical column shows its share of the cluster.
    """
    summary = stage.table("cluster_summary")
    largest = summary.filter(pl.col("share").rank("ordinal", descending=True) <= MOST_IN_LEGEND)
    legend = ClusterLegend.of(stage.fitted)
    headings = {
        number: (legend.labels[number], f"{share:.0%}" if share >= 0.005 else "<1%")
        for number, share in largest.select("cluster", "share").sort("cluster").rows()
    }
    originals = Chain([*stage.before, stage.fitted]).originals
    levels = [name for column in originals.levels for name in originals.names_in(column)]
    table = stage.table("cluster_profiles").with_columns(
        is_share=pl.col("feature").is_in(levels), mark=pl.lit("")
    )
    shaded, cut = profile_table(
        table, "cluster", headings, "100%", "Cluster and share of rows", top
    )
    title = heading(
        "What sets each cluster apart",
        "Means, in the original units.",
        "A level shows its share of the cluster." * bool(levels),
        cut,
        cut_note(len(headings), summary.height, "the largest {} clusters"),
        width=shaded["width"],
    )
    return finished(shaded, title)


def group_headings(groups: Iterable[tuple[str, str]]) -> list[str]:
    """A heat map's column heading for each group, from its name and its size."""
    return distinct(f"{folded(name, _HEADING_WIDTH)}\n{size}" for name, size in groups)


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
    reach = table.group_by("feature", maintain_order=True).agg(pl.col("z").abs().max().fill_null(0))
    is_shown = pl.col("z").rank("ordinal", descending=True) <= whole_number("top", top)
    labels = folded_labels(reach.filter(is_shown)["feature"])
    *columns, everyone = group_headings([*headings.values(), ("All", total)])
    groups = pl.DataFrame(
        {group: pl.Series(list(headings), dtype=table[group].dtype), "column": columns}
    )
    table = pl.DataFrame({"feature": list(labels)}).join(table, on="feature", maintain_order="left")
    cells = groups.join(table, on=group, nulls_equal=True, maintain_order="left_right")
    overall = table.unique("feature", keep="first", maintain_order=True).select(
        "feature", "overall_mean", "is_share", column=pl.lit(everyone), mean="overall_mean", z=0.0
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
    cells = cells.drop("is_share", "mark").with_columns(
        *(
            inert_column(name, cells[name])
            for name in ("feature", group)
            if cells[name].dtype == pl.String
        ),
        row=pl.col("feature").replace_strict(labels),
        text=pl.Series(texts),
        shade=pl.col("z").fill_null(0.0),
    )
    limit = float(np.clip(np.abs(cells["shade"].to_numpy()).max(), 1.0, 3.0))
    legend = {"title": ["Standard deviations", "from the overall mean"], "gradientLength": 90}
    figures = [f"{name}:Q" for name in ("mean", "overall_mean", "z", "p_value") if name in cells]
    shaded = shaded_table(
        cells,
        field("shade:Q", scale=signed_scale(limit), legend=legend),
        fields("feature:N", f"{group}:N", *figures),
        title,
    )
    return shaded, cut_note(len(labels), reach.height, "the {} features that differ most")
