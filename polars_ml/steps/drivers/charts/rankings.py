"""The part of a key-driver analysis that one chart shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import polars as pl

from polars_ml.data.arguments import one_of, whole_number
from polars_ml.data.schema import unique
from polars_ml.errors import InputError, quoted
from polars_ml.plotting.spec import Figure, Spec, captioned, field, fields, finished, grid
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, GREY, RED
from polars_ml.plotting.text import cut_note, distinct, folded, formatted, inert_column, widest
from polars_ml.steps.drivers.charts.segments import MOST_PANELS, SegmentPanels

EXAMPLE = 'pml.KeyDrivers("target")'
METHOD_TITLES = {
    "pearson": "Pearson\ncorrelation",
    "std_coef": "Std.\ncoefficient",
    "usefulness": "Usefulness\n(R² lost)",
    "lmg": "Shapley\n(LMG)",
    "johnson": "Johnson\nweights",
    "rf_gini": "Forest\nimpurity",
    "permutation": "Forest\npermutation",
    "xgboost": "XGBoost\ngain",
    "nn_permutation": "Network\npermutation",
    "beta_squared": "Squared\nbeta",
}
# The wording, colour and shape of each direction. A group or a category has none.
_DIRECTIONS = {
    1: ("Raises it", BLUE, "triangle-up"),
    -1: ("Lowers it", RED, "triangle-down"),
    0: ("No clear direction", GREY, "circle"),
    None: ("No single direction", "#cccccc", "square"),
}


@dataclass(frozen=True)
class Rankings:
    """The leading drivers under one method, in the segments to draw."""

    rows: pl.DataFrame  # One per segment and driver, leading drivers first.
    segments: list[str | None]
    subject: str
    method: str
    r2_name: str
    notes: list[str]

    @classmethod
    def of(cls, stage: Stage, method: str | None, segment: object, top: int) -> Self:
        """Choose from a fitted step. Drivers are ordered by their mean share over the segments."""
        known = SegmentPanels.of(stage)
        method = _chosen_method(stage, method)
        everything = _shares(stage, method)
        segments, notes = _largest(_in_segments(everything, known.chosen(segment)), method)
        rows = _leading(stage, _in_segments(everything, segments), whole_number("top", top))
        n_drivers = everything["driver"].n_unique()
        notes.append(cut_note(rows["driver"].n_unique(), n_drivers, "the top {} drivers"))
        if len(segments) == 1:
            parts = [known.described(segments[0]), ", ".join(_fit_of(rows, known.step.r2_name))]
            notes.insert(0, f"{': '.join(filter(None, parts))}.")
        return cls(rows, segments, known.subject(segments), method, known.step.r2_name, notes)

    @property
    def labels(self) -> list[str]:
        """The drivers' labels, in order."""
        return unique(self.rows["label"].to_list())

    @property
    def label_width(self) -> float:
        """The room that the labels take beside a panel."""
        return widest(self.labels)

    @property
    def method_note(self) -> str:
        """The sentence that names the method."""
        return "Method: {}.".format(METHOD_TITLES[self.method].replace("\n", " "))

    def by_direction(self) -> Spec:
        """The colour and shape channels for a driver's direction."""
        drawn = set(self.rows.drop_nulls("share")["direction"])
        looks = [look for direction, look in _DIRECTIONS.items() if direction in drawn]
        effects, colours, shapes = map(list, zip(*looks, strict=True))
        options: Spec = {"legend": {"orient": "bottom"}, "title": None}
        return {
            "color": field("effect:N", scale={"domain": effects, "range": colours}, **options),
            "shape": field("effect:N", scale={"domain": effects, "range": shapes}, **options),
        }

    def tooltip(self, *shares: str) -> list[Spec]:
        """The tooltip of a driver's mark, with these further shares."""
        percents = fields("share:Q", *shares, format=".2%")
        return [*fields("driver:N", "rank:Q"), *percents, field("mean:Q", format=".4~r")]

    def arranged(
        self,
        rows: pl.DataFrame,
        draw: Callable[[int, pl.DataFrame], Spec],
        title: Spec,
        columns: int,
    ) -> Figure:
        """One panel for each segment, which `draw` makes from its place and its rows."""
        if len(self.segments) == 1:
            return finished(draw(0, _inert(rows)), title)
        panels = []
        for place, segment in enumerate(self.segments):
            part = _inert(rows.filter(segment=segment))
            note = "\n".join(_fit_of(part, self.r2_name))
            panels.append(captioned(draw(place, part), str(segment), note))
        return finished(grid(panels, columns, 24, align="each"), title)


