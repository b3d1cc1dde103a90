"""Charts of a clustering: where the clusters lie, and what sets each apart."""

import numpy as np
import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.numerics.arrays import Matrix
from polars_ml.plotting.canvas import MOST_NUMBERED, Canvas, xy
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.heatmap import shaded_table, signed_scale
from polars_ml.plotting.plane import places_of, plane_of
from polars_ml.plotting.sampling import MAX_POINTS, Frame, sample_clusters
from polars_ml.plotting.spec import TOP, Figure, by_group, field, fields, finished, heading
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import MOST_IN_LEGEND
from polars_ml.plotting.text import (
    common_style,
    cut_note,
    figure,
    inert_column,
    labels_for,
    shortened,
)


def centres_of(table: pl.DataFrame, column: str = "value") -> Matrix:
    """The centres (d, k), by cluster number, from a table with a row per cluster and feature."""
    values = table.sort("cluster", maintain_order=True)[column].to_numpy()
    return values.reshape(table["cluster"].n_unique(), -1).T


@chart("cluster_profiles", "pml.KMeans(3)", check=Stage.require_row_wise)
def clusters(
    stage: Stage,
    frame: Frame,
    x: str | None = None,
    y: str | None = None,
    *,
    max_points: int = MAX_POINTS,
) -> Figure:
    """The rows and centroids of a clustering, coloured by cluster.

    The axes are the two features, in their original units, or else the first two principal
    components. `x` and `y` choose two features instead.

    Examples
    --------
    >>> frame = pl.DataFrame({"spend": [1, 2, 8, 9], "visits": [1, 2, 7, 9]})
    >>> frame.ml.fit(pml.KMeans(2)).plot.clusters(frame).title.text
    'Clusters and their centroids'
    """
    sample, numbers = sample_clusters(stage, frame, max_points), stage.clusters
    if {x, y} <= {None} or {x, y} <= set(stage.features):
        plane = plane_of(stage, sample, x, y)
        rows, titles, note = plane.scatter(sample.values), plane.titles, plane.note
        centres = plane.project(centres_of(stage.table("cluster_centroids")))
    else:  # The model's inputs, which an earlier PCA has replaced.
        places = places_of(x, y, stage.inputs.names)
        rows = np.asarray(stage.inputs.read(sample.raw))[places]
        centres = centres_of(stage.table("cluster_profiles"), "mean")[places]
        titles, note = (shortened(str(x)), shortened(str(y))), ""
    canvas = Canvas.around(np.hstack([rows, centres]), titles, height=380 if titles[1] else 160)
    summary = stage.table("cluster_summary").sort("cluster")
    marks = xy(centres, cluster=numbers, n_rows=summary["n_rows"], share=summary["share"])
    looks = by_group("cluster", "Cluster", numbers)
    tooltip = [field("cluster:N"), field("n_rows:Q", format=","), field("share:Q", format=".1%")]
    layers = [canvas.dots(xy(rows, cluster=sample.groups), looks)]
    if len(numbers) <= MOST_NUMBERED:
        named = marks.hstack([pl.Series("label", list(map(str, numbers)))])
        layers += canvas.labels(canvas.place(named), fontWeight="bold")
    layers.append(canvas.centroids(marks, {**looks, "tooltip": tooltip}))
    title = heading("Clusters and their centroids", sample.note, note, width=canvas.width)
    return finished(canvas.panel(layers), title)


@chart("cluster_profiles", "pml.KMeans(3)")
def profiles(stage: Stage, *, top: int = TOP) -> Figure:
    """A heat map of each cluster's means, shaded by how far they are from the overall mean."""
    top = whole_number("top", top)
    summary, everything = stage.table("cluster_summary"), stage.table("cluster_profiles")
    largest = summary.filter(pl.col("share").rank("ordinal", descending=True) <= MOST_IN_LEGEND)
    headings = {
        number: f"{number}\n{figure(share, '.0%') if share >= 0.005 else '<1%'}"
        for number, share in largest.select("cluster", "share").sort("cluster").rows()
    }
    table = everything.filter(pl.col("cluster").is_in(list(headings)))
    reach = table.group_by("feature", maintain_order=True).agg(pl.col("z").abs().max().fill_null(0))
    names = reach.filter(pl.col("z").rank("ordinal", descending=True) <= top)["feature"]
    labels = labels_for(names)
    table = names.to_frame().join(table, on="feature", maintain_order="left_right")
    overall = table.unique("feature", keep="first", maintain_order=True).with_columns(
        cluster=None, mean="overall_mean", z=0.0
    )
    cells = pl.concat([table.sort("cluster", maintain_order=True), overall], how="vertical_relaxed")
    styles = {name: common_style(part["mean"]) for (name,), part in cells.group_by("feature")}
    cells = cells.with_columns(
        inert_column("feature", cells["feature"]),
        row=pl.col("feature").replace_strict(labels),
        column=pl.col("cluster").replace_strict(headings, default="All\n100%"),
        text=pl.Series([figure(x, styles[name]) for name, x in cells["feature", "mean"].rows()]),
        shade=pl.col("z").fill_null(0.0),
    )
    limit = float(np.clip(np.abs(cells["shade"].to_numpy()).max(), 1.0, 3.0))
    legend = {"title": ["Standard deviations", "from the overall mean"], "gradientLength": 90}
    shaded = shaded_table(
        cells,
        field("shade:Q", scale=signed_scale(limit), legend=legend),
        fields("feature:N", "cluster:N", "mean:Q", "overall_mean:Q", "z:Q"),
        "Cluster and share of rows",
    )
    title = heading(
        "What sets each cluster apart",
        "Means, in the original units.",
        cut_note(len(names), reach.height, "the {} features that differ most"),
        cut_note(len(headings), summary.height, "the largest {} clusters"),
        width=shaded["width"],
    )
    return finished(shaded, title)
