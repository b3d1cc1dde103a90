"""Charts for choosing a number: of clusters, of neighbours or of latent classes."""

import polars as pl

from polars_ml.plotting.canvas import limits_of, number_format
from polars_ml.plotting.charts import Layers, Panels
from polars_ml.plotting.spec import Spec, captioned, field, fields, grid, heading, layer, panel
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, RED
from polars_ml.plotting.text import shortened

_MOST_TICKS = 14


def elbow(stage: Stage) -> Panels:
    """Inertia and mean silhouette against the number of clusters."""
    table = stage.table("k_selection")
    panels = []
    for column, title, flag, verdict in (
        ("inertia", "Inertia", "is_elbow", "The elbow is at"),
        ("silhouette", "Mean silhouette", "is_best_silhouette", "Highest at"),
    ):
        best = table.filter(flag)["k"]
        note = f"{verdict} k = {best[0]}" if len(best) else "No k stands out"
        if flag == "is_elbow" and len(best) and 1 < best[0] == table["k"].min():
            note += f", counting the fall from k = {best[0] - 1}"
        curve = _curve(table, ("k", "Number of clusters, k"), (column, title), flag, width=320)
        panels.append(captioned(curve, title, note))
    sampled = table.filter("is_sampled")["silhouette_rows"]
    note = f"Silhouettes are from a sample of {sampled[0]:,} rows." if len(sampled) else ""
    return Panels.of(grid(panels, 2, 36), heading("How many clusters?", note, width=700))


def k_scores(stage: Stage) -> Layers:
    """KNN's leave-one-out score against the number of neighbours."""
    table = stage.table("knn_selection")
    target = shortened(stage.table("knn_target")["column_name"][0], 36)
    name, style = ("accuracy", ".1%") if stage.table("knn_classes").height else ("R²", ".3f")
    y = ("score", f"Leave-one-out {name}")
    curve = _curve(table, ("k", "Number of neighbours, k"), y, "is_best", percent="%" in style)
    notes = [
        f"Best at k = {k}, with {name} {score:{style}}."
        for k, score in table.filter("is_best").select("k", "score").drop_nulls().rows()
    ]
    return Layers.of(curve, heading(f"How many neighbours for {target}?", *notes, width=520))


def class_scores(stage: Stage) -> Layers:
    """BIC against the number of latent classes."""
    table = stage.table("class_selection")
    curve = _curve(table, ("n_classes", "Number of classes"), ("bic", "BIC"), "is_best")
    note = f"Lower is better. The model keeps {table.filter('is_best')['n_classes'][0]}."
    return Layers.of(curve, heading("How many latent classes?", note, width=440))


def _curve(
    table: pl.DataFrame,
    x: tuple[str, str],
    y: tuple[str, str],
    flag: str,
    *,
    width: int = 440,
    percent: bool = False,
) -> Spec:
    """A line chart with a ring on the flagged rows. Each axis is a column and its title."""
    counts, known = table[x[0]], table.drop_nulls(y[0])
    ticks = {"values": counts.to_list()} if len(counts) <= _MOST_TICKS else {"tickMinStep": 1}
    across = {"format": "d", "grid": False, "labelOverlap": "greedy", "labelFlush": False, **ticks}
    size = known[y[0]].to_numpy() if known.height else counts.to_numpy()
    style = {"format": "~%"} if percent else number_format(*limits_of(size))
    up = {"tickCount": 5, "labelFlush": True, **style}
    scale = {"domain": list(limits_of(counts.to_numpy())), "nice": False}
    at = {
        "x": field(f"{x[0]}:Q", title=x[1], scale=scale, axis=across),
        "y": field(f"{y[0]}:Q", title=y[1], scale={"zero": False, "padding": 14}, axis=up),
        "tooltip": fields(f"{x[0]}:Q", f"{y[0]}:Q"),
    }
    ring = layer("point", known, at, size=240, color=RED, strokeWidth=2, opacity=1)
    layers = [
        layer("line", known, at, color=BLUE),
        layer("circle", known, at, color=BLUE, size=46, opacity=1),
        {**ring, "transform": [{"filter": f"datum.{flag}"}]},
    ]
    return panel(layers, width, 250)
