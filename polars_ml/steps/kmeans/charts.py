"""Charts of k-means, beyond those that every clustering has: its iterations, and choosing k."""

from dataclasses import replace
from io import BytesIO
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.plotting.canvas import Canvas, xy
from polars_ml.plotting.clusters import centres_of
from polars_ml.plotting.curve import curve
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.plane import plane_of
from polars_ml.plotting.plots import require_modules
from polars_ml.plotting.sampling import Frame, sample_clusters
from polars_ml.plotting.spec import Figure, Spec, captioned, field, finished, grid
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import INK
from polars_ml.plotting.text import cut_note, formatted
from polars_ml.progress import track

_LAST_FRAME_HOLD = 4
_EXAMPLE = "pml.KMeans(3, history=True)"


class _History:
    """A sample of rows and the centroids of every iteration, on one set of axes."""

    def __init__(self, stage: Stage, frame: Frame, max_points: int, **size: int) -> None:
        self._stage = stage
        self._legend = ClusterLegend(stage.fitted)
        self.sample = sample_clusters(stage, frame, max_points)
        self.plane = plane_of(stage, self.sample)
        steps = stage.table("kmeans_steps").partition_by("iteration")
        self.iterations = [(part["iteration"][0], part["inertia"][0]) for part in steps]
        self._centres = [centres_of(part) for part in steps]
        self._paths = [self.plane.project(centres) for centres in self._centres]
        self._points = self.plane.scatter(self.sample.values)
        self.canvas = Canvas.around(
            np.hstack([self._points, *self._paths]), self.plane.titles, **size
        )

    def spaced(self, most: int) -> list[int]:
        """At most so many places in the history, with both ends, and closer where it moves most."""
        count = len(self.iterations)
        if count <= most:
            return list(range(count))
        places = np.geomspace(1, count - most + 1, most) - 1 + np.arange(most)
        return [round(place) for place in places]

    def caption(self, place: int) -> tuple[str, str]:
        """The name of an iteration, and its inertia."""
        iteration, inertia = self.iterations[place]
        style = ",.1f" if 10 <= inertia < 1e4 else ",.0f" if 1e4 <= inertia < 1e12 else ".4g"
        return (
            f"Iteration {iteration}" if iteration else "Start",
            f"Inertia {formatted(inertia, style)}",
        )

    def panel(self, place: int, has_titles: tuple[bool, bool] = (True, True)) -> Spec:
        """One iteration, with the centroids' paths up to it."""
        canvas = replace(self.canvas, has_titles=has_titles)
        legend = self._legend
        numbers = np.array(legend.numbers)
        looks = legend.channels()
        points = xy(self._points, **legend.columns(numbers[self._nearest(self._centres[place])]))
        reached = [iteration for iteration, _ in self.iterations[: place + 1]]
        paths = xy(
            np.hstack(self._paths[: place + 1]),
            **legend.columns(np.tile(numbers, place + 1)),
            iteration=np.repeat(reached, len(numbers)),
        )
        trail = {"detail": field("cluster:N"), "order": field("iteration:Q")}
        line = {"color": INK, "strokeWidth": 1.3, "strokeJoin": "round", "aria": False}
        layers = [
            canvas.dots(points, looks),
            canvas.layer("line", paths, trail, **line),
            canvas.centroids(paths.tail(len(numbers)), looks),
        ]
        return canvas.panel(layers)

    def _nearest(self, centres: Matrix) -> Indices:
        rows = self._stage.scaled(self.sample.values)
        centres = self._stage.scaled(centres)
        return np.asarray(((centres**2).sum(axis=0) - 2 * rows.T @ centres).argmin(axis=1))


