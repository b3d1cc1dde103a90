"""How the drivers' shares differ between segments."""

import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.errors import InputError
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.intervals import WIDTH, interval_axis, interval_panel
from polars_ml.plotting.spec import (
    TOP,
    Figure,
    captioned,
    columns_for,
    field,
    fields,
    finished,
    grid,
    heading,
)
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, GREY, SIGNIFICANCE
from polars_ml.plotting.text import cut_note, folded, formatted, inert_column, widest
from polars_ml.steps.drivers.charts.rankings import driver_labels
from polars_ml.steps.drivers.charts.segments import MOST_PANELS, SegmentPanels

_VERDICTS = {True: f"Significant (p < {SIGNIFICANCE})", False: "Could be chance"}


def _tested(table: pl.DataFrame) -> pl.DataFrame:
    table = table.drop_nulls("difference")
    if table.is_empty():
        raise InputError(
            "no two of these segments have shares to compare",
            "the fit's warning gave the reason. Choose other segments, or fit on more rows.",
        )
    return table


@chart(
    "driver_differences",
    'pml.KeyDrivers("target", by="wave", bootstrap=1000)',
    check=lambda stage: _tested(stage.table("driver_differences")),
)
def driver_differences(stage: Stage, *, segment: object = None, top: int = TOP) -> Figure:
    """Each driver's difference in share between two segments, with its interval. A panel a pair.

    Parameters
    ----------
    segment
        One value of `by`, to compare with each other segment, or a list, to compare among
        themselves. By default each pair has a panel, up to the twelve that differ most surely.
    """
    known = SegmentPanels.of(stage)
    chosen = known.chosen(segment)
    sides = pl.col("segment", "other").is_in(chosen)
    wanted = pl.any_horizontal(sides) if len(chosen) == 1 else pl.all_horizontal(sides)
    table = _tested(stage.table("driver_differences").filter(wanted))
    every_pair = table.group_by("segment", "other", maintain_order=True).agg(pl.min("p_value"))
    pairs = every_pair.filter(pl.col("p_value").fill_null(1).rank("ordinal") <= MOST_PANELS)
    table = table.join(pairs, on=["segment", "other"], how="semi", maintain_order="left")
    drivers = table.sort(pl.col("difference").abs(), descending=True, maintain_order=True)["driver"]
    drivers = drivers.unique(maintain_order=True)
    labels = driver_labels(stage, drivers.head(whole_number("top", top)).to_list())
    table = table.filter(pl.col("driver").is_in(list(labels)))
    table = table.with_columns(
        inert_column("driver", table["driver"]),
        label=pl.col("driver").replace_strict(labels),
        text=pl.Series([formatted(value, "+.1%") for value in table["difference"]]),
        verdict=(pl.col("p_value").fill_null(1) < SIGNIFICANCE).replace_strict(_VERDICTS),
    )

    x, cut = interval_axis(table, "difference", "Difference in share", format="%")
    scale = {"domain": list(_VERDICTS.values()), "range": [BLUE, GREY]}
    percents = fields("difference:Q", "low:Q", "high:Q", format="+.2%")
    channels = {
        "color": field("verdict:N", scale=scale, legend={"orient": "bottom"}, title=None),
        "tooltip": [field("driver:N"), *percents, field("p_value:Q", format=".3g")],
    }
    columns = columns_for(pairs.height)
    panels = []
    for place, (first, second, _) in enumerate(pairs.rows()):
        rows = table.filter(segment=first, other=second).drop("segment", "other")
        part = interval_panel(
            rows, x, list(labels.values()), channels, has_labels=place % columns == 0
        )
        panels.append(captioned(part, first, folded(f"less {second}", WIDTH)))
    title = heading(
        f"How the drivers differ for {known.subject(list(known.values))}",
        "Lines are 95% intervals, each on its own.",
        "Significance allows for all comparisons (Holm).",
        cut,
        cut_note(len(labels), len(drivers), "the {} drivers that differ most"),
        cut_note(pairs.height, every_pair.height, "the clearest {} pairs"),
        width=WIDTH * columns + widest(labels.values()),
    )
    return finished(grid(panels, columns, 28, align="each"), title)
