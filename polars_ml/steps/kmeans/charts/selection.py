"""The chart for choosing a number of clusters."""

import polars as pl

from polars_ml.plotting.curve import curve
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.spec import Figure, captioned, finished, grid, heading
from polars_ml.plotting.stage import Stage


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
    return finished(grid(panels, len(panels), 36), heading("How many clusters?", note, width=700))


def _verdict(words: str, counts: pl.Series) -> str:
    return f"{words} k = {counts[0]}" if len(counts) else "No k stands out"
