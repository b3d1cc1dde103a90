"""How the drivers' shares differ between segments."""

import polars as pl

from polars_ml.errors import InputError
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.rows import TOP, interval_axis, interval_panel, labelled, largest
from polars_ml.plotting.spec import Figure, by_phrase, captioned, field, fields, finished, grid
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, GREY, SIGNIFICANCE
from polars_ml.plotting.text import folded, formatted
from polars_ml.steps.drivers.charts.rankings import wording_of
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
    known = SegmentPanels(stage)
    chosen = known.chosen(segment)
    sides = pl.col("segment", "other").is_in(chosen)
    wanted = pl.any_horizontal(sides) if len(chosen) == 1 else pl.all_horizontal(sides)
    table = _tested(stage.table("driver_differences").filter(wanted))
    size = pl.col("difference").abs()
    # Adjusted p-values would not do: among many pairs, most are tied at 1.
    evidence = (size / (pl.col("high") - pl.col("low"))).max()
    pairs = table.group_by("segment", "other", maintain_order=True).agg(evidence=evidence)
    pairs, pairs_cut = largest(pairs, "evidence", MOST_PANELS, "the clearest {} pairs")
    table = table.join(pairs, on=["segment", "other"], how="semi", maintain_order="left")
    drivers = table.group_by("driver", maintain_order=True).agg(size=size.max())
    drivers = drivers.sort("size", descending=True, maintain_order=True)
    drivers, drivers_cut = largest(drivers, "size", top, "the {} drivers that differ most")
    table = labelled(table.drop("label"), drivers["driver"], wording_of(stage))
    table = table.with_columns(
        text=pl.Series([formatted(value, "+.1%") for value in table["difference"]]),
        verdict=(pl.col("p_value").fill_null(1) < SIGNIFICANCE).replace_strict(_VERDICTS),
    )

    x, axis_cut = interval_axis(table, "difference", "Difference in share", format="%")
    percents = fields("difference:Q", "low:Q", "high:Q", format="+.2%")
    channels = {
        "color": by_phrase("verdict", {_VERDICTS[True]: BLUE, _VERDICTS[False]: GREY}),
        "tooltip": [field("driver:N"), *percents, field("p_value:Q", format=".3g")],
    }
    panels = []
    for first, second, _ in pairs.rows():
        part = interval_panel(
            table.filter(segment=first, other=second), x, table["label"], channels
        )
        panels.append(captioned(part, first, folded(f"minus {second}", part["width"])))
    return finished(
        grid(panels),
        f"How the drivers differ for {known.subject(list(known.values))}",
        "Lines are 95% intervals, each on its own.",
        "Significance allows for all comparisons (Holm).",
        axis_cut,
        drivers_cut,
        pairs_cut,
    )