@chart("kmeans_steps", _EXAMPLE, check=Stage.require_row_wise)
def convergence(
    stage: Stage, frame: Frame, *, max_panels: int = 9, max_points: int = 1000
) -> Figure:
    """One panel per iteration of a KMeans with `history=True`, with the centroids' paths.

    A longer history is thinned to `max_panels`, keeping its start and its end.
    """
    max_panels = whole_number("max_panels", max_panels, 2)
    history = _History(stage, frame, max_points, width=250, height=190)
    places = history.spaced(max_panels)
    columns = 2 if len(places) == 4 else 3
    panels = [
        captioned(
            history.panel(place, (n >= len(places) - columns, n % columns == 0)),
            *history.caption(place),
        )
        for n, place in enumerate(places)
    ]
    return finished(
        grid(panels, columns),
        "K-means, step by step",
        "Lines are the centroids' paths.",
        cut_note(len(places), len(history.iterations), "{} steps"),
        history.sample.note,
        history.plane.note,
    )


@chart("kmeans_steps", _EXAMPLE, check=Stage.require_row_wise)
def animate(
    stage: Stage,
    frame: Frame,
    path: str | PathLike[str],
    *,
    seconds: float = 0.7,
    max_frames: int = 30,
    max_points: int = 2000,
) -> Path:
    """Write `convergence` as a GIF, `seconds` to an iteration, and return its path."""
    require_modules("vl_convert", "PIL")
    from PIL import Image

    if not (isinstance(seconds, int | float) and 0.02 <= seconds <= 60):
        raise InputError(f"`seconds` must be between 0.02 and 60, got {seconds!r}")
    max_frames = whole_number("max_frames", max_frames, 2)
    history = _History(stage, frame, max_points, width=480, height=340)
    places = history.spaced(max_frames)
    images = []
    for place in track(places, "animate", len(places)):
        caption = "K-means: {}, {}".format(*history.caption(place)).capitalize()
        figure = finished(history.panel(place), caption, history.sample.note, history.plane.note)
        png = BytesIO()
        figure.save(png, "png")
        images.append(Image.open(png).convert("RGB"))
    # One palette for all frames, so that colours do not flicker.
    palette = images[-1].quantize(255, Image.Quantize.FASTOCTREE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    durations = [1000 * seconds] * len(rest) + [1000 * seconds * _LAST_FRAME_HOLD]
    first.save(path, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return Path(path)


@chart("k_selection", "pml.ChooseK(range(2, 9))")
def elbow(stage: Stage) -> Figure:
    """The inertia and mean silhouette of a ChooseK side by side, and any stability."""
    table = stage.table("k_selection")
    elbows = table.filter("is_elbow")["k"]
    verdict = _verdict("The elbow is at", elbows)
    if len(elbows) and 1 < elbows[0] == table["k"].min():
        verdict += f", counting the fall from k = {elbows[0] - 1}"
    highest = _verdict("Highest at", table.filter("is_best_silhouette")["k"])
    measures = [
        ("inertia", "Inertia", "is_elbow", verdict),
        ("silhouette", "Mean silhouette", "is_best_silhouette", highest),
    ]
    if table["stability"].is_not_null().any():
        measures.append(
            ("stability", "Stability", "is_elbow", "Adjusted Rand index. The ring is the elbow")
        )
    x = ("k", "Number of clusters, k")
    panels = []
    for column, title, flag, note in measures:
        is_compared = column == "inertia" and table["reference_inertia"].is_not_null().any()
        reference = "reference_inertia" if is_compared else None
        lines = curve(table, x, (column, title), flag, width=320, reference=reference)
        panels.append(captioned(lines, title, note + ". Dashed: without clusters" * is_compared))
    sampled = table.filter("is_sampled")["silhouette_rows"]
    note = f"Silhouettes are from a sample of {sampled[0]:,} rows." if len(sampled) else ""
    return finished(grid(panels), "How many clusters?", note)


def _verdict(words: str, counts: pl.Series) -> str:
    return f"{words} k = {counts[0]}" if len(counts) else "No k stands out"


CHARTS = (convergence, animate)
CHOOSE_K_CHARTS = (elbow,)
