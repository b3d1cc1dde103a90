"""A scatter plot's area: its axes, its points, and labels placed clear of each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_ml.kernels.arrays import Matrix, Vector
from polars_ml.plots.charts import FAINT, LABEL_SIZE
from polars_ml.plots.text import width_of

_LINE_HEIGHT = LABEL_SIZE + 3
_GAPS = (8, 14, 22, 32, 44, 58, 76, 98)
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 22, 158, 338, 202, 68, 112, 292, 248])
_MARKER_RADIUS = 6
_PLAIN = "#8fb4cf"  # For rows of no group: light enough to draw over.


def limits_of(values: Vector, margin: float = 0.05) -> tuple[float, float]:
    """The ends of an axis that holds these values with a margin."""
    low, high = float(values.min()), float(values.max())
    room = (high - low) * margin or abs(high) * margin or 1.0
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
        style = style or number_format(*limits)
        axis = {"grid": False, "tickCount": max(ticks, 3), "format": style, "labelFlush": False}
        return {
            "title": self.titles[side] if self.has_titles[side] else None,
            "scale": {"domain": list(limits), "nice": False, "zero": False},
            "axis": axis if self.titles[side] else None,
        }

    def dots(self, points: pl.DataFrame, **channels: Any) -> alt.Chart:
        """Rows as points, smaller and lighter the more there are."""
        crowding = points.height / (self.width * self.height)
        size = float(np.clip(0.9 / np.sqrt(crowding + 1e-9), 10, 36))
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

        `label_x` and `label_y` are the label's middle, and `edge_x` and `edge_y` the end of a
        line to it from the mark. Labels keep off the obstacles (2, n) where they can, and
        `inset` pixels from the top and bottom.
        """
        anchors = self._to_pixels(marks.select("x", "y").to_numpy())
        soft = np.empty((0, 2)) if obstacles is None else self._to_pixels(obstacles.T)
        widths = [width_of(label, LABEL_SIZE) for label in marks["label"]]
        area = np.array([[2, inset], [self.width, self.height - inset]])
        middles, edges = _placed(anchors, widths, soft, area)
        found = np.hstack([self._from_pixels(middles), self._from_pixels(edges)])
        return marks.with_columns(
            pl.Series(name, column, nan_to_null=True)
            for name, column in zip(
                ("label_x", "label_y", "edge_x", "edge_y"), found.T, strict=True
            )
        )

    def labels(self, placed: pl.DataFrame, **style: Any) -> list[alt.Chart]:
        """The layers that write placed labels, with a halo that parts them from the points."""
        base = alt.Chart(placed.drop_nulls("label_x"))
        text = base.encode(**self.at("label_x", "label_y"), text="label:N")
        leaders = alt.Chart(placed.drop_nulls("edge_x")).mark_rule(color=FAINT, aria=False)
        halo = {"stroke": "white", "strokeWidth": 3.5, "strokeJoin": "round", "aria": False}
        return [
            leaders.encode(**self.at(), x2="edge_x", y2="edge_y"),
            text.mark_text(**halo, **style),  # type: ignore[arg-type]
            text.mark_text(**style),
        ]

    def _to_pixels(self, points: Matrix) -> Matrix:
        low, high = np.array(self.limits).T
        return np.asarray((points - low) / (high - low) * (self.width, self.height))

    def _from_pixels(self, pixels: Matrix) -> Matrix:
        low, high = np.array(self.limits).T
        return np.asarray(low + pixels / (self.width, self.height) * (high - low))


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
        free &= ~(np.abs(spots[:, None] - centres) < halves + half).all(axis=2).any(axis=1)
        if not free.any():
            continue
        covers = (np.abs(spots[:, None] - soft) < half).all(axis=2).any(axis=1)
        # A label that is as close to another mark as to its own could be read as that mark's.
        distances = np.linalg.norm(np.maximum(np.abs(spots[:, None] - anchors) - half, 0.0), axis=2)
        unclear = distances.min(axis=1) < distances[:, i] - 1e-9
        best = np.where(free, gaps + 30 * covers + 12 * unclear, np.inf).argmin()
        middles[i] = spots[best]
        centres, halves = np.vstack([centres, spots[best]]), np.vstack([halves, half])
        if gaps[best] > _GAPS[0] or unclear[best]:
            edges[i] = near[best]
            leader = np.linspace(anchor, near[best], 2 + gaps[best] // 6)[1:]
            centres = np.vstack([centres, leader])
            halves = np.vstack([halves, np.zeros_like(leader)])
    return middles, edges
