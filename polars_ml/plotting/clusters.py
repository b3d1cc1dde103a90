"""Where the clusters of any clustering lie."""

import re

import numpy as np
import polars as pl

from polars_ml.numerics.arrays import Matrix
from polars_ml.numerics.grouped import grouped_spread
from polars_ml.plotting.canvas import MOST_NUMBERED, Canvas, xy
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.plane import places_of, plane_of
from polars_ml.plotting.sampling import MAX_POINTS, ChartSample, Frame, sample_clusters
from polars_ml.plotting.spec import Figure, Spec, field, finished
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.text import folded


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
    components. Behind preparation that is not just rescaling, an axis' title names it.
    `x` and `y` choose two features instead.

    Examples
    --------
    >>> frame = pl.DataFrame({"spend": [1, 2, 8, 9], "visits": [1, 2, 7, 9]})
    >>> frame.ml.fit(pml.KMeans(2)).plot.clusters(frame).title.text
    'Clusters and their centroids'
    """
    sample = sample_clusters(stage, frame, max_points)
    if {x, y} <= {None} or {x, y} <= set(stage.features):
        plane = plane_of(stage, sample, x, y)
        rows = plane.scatter(sample.values)
        centres = plane.project(_centroids(stage, sample))
        titles = plane.titles
        note = plane.note
    else:  # The model's inputs, which an earlier step has replaced.
        originals = stage.chain.originals
        places = places_of(x, y, originals.names)
        rows = np.asarray(originals.read(stage.chain.clean(sample.raw)))[places]
        means = stage.table("cluster_profiles")
        centres = np.vstack([centres_of(means.filter(feature=name), "mean") for name in (x, y)])
        titles = x or "(blank)", y or "(blank)"
        note = ""
    canvas = Canvas.around(np.hstack([rows, centres]), titles, height=380 if titles[1] else 160)
    layers = cluster_layers(stage, canvas, sample, rows, centres)
    return finished(canvas.panel(layers), "Clusters and their centroids", sample.note, note)


def cluster_layers(
    stage: Stage, canvas: Canvas, sample: ChartSample, rows: Matrix, centres: Matrix
) -> list[Spec]:
    """A sample's rows (2, n), then the clusters' labels and centres (2, k)."""
    legend = ClusterLegend(stage.fitted)
    summary = stage.table("cluster_summary").sort("cluster")
    # The legend has the whole name. Here a long one would run across other clusters.
    labels = [re.sub(r"(\n.*)+", "…", folded(name, 150)) for name in legend.labels.values()]
    marks = xy(centres, **legend.columns(legend.numbers), label=labels)
    marks = marks.hstack(summary["n_rows", "share"]).drop_nans(["x", "y"])
    looks = legend.channels()
    tooltip = [field(f"{name}:N") for name in legend.columns([])]
    tooltip += [field("n_rows:Q", format=","), field("share:Q", format=".1%")]
    layers = [canvas.dots(xy(rows, **legend.columns(sample.groups)), looks)]
    if marks.height <= MOST_NUMBERED:
        layers += canvas.labels(canvas.place(marks), fontWeight="bold")
    return [*layers, canvas.centroids(marks, {**looks, "tooltip": tooltip})]


def centres_of(table: pl.DataFrame, column: str = "value") -> Matrix:
    """The centres (d, k), by cluster number, from a table with a row per cluster and feature."""
    values = table.sort("cluster", maintain_order=True)[column].to_numpy()
    return values.reshape(table["cluster"].n_unique(), -1).T


def _centroids(stage: Stage, sample: ChartSample) -> Matrix:
    """The step's centroids (d, k), or else the sample's means: NaN for a cluster not in it."""
    if len(stage.fitted.tables.get("cluster_centroids", ())):
        return centres_of(stage.table("cluster_centroids"))
    numbers = ClusterLegend(stage.fitted).numbers
    count = 1 + max(*numbers, sample.groups.max())
    return grouped_spread(sample.values, sample.groups, count).mean[numbers].T
