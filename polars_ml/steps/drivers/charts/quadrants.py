"""The importance-performance map of a key-driver analysis."""

from functools import partial

import numpy as np
import polars as pl

from polars_ml.data.schema import unique
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Vector
from polars_ml.plotting.canvas import Canvas, limits_of
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.rows import TOP
from polars_ml.plotting.spec import WHOLE_LABELS, Figure, Spec, field, finished
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import FAINT, MUTED
from polars_ml.plotting.text import listed
from polars_ml.steps.drivers.charts.rankings import EXAMPLE, Rankings

_CAPTION_HEIGHT = 20
_MOST_NAMED = 15  # With more drivers, or longer names, the map has numbers and a key.
_LONGEST_NAME = 26


def _require_means(rows: pl.DataFrame) -> None:
    if rows["mean"].null_count() == rows.height:
        raise InputError(
            "no driver has a mean to stand for its performance: all are groups or categories",
            "fit numeric drivers without `groups`, or use `drivers()`.",
        )


@chart(
    "driver_rankings", EXAMPLE, check=lambda stage: _require_means(stage.table("driver_rankings"))
)
def importance_performance(
    stage: Stage, method: str | None = None, *, segment: object = None, top: int = TOP
) -> Figure:
    """The quadrant map of each driver's share against its mean. Options are as in `drivers`.

    The means compare only if the drivers share a scale, as ratings from 1 to 5 do.
    """
    found = Rankings(stage, method, segment, top)
    rows = found.rows.drop_nulls(["mean", "share"]).with_columns(x="mean", y="share")
    _require_means(rows)
    labels = unique(rows["label"])
    left_out = found.rows["label"].n_unique() - len(labels)
    several = len(found.segments) > 1
    after = unique(step for name in rows["driver"] for step in stage.axis(name).after)
    prepared = f", after {listed(after)}" if after else ""
    canvas = Canvas(
        (f"Performance (the driver's mean{prepared})", "Share of importance"),
        (_performance_limits(rows["x"].to_numpy()), limits_of(rows["y"].to_numpy(), 0.13)),
        width=440 if several else 580,
        height=max(320 if several else 400, 18 * len(labels)),
        y_format="%",
    )
    place = partial(canvas.place, inset=_CAPTION_HEIGHT)
    channels = {**found.by_direction(rows), "tooltip": found.tooltip()}
    is_crowded = len(labels) > _MOST_NAMED or max(map(len, labels)) > _LONGEST_NAME
    if is_crowded or any(place(part)["dx"].has_nulls() for part in rows.partition_by("segment")):
        number = pl.col("label").replace_strict(labels, range(1, len(labels) + 1)).cast(pl.String)
        rows = rows.with_columns(label=number, entry=number + ". " + pl.col("label"))
        channels |= _key(unique(rows["entry"]))

    def draw(part: pl.DataFrame) -> Spec:
        look = {"filled": True, "size": 110, "opacity": 1, "stroke": "white", "strokeWidth": 0.7}
        points = canvas.layer("point", part, channels, **look)
        return canvas.panel([*_quadrants(canvas, part), *canvas.labels(place(part)), points])

    return finished(
        found.arranged(rows, draw, 2),
        f"Importance and performance for {found.subject}",
        found.method_note,
        *found.notes,
        "Dashed lines are the drivers' averages.",
        f"Left out for want of a mean: {left_out} grouped or categorical." * bool(left_out),
    )


def _performance_limits(values: Vector) -> tuple[float, float]:
    """An axis with room on both sides of the average, for the quadrants' captions."""
    middle = values.mean()
    reach = 0.45 * np.ptp(values)
    return limits_of(np.r_[values, middle - reach, middle + reach], 0.1)


def _quadrants(canvas: Canvas, part: pl.DataFrame) -> list[Spec]:
    (left, right), (bottom, top) = canvas.limits
    x, y = part.select(pl.col("x", "y").mean()).row(0)
    lines = pl.DataFrame({"x": [x, left], "y": [bottom, y], "x2": [x, right], "y2": [top, y]})
    ends = {"x2": field("x2"), "y2": field("y2")}
    layers = [canvas.layer("rule", lines, ends, color=FAINT, strokeDash=[5, 4], aria=False)]
    inset = (top - bottom) * _CAPTION_HEIGHT / canvas.height / 2
    for score, side, align, dx in (("low", left, "left", 8), ("high", right, "right", -2)):
        captions = {
            "x": side,
            "y": [top - inset, bottom + inset],
            "caption": [f"Important, scores {score}", f"Minor, scores {score}"],
        }
        style = {"align": align, "dx": dx, "color": MUTED, "fontStyle": "italic"}
        text = {"text": field("caption:N")}
        layers.append(canvas.layer("text", pl.DataFrame(captions), text, **style))
    return layers


def _key(entries: list[str]) -> Spec:
    """A channel that changes no mark, so that its legend is a plain list."""
    legend = {**WHOLE_LABELS, "symbolSize": 0, "symbolLimit": 0, "rowPadding": 4}
    scale = {"domain": entries, "range": [[1, 0]]}
    return {"strokeDash": field("entry:N", scale=scale, legend=legend, title=None)}
