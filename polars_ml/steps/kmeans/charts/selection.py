"""The chart for choosing a number of clusters."""

from polars_ml.plotting.curve import curve
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.spec import Figure, captioned, finished, grid, heading
from polars_ml.plotting.stage import Stage


@chart("k_selection", "pml.ChooseK(range(2, 9))")
def elbow(stage: Stage) -> Figure:
    """The inertia and mean silhouette of a ChooseK, side by side."""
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
        line = curve(table, ("k", "Number of clusters, k"), (column, title), flag, width=320)
        panels.append(captioned(line, title, note))
    sampled = table.filter("is_sampled")["silhouette_rows"]
    note = f"Silhouettes are from a sample of {sampled[0]:,} rows." if len(sampled) else ""
    return finished(grid(panels, 2, 36), heading("How many clusters?", note, width=700))
