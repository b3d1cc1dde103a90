"""The heat map of a profile."""

import polars as pl

from polars_ml.core.clusters import Clusterer, cluster_column
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.legend import ClusterLegend
from polars_ml.plotting.profiles import profile_table
from polars_ml.plotting.rows import TOP, largest
from polars_ml.plotting.spec import Figure, finished
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import MOST_IN_LEGEND, SIGNIFICANCE
from polars_ml.plotting.text import listed, shortened


@chart("group_profiles", 'pml.Profile("group")')
def group_profiles(stage: Stage, *, top: int = TOP) -> Figure:
    """A heat map of each group's means and its levels' shares, with significant cells marked."""
    table = stage.table("group_profiles")
    by = stage.fitted.step.roles()["by"]
    captions = _captions(stage, by)
    sizes = table.group_by("group", maintain_order=True).agg(pl.max("n_rows"))
    shown, left_out = largest(sizes, "n_rows", MOST_IN_LEGEND, "the largest {} groups")
    headings = {group: (captions.get(group, group), f"{size:,}") for group, size in shown.rows()}
    arrow = (
        pl.when(pl.col("mean") > pl.col("overall_mean")).then(pl.lit(" ▲")).otherwise(pl.lit(" ▼"))
    )
    cells = table.select(
        "group",
        "mean",
        "overall_mean",
        "z",
        "p_value",
        feature=pl.concat_str("feature", "level", separator="=", ignore_nulls=True),
        is_share=pl.col("level").is_not_null(),
        mark=pl.when(pl.col("p_value") < SIGNIFICANCE).then(arrow),
    )
    total = f"{sizes['n_rows'].sum():,}"
    shaded, cut = profile_table(cells, "group", headings, total, "Group and its rows", top)
    untested = table.group_by("feature", maintain_order=True).agg(pl.col("p_value").is_null().all())
    names = [shortened(name, 30) for name in untested.filter("p_value")["feature"]]
    marks = f"▲ and ▼ mark those above and below the rest (p < {SIGNIFICANCE}, Holm-adjusted)."
    return finished(
        shaded,
        f"Profile by {by}",
        "Means, and each level's share of the group." if cells["is_share"].any() else "Means.",
        marks * (len(names) < untested.height),
        f"Not tested: {listed(names)}." * bool(names),
        cut,
        left_out,
    )


def _captions(stage: Stage, by: str) -> dict[str | None, str]:
    """The groups that go by another text than their own: missing ones, and named clusters."""
    captions: dict[str | None, str] = {None: "(missing)"}
    for fitted in stage.before:
        if isinstance(fitted.step, Clusterer) and cluster_column(fitted) == by:
            captions |= {str(n): label for n, label in ClusterLegend(fitted).labels.items()}
    return captions


CHARTS = (group_profiles,)
