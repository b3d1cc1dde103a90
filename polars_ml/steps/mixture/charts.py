"""Charts of a mixture, beyond those that every clustering has."""

import numpy as np
import polars as pl

from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Matrix
from polars_ml.plotting.canvas import Canvas, xy
from polars_ml.plotting.clusters import centres_of, cluster_layers
from polars_ml.plotting.curve import curve
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.plane import Plane, plane_of
from polars_ml.plotting.sampling import MAX_POINTS, Frame, sample_clusters
from polars_ml.plotting.spec import Figure, by_group, field, finished
from polars_ml.plotting.stage import Stage

_COVARIANCES = ("full", "tied", "diag")
_COVERAGE = 0.95
_ANGLES = np.linspace(0, 2 * np.pi, 73)


@chart("mixture_selection", "pml.Mixture([2, 3, 4])")
def mixture_scores(stage: Stage) -> Figure:
    """The BIC of each number of components that a Mixture tried, with a line per covariance."""
    table = stage.table("mixture_selection")
    tried = [kind for kind in _COVARIANCES if kind in table["covariance"]]
    looks = by_group("covariance", "Covariance", tried, list(map(_COVARIANCES.index, tried)))
    x = ("k", "Number of components, k")
    lines = curve(table, x, ("bic", "BIC"), "is_chosen", series=looks["color"])
    k, covariance = table.filter("is_chosen")["k", "covariance"].row(0)
    note = f"Lower is better. The model keeps k = {k}, with {covariance} covariance."
    return finished(lines, "How many components?", note)


def _check(stage: Stage) -> None:
    stage.require_row_wise()
    if stage.table("mixture_covariances")["feature"].n_unique() < 2:
        raise InputError("ellipses need two numeric features", "use `plot.clusters` instead.")


@chart("mixture_components", "pml.Mixture(3)", check=_check)
def ellipses(
    stage: Stage,
    frame: Frame,
    x: str | None = None,
    y: str | None = None,
    *,
    max_points: int = MAX_POINTS,
) -> Figure:
    """`clusters`, with the ellipse that holds 95% of each component of a Mixture.

    `x` and `y` choose among the mixture's own features.
    """
    sample = sample_clusters(stage, frame, max_points)
    plane = plane_of(stage, sample, x, y)
    legend = ClusterLegend(stage.fitted)
    rows = plane.scatter(sample.values)
    centres = plane.project(centres_of(stage.table("cluster_centroids")))
    outlines = np.hstack(
        [
            centre[:, None] + _ellipse(_covariance_on(plane, stage, number))
            for number, centre in zip(legend.numbers, centres.T, strict=True)
        ]
    )
    canvas = Canvas.around(np.hstack([rows, outlines]), plane.titles)
    owners = legend.columns(np.repeat(legend.numbers, len(_ANGLES)))
    paths = xy(outlines, **owners).with_row_index("order")
    channels = {"color": legend.channels()["color"], "order": field("order:Q")}
    dots, *centroids = cluster_layers(stage, canvas, sample, rows, centres)
    layers = [dots, canvas.layer("line", paths, channels, strokeWidth=1.6, aria=False), *centroids]
    note = f"Each ellipse holds {_COVERAGE:.0%} of a component."
    return finished(canvas.panel(layers), "The mixture's components", note, sample.note, plane.note)


def _covariance_on(plane: Plane, stage: Stage, number: int) -> Matrix:
    """A component's covariance (2, 2) in the chart's units."""
    places = {name: place for place, name in enumerate(stage.features)}
    own = stage.table("mixture_covariances").filter(pl.col("cluster").fill_null(number) == number)
    firsts, seconds = (
        plane.forward[:, [places[name] for name in own[side]]] for side in ("feature", "other")
    )
    covariance = (firsts * own["value"].to_numpy()) @ seconds.T
    # A categorical column is independent of the others, with a multinomial's covariance.
    levels = stage.table("mixture_levels").filter(cluster=number)
    probabilities = dict(levels["feature", "probability"].rows())
    for group in stage.fitted.features.one_hot_groups.values():
        p = np.array([probabilities[stage.features[place]] for place in group])
        covariance += (
            plane.forward[:, group] @ (np.diag(p) - np.outer(p, p)) @ plane.forward[:, group].T
        )
    # So is a feature of two values, with a Bernoulli's variance.
    for (name,), both in levels.filter(pl.len().over("feature") == 2).group_by(
        "feature", maintain_order=True
    ):
        along = plane.forward[:, places[name]] * np.ptp(both["value"].to_numpy())
        covariance += both["probability"].product() * np.outer(along, along)
    return np.asarray(covariance)


def _ellipse(covariance: Matrix) -> Matrix:
    """Points (2, m) around 0. Their squared Mahalanobis distance is a χ² quantile, with 2 df."""
    variances, axes = np.linalg.eigh(covariance)
    radii = np.sqrt(-2 * np.log(1 - _COVERAGE) * variances.clip(0))
    return np.asarray(axes * radii @ [np.cos(_ANGLES), np.sin(_ANGLES)])


CHARTS = (ellipses, mixture_scores)
