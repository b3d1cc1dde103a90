"""The silhouette plot of a clustering."""

import numpy as np
import polars as pl

from polars_ml.errors import TooFewRowsError
from polars_ml.numerics.arrays import Vector
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.sampling import MAX_POINTS, ChartSample, Frame, sample_clusters
from polars_ml.plotting.spec import Figure, Spec, field, fields, finished, layer, panel
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import INK
from polars_ml.plotting.text import cut_note, formatted

_MOST_CLUSTERS = 40
# In pixels, which are also the y axis' units.
_SHARED_HEIGHT = 320
_LEAST_HEIGHT = 10
_GAP = 6


def _require_several(count: int) -> None:
    if count < 2:
        raise TooFewRowsError(
            "a silhouette compares clusters, but all the rows are in one",
            "fit a clustering with a `k` of 2 or more, and pass rows from several clusters.",
        )


def _check(stage: Stage) -> None:
    stage.require_row_wise()
    _require_several(stage.table("cluster_summary").height)


@chart("cluster_profiles", "pml.KMeans(3)", check=_check)
def silhouette(stage: Stage, frame: Frame, *, max_points: int = MAX_POINTS) -> Figure:
    """The rows' silhouettes by cluster: exact up to `max_points` rows, then estimated."""
    from polars_ml.numerics.silhouette import silhouettes

    sample = sample_clusters(stage, frame, max_points)
    numbers = np.unique(sample.groups).tolist()
    _require_several(len(numbers))
    legend = ClusterLegend(stage.fitted)
    scores = silhouettes(stage.scaled(sample.values), sample.groups, sample.weights)
    mean = float(np.average(scores, weights=sample.weights))
    bands, blades = _blades(legend, sample, scores, numbers[:_MOST_CLUSTERS])
    height = round(bands["bottom"][-1]) + _GAP
    lowest = min(0.0, np.floor(scores.min() * 10) / 10)
    x = field("silhouette:Q", title="Silhouette", scale={"domain": [lowest, 1]}, stack=None)
    y = field("y:Q", scale={"domain": [height, 0], "nice": False}, axis=None)
    colour = legend.channels(shown=False)["color"]
    area = {"x": x, "x2": {"datum": 0}, "y": y, "color": colour, "detail": field("cluster:N")}
    steps = {"orient": "horizontal", "interpolate": "step-before", "opacity": 1, "aria": False}

    def caption(text: str, at: object) -> Spec:
        tooltip = fields("cluster:N", "mean:Q")
        return {"x": {"value": at}, "y": y, "text": field(text), "tooltip": tooltip}

    layers = [
        layer("area", blades, area, **steps),
        layer("rule", pl.DataFrame({"silhouette": [mean]}), {"x": x}, color=INK, strokeDash=[5, 4]),
        layer("text", bands, caption("label:N", -8), align="right"),
        layer("text", bands, caption("text:N", "width"), align="left", dx=8),
    ]
    return finished(
        panel(layers, 460, height),
        "Silhouette by cluster",
        f"The dashed line is the mean, {formatted(mean, '.2f')}.",
        "Rows below 0 are nearer to another cluster's rows." * bool(lowest),
        sample.note,
        cut_note(bands.height, len(numbers), "the first {} clusters"),
    )


def _blades(
    legend: ClusterLegend, sample: ChartSample, scores: Vector, numbers: list[int]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each cluster's band of the y axis, with room for its captions, and its blade's outline."""
    sizes = np.bincount(sample.groups, sample.weights)[numbers]
    thickness = np.maximum(_SHARED_HEIGHT * sizes / sizes.sum(), _LEAST_HEIGHT)
    bottoms = (thickness + _GAP).cumsum()
    ranked = [np.sort(scores[sample.groups == number])[::-1] for number in numbers]
    means = [float(part.mean()) for part in ranked]
    bands = {
        "cluster": numbers,
        "mean": means,
        "bottom": bottoms,
        "y": bottoms - thickness / 2,
        "label": [legend.caption(number) for number in numbers],
        "text": [f"mean {formatted(mean, '.2f')}" for mean in means],
    }
    # Each row is a step as high as its share of the band. One more point ends the last step.
    points = [len(part) + 1 for part in ranked]
    blades = {
        **legend.columns(np.repeat(numbers, points)),
        "silhouette": np.concatenate([np.append(part, part[-1]) for part in ranked]),
        "y": np.concatenate(list(map(np.linspace, bottoms - thickness, bottoms, points))),
    }
    return pl.DataFrame(bands), pl.DataFrame(blades)
