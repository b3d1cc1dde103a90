"""The part of a key-driver analysis that one chart shows."""

from collections.abc import Callable

import polars as pl

from polars_ml.data.arguments import one_of
from polars_ml.data.schema import unique
from polars_ml.errors import InputError, quoted
from polars_ml.plotting.rows import labelled, largest
from polars_ml.plotting.spec import Spec, by_phrase, captioned, field, fields, grid
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, GREY, RED
from polars_ml.plotting.text import formatted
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


class Rankings:
    """The leading drivers under one method, in the segments to draw.

    `rows` has one per segment and driver, in the order of the drivers' mean shares.
    """

    def __init__(self, stage: Stage, method: str | None, segment: object, top: int) -> None:
        known = SegmentPanels(stage)
        method = _chosen_method(stage, method)
        everything = _shares(stage, method)
        self.segments, notes = _drawn(_in_segments(everything, known.chosen(segment)), method)
        self.rows, cut = _leading(stage, _in_segments(everything, self.segments), top)
        self.subject = known.subject(self.segments)
        self.method_note = "Method: {}.".format(METHOD_TITLES[method].replace("\n", " "))
        self.notes = [*notes, cut]
        self._r2_name = known.step.r2_name
        if len(self.segments) == 1:
            parts = [known.described(self.segments[0]), ", ".join(self._fit_of(self.rows))]
            self.notes.insert(0, f"{': '.join(filter(None, parts))}.")

    @staticmethod
    def by_direction(rows: pl.DataFrame) -> Spec:
        """The colour and shape channels for the directions of these drivers."""
        drawn = set(rows.drop_nulls("share")["direction"])
        looks = [look for direction, look in _DIRECTIONS.items() if direction in drawn]
        return {
            "color": by_phrase("effect", {effect: colour for effect, colour, _ in looks}),
            "shape": by_phrase("effect", {effect: shape for effect, _, shape in looks}),
        }

    @staticmethod
    def tooltip(*shares: str) -> list[Spec]:
        """The tooltip of a driver's mark, with these further shares."""
        percents = fields("share:Q", *shares, format=".2%")
        return [*fields("driver:N", "rank:Q"), *percents, field("mean:Q", format=".4~r")]

    def arranged(
        self, rows: pl.DataFrame, draw: Callable[[pl.DataFrame], Spec], columns: int | None = None
    ) -> Spec:
        """One panel for each segment, which `draw` makes from its part of the rows."""
        if len(self.segments) == 1:
            return draw(rows)
        panels = []
        for segment in self.segments:
            note = "\n".join(self._fit_of(self.rows.filter(segment=segment)))
            panels.append(captioned(draw(rows.filter(segment=segment)), str(segment), note))
        return grid(panels, columns)

    def _fit_of(self, rows: pl.DataFrame) -> list[str]:
        """A segment's fit and rows, and then its respondents if they are known."""
        r2, n_rows, n_respondents = rows["r2", "n_rows", "n_respondents"].row(0)
        fit = f"{self._r2_name} = {formatted(r2, '.2f')}, {n_rows:,} rows"
        return [fit] if n_respondents is None else [fit, f"{n_respondents:,} respondents"]


def wording_of(stage: Stage) -> dict[str, str]:
    """The drivers' wording from `labels`, if the fit was given any."""
    return dict(stage.table("driver_rankings")["driver", "label"].drop_nulls().rows())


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


def _leading(stage: Stage, rows: pl.DataFrame, top: int) -> tuple[pl.DataFrame, str]:
    """The rows of the top drivers, in order and with their labels, and a note if there are more."""
    sizes = pl.col("n_rows").filter(pl.col("share").is_not_null())
    mean_share = ((pl.col("n_rows") * pl.col("share")).sum() / sizes.sum()).fill_nan(None)
    order = rows.group_by("driver", maintain_order=True).agg(weight=mean_share)
    order = order.sort("weight", descending=True, nulls_last=True, maintain_order=True)
    shown, cut = largest(order, "weight", top, "the top {} drivers")
    return labelled(rows, shown["driver"], wording_of(stage)), cut


def _drawn(rows: pl.DataFrame, method: str) -> tuple[list[str | None], list[str]]:
    """The segments to draw, and what the chart must say about the others."""
    sizes = rows.group_by("segment", maintain_order=True).agg(
        pl.col("n_rows").first(), fitted=pl.col("share").is_not_null().any()
    )
    empty = sizes.remove("fitted")["segment"].drop_nulls()
    shown, cut = largest(sizes.filter("fitted"), "n_rows", MOST_PANELS, "the largest {} segments")
    if not shown.height:
        raise InputError(
            f"the method {method!r} has no results to draw"
            + f" in {quoted(empty)}" * bool(len(empty)),
            "the fit's warning gave the reason. Choose another `method`, or fit on more rows.",
        )
    names = "; ".join(empty[:3]) + "…" * (len(empty) > 3)
    return shown["segment"].to_list(), [cut, f"No results for: {names}." * bool(len(empty))]
