"""The silhouette plot of a clustering."""

import altair as alt
import numpy as np
import polars as pl

from polars_ml.errors import TooFewRowsError
from polars_ml.kernels.silhouette import silhouettes
from polars_ml.plots.charts import INK, Layers, by_group, heading, tooltips
from polars_ml.plots.stage import Frame, Stage
from polars_ml.plots.text import cut_note, figure
from polars_ml.steps.standardize import scaling_of

_WIDTH = 460
_MOST_CLUSTERS = 40
_SHARED_HEIGHT, _LEAST_HEIGHT, _GAP = 320, 10, 6  # In pixels, which are also the y axis' units.


def silhouette(stage: Stage, frame: Frame, max_points: int) -> Layers:
    """Each cluster's rows as a blade, sorted by silhouette."""
    sample = stage.clustered(frame, max_points)
    if sample.groups.n_unique() < 2:
        raise TooFewRowsError(
            "a silhouette compares clusters, but all the rows are in one",
            "fit `pml.KMeans` with a `k` of 2 or more, and pass rows from several clusters.",
        )
    centre, factor = scaling_of(stage.fitted)
    values = np.ascontiguousarray((sample.values - centre[:, None]) * factor[:, None])
    scores = silhouettes(values, sample.groups.to_numpy().astype(np.int64), sample.weights)
    mean = float(np.average(scores, weights=sample.weights))
    rows = pl.DataFrame({"cluster": sample.groups, "silhouette": scores, "weight": sample.weights})
    bands = _bands(rows)
    height = round(bands["bottom"][-1]) + _GAP
    # Each row is a step as high as its share of the cluster's band.
    bars = (
        rows.sort("cluster", "silhouette", descending=[False, True])
        .join(bands, on="cluster", maintain_order="left")
        .select(
            "cluster",
            "silhouette",
            y=pl.col("top")
            + (pl.col("bottom") - pl.col("top"))
            * (pl.int_range(pl.len()) / pl.len()).over("cluster"),
        )
    )
    ends = bars.group_by("cluster", maintain_order=True).last().with_columns(y=bands["bottom"])
    lowest = min(0.0, np.floor(scores.min() * 10) / 10)
    x = alt.X("silhouette:Q", title="Silhouette", scale=alt.Scale(domain=[lowest, 1]), stack=None)
    y = alt.Y("y:Q", scale=alt.Scale(domain=[height, 0], nice=False), axis=None)
    colour = by_group("cluster", "Cluster", stage.clusters, legend=False)["color"]
    captions = alt.Chart(bands).encode(y=y, tooltip=tooltips("cluster:N", "mean:Q"))
    layers = [
        alt.Chart(pl.concat([bars, ends]))
        .mark_area(orient="horizontal", interpolate="step-before", opacity=1, aria=False)
        .encode(x=x, x2=alt.X2Datum(0), y=y, color=colour, detail=alt.Detail("cluster:N")),
        alt.Chart(pl.DataFrame({"silhouette": [mean]}))
        .mark_rule(color=INK, strokeDash=[5, 4])
        .encode(x=x),
        captions.mark_text(align="right").encode(x=alt.value(-8), text=alt.Text("label:N")),
        captions.mark_text(align="left", dx=8).encode(
            x=alt.value("width"), text=alt.Text("text:N")
        ),
    ]
    title = heading(
        "Silhouette by cluster",
        f"The dashed line is the mean, {figure(mean, '.2f')}.",
        "Rows below 0 are nearer to another cluster's rows." * bool(lowest),
        sample.note,
        cut_note(bands.height, sample.groups.n_unique(), "the first {} clusters"),
        width=_WIDTH + 100,
    )
    return Layers(layer=layers, width=_WIDTH, height=height, title=title)


def _bands(rows: pl.DataFrame) -> pl.DataFrame:
    """Each cluster's place on the y axis, and its captions. Even the smallest has room for one."""
    bands = rows.group_by("cluster").agg(pl.col("weight").sum(), mean=pl.col("silhouette").mean())
    bands = bands.sort("cluster").head(_MOST_CLUSTERS)
    thickness = (_SHARED_HEIGHT * pl.col("weight") / pl.col("weight").sum()).clip(_LEAST_HEIGHT)
    bottom = (thickness + _GAP).cum_sum()
    return bands.select(
        "cluster",
        "mean",
        top=bottom - thickness,
        bottom=bottom,
        y=bottom - thickness / 2,
        label=pl.format("Cluster {}", "cluster"),
        text=pl.Series([f"mean {figure(mean, '.2f')}" for mean in bands["mean"]]),
    )