def wording_of(stage: Stage) -> dict[str, str | None]:
    """Each driver's wording from `labels`, if the fit was given any."""
    return dict(stage.table("driver_rankings")["driver", "label"].rows())


def driver_labels(stage: Stage, drivers: list[str]) -> dict[str, str]:
    """Each driver's wording from `labels`, or else its name, folded to fit beside a panel."""
    wording = wording_of(stage)
    labels = distinct(folded(wording.get(name) or name) for name in drivers)
    return dict(zip(drivers, labels, strict=True))


def _inert(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows for a chart's data. This comes last, since two names may become alike."""
    return rows.drop("segment", "driver").hstack([inert_column("driver", rows["driver"])])


def _chosen_method(stage: Stage, asked: str | None) -> str:
    methods = unique(stage.table("driver_importance")["method"])
    if asked is not None:
        one_of("method", asked, methods)
        return asked
    ranked_by = stage.table("driver_rankings")["ranked_by"].drop_nulls()  # Empty in format 1.
    return str(ranked_by.first() or ("lmg" if "lmg" in methods else methods[0]))


def _shares(stage: Stage, method: str) -> pl.DataFrame:
    """Every segment's drivers, with their shares under one method."""
    rows = stage.table("driver_rankings").select(
        "segment", "driver", "direction", "mean", "r2", "n_rows", "n_respondents"
    )
    # After a Standardize every mean is 0, which says nothing of how a driver is rated.
    axes = {name: stage.axis(name) for name in unique(rows.drop_nulls("mean")["driver"])}
    means = [
        None if mean is None else axes[name].offset + axes[name].unit * mean
        for name, mean in rows["driver", "mean"].rows()
    ]
    effects = [_DIRECTIONS[direction][0] for direction in rows["direction"]]
    shares = stage.table("driver_importance").filter(method=method)
    return rows.with_columns(
        mean=pl.Series(means, dtype=pl.Float64), effect=pl.Series(effects)
    ).join(
        shares.select("segment", "driver", "rank", "share", "share_low", "share_high"),
        on=["segment", "driver"],
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )


def _in_segments(rows: pl.DataFrame, segments: list[str | None]) -> pl.DataFrame:
    return rows.filter(pl.col("segment").is_in(segments, nulls_equal=True))


def _leading(stage: Stage, rows: pl.DataFrame, top: int) -> pl.DataFrame:
    """The rows of the top drivers, in order and with their labels."""
    sizes = pl.col("n_rows").filter(pl.col("share").is_not_null())
    mean_share = ((pl.col("n_rows") * pl.col("share")).sum() / sizes.sum()).fill_nan(None)
    order = rows.group_by("driver", maintain_order=True).agg(weight=mean_share)
    order = order.sort("weight", descending=True, nulls_last=True, maintain_order=True)
    labels = driver_labels(stage, order["driver"].head(top).to_list())
    leaders = pl.DataFrame({"driver": list(labels), "label": list(labels.values())})
    return leaders.join(rows, on="driver", maintain_order="left_right")


def _largest(rows: pl.DataFrame, method: str) -> tuple[list[str | None], list[str]]:
    """The segments to draw, and what the chart must say about the others."""
    sizes = rows.group_by("segment", maintain_order=True).agg(
        pl.col("n_rows").first(), fitted=pl.col("share").is_not_null().any()
    )
    fitted = sizes.filter("fitted")
    empty = sizes.filter(~pl.col("fitted"))["segment"].drop_nulls()
    if not fitted.height:
        raise InputError(
            f"the method {method!r} has no results to draw"
            + f" in {quoted(empty)}" * bool(len(empty)),
            "the fit's warning gave the reason. Choose another `method`, or fit on more rows.",
        )
    largest = fitted.filter(pl.col("n_rows").rank("ordinal", descending=True) <= MOST_PANELS)
    names = "; ".join(empty[:3]) + "…" * (len(empty) > 3)
    return largest["segment"].to_list(), [
        cut_note(largest.height, fitted.height, "the largest {} segments"),
        f"No results for: {names}." * bool(len(empty)),
    ]


def _fit_of(rows: pl.DataFrame, r2_name: str) -> list[str]:
    """A segment's fit and rows, and then its respondents if they are known."""
    r2, n_rows, n_respondents = rows["r2", "n_rows", "n_respondents"].row(0)
    fit = f"{r2_name} = {formatted(r2, '.2f')}, {n_rows:,} rows"
    return [fit] if n_respondents is None else [fit, f"{n_respondents:,} respondents"]
