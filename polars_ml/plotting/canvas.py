"""A scatter plot's area: its axes, its points, and labels placed clear of each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.plotting.labels import place_labels
from polars_ml.plotting.spec import Spec, field, layer, lines_of, panel
from polars_ml.plotting.style import INK, MUTED
from polars_ml.plotting.text import folded, width_of

MOST_NUMBERED = 60  # More centroids than this are drawn small, and without their numbers.
_PLAIN = "#8fb4cf"  # For rows of no group: light enough to draw over.


def xy(points: Matrix, **columns: Any) -> pl.DataFrame:
    """A frame of these points (2, n), with further columns."""
    return pl.DataFrame({**columns, "x": points[0], "y": points[1]})


def limits_of(values: Vector, margin: float = 0.05) -> tuple[float, float]:
    """The ends of an axis that holds these values with a margin."""
    low = float(np.nanmin(values))
    high = float(np.nanmax(values))
    varies = high - low > 1e-14 * abs(high)  # By more than rounding.
    room = (high - low if varies else abs(high)) * margin or 1.0
    return low - room, high + room


def number_format(low: float, high: float) -> Spec:
    """An axis' format, if the default would spell out many zeros or round ticks together."""
    size = max(abs(low), abs(high))
    return {"format": "~e"} if size and not 1e-4 < size < 1e12 else {}


@dataclass(frozen=True)
class Canvas:
    """Fixed axes of a fixed size, so that places in pixels are known before drawing."""

    titles: tuple[str, str]
    limits: tuple[tuple[float, float], tuple[float, float]]
    width: int = 520
    height: int = 380
    y_format: str | None = None
    has_titles: tuple[bool, bool] = (True, True)  # Inner panels of a grid go without.

    @classmethod
    def around(cls, points: Matrix, titles: tuple[str, str], **size: Any) -> "Canvas":
        """The canvas that holds these points (2, n)."""
        return cls(titles, (limits_of(points[0]), limits_of(points[1])), **size)

    def panel(self, layers: Sequence[Spec]) -> Spec:
        """These layers, at the canvas' size."""
        return panel(layers, self.width, self.height)

    def layer(self, mark: str, data: pl.DataFrame, channels: Spec, **style: Any) -> Spec:
        """A mark at each row's `x` and `y`."""
        return layer(mark, data, {"x": self._axis(0), "y": self._axis(1), **channels}, **style)

    def _axis(self, side: int) -> Spec:
        limits = self.limits[side]
        length = (self.width, self.height)[side]
        ticks = max(length // (80, 60)[side], 3)
        style = {"format": self.y_format} if side and self.y_format else number_format(*limits)
        axis = {"grid": False, "tickCount": ticks, "labelFlush": side == 1, **style}
        return field(
            ("x:Q", "y:Q")[side],
            title=lines_of(folded(self.titles[side], length)) if self.has_titles[side] else None,
            scale={"domain": list(limits), "nice": False, "zero": False},
            axis=axis if self.titles[side] else None,
        )

    def dots(self, points: pl.DataFrame, channels: Spec) -> Spec:
        """Rows as points, smaller and lighter the more there are."""
        crowding = points.height / (self.width * self.height)
        size = min(max(1.4 / (crowding + 1e-9) ** 0.5, 10), 44)
        style: Spec = {"size": round(size), "opacity": 0.75 if size > 18 else 0.55}
        if "color" not in channels:
            style["color"] = _PLAIN
        return self.layer("point", points, channels, filled=True, aria=False, **style)

    def centroids(self, centres: pl.DataFrame, channels: Spec) -> Spec:
        """Outlined marks, larger than the rows' points."""
        size = 70 if self.width < 300 or centres.height > MOST_NUMBERED else 170
        outline = {"stroke": INK, "strokeWidth": 1.6}
        return self.layer("point", centres, channels, filled=True, size=size, opacity=1, **outline)

    def place(
        self, marks: pl.DataFrame, obstacles: Matrix | None = None, inset: int = 0
    ) -> pl.DataFrame:
        """Find room for each mark's `label`, earlier marks first. Without room it gets nulls.

        The label's middle (`dx`, `dy`) and the end of a line to it (`edge_dx`, `edge_dy`) are in
        pixels from the mark, so that they hold if the chart is resized. Labels keep `inset`
        pixels from the top and bottom, and off the obstacles (2, n) where they can.
        """
        anchors = self._to_pixels(np.array([marks["x"].to_numpy(), marks["y"].to_numpy()]))
        soft = np.empty((2, 0)) if obstacles is None else self._to_pixels(obstacles)
        area = np.array([[2, self.width], [inset, self.height - inset]])
        placed = place_labels(anchors, [width_of(label) for label in marks["label"]], soft, area)
        offsets = np.vstack([spots - anchors for spots in placed]).round(1)
        names = ("dx", "dy", "edge_dx", "edge_dy")
        return marks.hstack(
            [pl.Series(n, x, nan_to_null=True) for n, x in zip(names, offsets, strict=True)]
        )

    def labels(self, placed: pl.DataFrame, **style: Any) -> list[Spec]:
        """The layers that write placed labels, with a halo that parts them from the points."""
        style |= {"dx": {"expr": "datum.dx"}, "dy": {"expr": "datum.dy"}}
        halo = {"stroke": "white", "strokeWidth": 3.5, "strokeJoin": "round", "aria": False}
        ends = {"x2Offset": {"expr": "datum.edge_dx"}, "y2Offset": {"expr": "datum.edge_dy"}}
        line = {"color": MUTED, "strokeWidth": 0.8, "aria": False, **ends}
        written = placed.drop_nulls("dx")
        text = {"text": field("label:N")}
        leaders = placed.drop_nulls("edge_dx")
        return [
            self.layer("rule", leaders, {"x2": field("x"), "y2": field("y")}, **line),
            self.layer("text", written, text, **halo, **style),
            self.layer("text", written, text, **style),
        ]

    def _to_pixels(self, points: Matrix) -> Matrix:
        """Points (2, n) in pixels from the top left corner."""
        (left, right), (bottom, top) = self.limits
        size = np.array([[self.width / (right - left)], [self.height / (bottom - top)]])
        return np.asarray((points - np.array([[left], [top]])) * size)
