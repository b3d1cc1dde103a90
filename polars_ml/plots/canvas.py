"""A scatter plot's area: its axes, its points, and labels placed clear of each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_ml.kernels.arrays import Mask, Matrix, Vector
from polars_ml.plots.charts import LABEL_SIZE, MUTED
from polars_ml.plots.text import shortened, width_of

_LINE_HEIGHT = LABEL_SIZE + 3
_GAPS = (10, 16, 22, 32, 44, 58, 76, 98)
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 22, 158, 338, 202, 68, 112, 292, 248])
_MARKER_RADIUS = 6
_PLAIN = "#8fb4cf"  # For rows of no group: light enough to draw over.


def limits_of(values: Vector, margin: float = 0.05) -> tuple[float, float]:
    """The ends of an axis that holds these values with a margin."""
    low, high = float(values.min()), float(values.max())
    varies = high - low > 1e-14 * abs(high)  # By more than rounding.
    room = (high - low if varies else abs(high)) * margin or 1.0
    return low - room, high + room


def number_format(low: float, high: float) -> Any:
    """An axis format that neither spells out many zeros nor rounds ticks together."""
    size = max(abs(low), abs(high))
    return "~e" if size and not 1e-4 < size < 1e12 else alt.Undefined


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

    @property
    def size(self) -> dict[str, Any]:
        """The chart properties that set its size."""
        return {"width": self.width, "height": self.height}

    def at(self, x: str = "x", y: str = "y") -> dict[str, Any]:
        """The position channels for these fields."""
        return {
            "x": alt.X(f"{x}:Q", **self._axis(0, self.width // 80, None)),
            "y": alt.Y(f"{y}:Q", **self._axis(1, self.height // 60, self.y_format)),
        }

    def _axis(self, side: int, ticks: int, style: str | None) -> dict[str, Any]:
        limits = self.limits[side]
        title = shortened(self.titles[side], (self.width, self.height)[side] // 6)
        style = style or number_format(*limits)
        axis = {"grid": False, "tickCount": max(ticks, 3), "format": style, "labelFlush": side == 1}
        return {
            "title": title if self.has_titles[side] else None,
            "scale": {"domain": list(limits), "nice": False, "zero": False},
            "axis": axis if self.titles[side] else None,
        }

    def dots(self, points: pl.DataFrame, **channels: Any) -> alt.Chart:
        """Rows as points, smaller and lighter the more there are."""
        crowding = points.height / (self.width * self.height)
        size = float(np.clip(1.4 / np.sqrt(crowding + 1e-9), 10, 44))
        opacity = 0.75 if size > 18 else 0.55
        colour: Any = alt.Undefined if "color" in channels else _PLAIN
        return (  # type: ignore[no-any-return]
            alt.Chart(points)
            .mark_point(filled=True, size=round(size), opacity=opacity, color=colour, aria=False)
            .encode(**self.at(), **channels)
        )

    def place(
        self, marks: pl.DataFrame, obstacles: Matrix | None = None, inset: int = 0
    ) -> pl.DataFrame:
        """Find room for each mark's `label`, earlier marks first. Without room it gets nulls.

        The label's middle (`dx`, `dy`) and the end of a line to it (`edge_dx`, `edge_dy`) are in
        pixels from the mark, so that they hold if the chart is resized. Labels keep `inset`
        pixels from the top and bottom, and off the obstacles (2, n) where they can.
        """
        anchors = self._to_pixels(marks.select("x", "y").to_numpy())
        soft = np.empty((0, 2)) if obstacles is None else self._to_pixels(obstacles.T)
        widths = [width_of(label, LABEL_SIZE) for label in marks["label"]]
        area = np.array([[2, inset], [self.width, self.height - inset]])
        offsets = np.hstack([spots - anchors for spots in _placed(anchors, widths, soft, area)])
        return marks.with_columns(
            pl.Series(name, column.round(1), nan_to_null=True)
            for name, column in zip(("dx", "dy", "edge_dx", "edge_dy"), offsets.T, strict=True)
        )

    def labels(self, placed: pl.DataFrame, **style: Any) -> list[alt.Chart]:
        """The layers that write placed labels, with a halo that parts them from the points."""
        style |= {"dx": {"expr": "datum.dx"}, "dy": {"expr": "datum.dy"}}
        halo: Any = {"stroke": "white", "strokeWidth": 3.5, "strokeJoin": "round", "aria": False}
        ends: Any = {"x2Offset": {"expr": "datum.edge_dx"}, "y2Offset": {"expr": "datum.edge_dy"}}
        text = alt.Chart(placed.drop_nulls("dx")).encode(**self.at(), text=alt.Text("label:N"))
        leaders = alt.Chart(placed.drop_nulls("edge_dx")).encode(
            **self.at(), x2=alt.X2("x"), y2=alt.Y2("y")
        )
        return [
            leaders.mark_rule(color=MUTED, strokeWidth=0.8, aria=False, **ends),
            text.mark_text(**halo, **style),
            text.mark_text(**style),
        ]

    def _to_pixels(self, points: Matrix) -> Matrix:
        """Points (n, 2) in pixels from the top left corner."""
        (left, right), (bottom, top) = self.limits
        size = np.array([self.width / (right - left), self.height / (bottom - top)])
        return np.asarray((points - (left, top)) * size)


def _placed(
    anchors: Matrix, widths: Sequence[float], soft: Matrix, area: Matrix
) -> tuple[Matrix, Matrix]:
    """Each label's middle and its leader's end (n, 2), in pixels. NaN where there is none.

    A label takes the nearest spot on rings around its mark that covers no mark and no label.
    """
    directions = np.tile(np.c_[np.cos(_ANGLES), np.sin(_ANGLES)], (len(_GAPS), 1))
    gaps = np.repeat(_GAPS, len(_ANGLES))
    sides = np.where(np.abs(directions) > 0.5, np.sign(directions), directions)
    centres, halves = anchors, np.full_like(anchors, _MARKER_RADIUS)
    middles, edges = np.full_like(anchors, np.nan), np.full_like(anchors, np.nan)
    for i, (anchor, width) in enumerate(zip(anchors, widths, strict=True)):
        half = np.array([width / 2 + 1, _LINE_HEIGHT / 2])
        near = anchor + directions * gaps[:, None]
        spots = near + sides * half
        free = ((spots >= area[0] + half) & (spots <= area[1] - half)).all(axis=1)
        free &= ~_meets(spots, centres, halves + half)
        if not free.any():
            continue
        covers = _meets(spots, soft, half)
        # A label that is as close to another mark as to its own could be read as that mark's.
        distances = np.linalg.norm(np.maximum(np.abs(spots[:, None] - anchors) - half, 0.0), axis=2)
        unclear = distances.min(axis=1) < distances[:, i] - 1e-9
        leaders = np.linspace(anchor, near, 12, axis=1)[:, 1:]
        written = slice(len(anchors), None)
        crosses = _meets(leaders.reshape(-1, 2), centres[written], halves[written])
        cost = gaps + 30 * covers + 12 * unclear + 60 * crosses.reshape(len(spots), -1).any(axis=1)
        best = np.where(free, cost, np.inf).argmin()
        middles[i] = spots[best]
        centres, halves = np.vstack([centres, spots[best]]), np.vstack([halves, half])
        if gaps[best] > _GAPS[0] or unclear[best]:
            edges[i] = near[best]
            centres = np.vstack([centres, leaders[best]])
            halves = np.vstack([halves, np.zeros_like(leaders[best])])
    return middles, edges


def _meets(points: Matrix, centres: Matrix, halves: Matrix) -> Mask:
    """Which points (n, 2) lie in any of the boxes with these centres and half sizes."""
    inside = np.abs(points[:, None] - centres) < halves
    return np.asarray((inside[..., 0] & inside[..., 1]).any(axis=1))
