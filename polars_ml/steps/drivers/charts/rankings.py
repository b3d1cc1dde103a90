"""The part of a key-driver analysis that one chart shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import polars as pl

from polars_ml.data.arguments import one_of, whole_number
from polars_ml.data.features import unique
from polars_ml.errors import InputError, quoted
from polars_ml.plotting.spec import Figure, Spec, captioned, field, fields, finished, grid
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, RED
from polars_ml.plotting.text import cut_note, figure, inert_column, labels_for, shortened, widest
from polars_ml.steps.drivers.labels import as_text

if TYPE_CHECKING:
    from polars_ml.steps.drivers import KeyDrivers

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
MOST_SEGMENTS = 12
_EFFECTS = {1: "Raises it", -1: "Lowers it", 0: "No single direction"}
_COLOURS = {1: BLUE, -1: RED, 0: "#999999"}
_SHAPES = {1: "triangle-up", -1: "triangle-down", 0: "circle"}


@dataclass(frozen=True)
class Rankings:
    """The leading drivers under one method, in the segments to draw."""

    step: "KeyDrivers"
    rows: pl.DataFrame  # One per segment and driver, leading drivers first.
    segments: list[str | None]
    target: str
    method: str
    notes: list[str]

    @classmethod
    def of(cls, stage: Stage, method: str | None, segment: object, top: int) -> "Rankings":
        """Choose from a fitted step. Drivers are ordered by their mean share over the segments."""
        top = whole_number("top", top)
        step = cast("KeyDrivers", stage.fitted.step)
        method = step.ranking_method if method is None else method
        one_of("method", method, step.method_names)
        everything = _shares(stage, method)
        segments, notes = _segments(everything, step, segment, method)
        rows = _leading(everything.filter(pl.col("segment").is_in(segments, nulls_equal=True)), top)
        counts = rows["driver"].n_unique(), everything["driver"].n_unique()
        notes.append(cut_note(*counts, "the top {} drivers"))
        if len(segments) == 1:
            part = "" if step.by is None else f"{shortened(step.by, 30)} = {_name(segments[0])}: "
            notes.insert(0, f"{part}{_fit_of(rows, step)}.")
        target = shortened(step.target, 36)
        if step.at_least is not None:
            target += f" of {step.at_least:g} or more"
        if len(segments) > 1:
            target += f", by {shortened(str(step.by), 24)}"
        return cls(step, rows, segments, target, method, notes)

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

    def colour(self) -> Spec:
        """The colour channel for a driver's direction."""
        return self._by_effect(_COLOURS)

    def shape(self) -> Spec:
        """The shape channel for a driver's direction."""
        return self._by_effect(_SHAPES)

    def _by_effect(self, looks: dict[int, str]) -> Spec:
        found = set(self.rows["effect"].to_list())
        signs = [sign for sign, effect in _EFFECTS.items() if effect in found]
        scale = {"domain": [_EFFECTS[s] for s in signs], "range": [looks[s] for s in signs]}
        return field("effect:N", scale=scale, legend={"orient": "bottom"}, title=None)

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
        panels, names = [], labels_for(map(str, self.segments), 26)
        for place, (segment, name) in enumerate(names.items()):
            part = _inert(rows.filter(segment=segment))
            panels.append(captioned(draw(place, part), name, _fit_of(part, self.step)))
        return finished(grid(panels, columns, 24, align="each"), title)


def _inert(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows for a chart's data. This comes last, since two names may become alike."""
    return rows.drop("segment", "driver").hstack([inert_column("driver", rows["driver"])])


def _shares(stage: Stage, method: str) -> pl.DataFrame:
    """Every segment's drivers, with their shares under one method."""
    rows = stage.table("driver_rankings")["segment", "driver", "direction", "mean", "r2", "n_rows"]
    # After a Standardize every mean is 0, which says nothing of how a driver is rated.
    means = [
        None if mean is None else stage.unscaled(name, mean)[0]
        for name, mean in rows["driver", "mean"].rows()
    ]
    shares = stage.table("driver_importance").filter(method=method)
    return rows.with_columns(
        mean=pl.Series(means, dtype=pl.Float64),
        effect=pl.col("direction").fill_null(0).replace_strict(_EFFECTS),
    ).join(
        shares.select("segment", "driver", "rank", "share", "share_low", "share_high"),
        on=["segment", "driver"],
        nulls_equal=True,
        maintain_order="left",
    )


def _leading(rows: pl.DataFrame, top: int) -> pl.DataFrame:
    """The rows of the top drivers, in order and with their labels."""
    weight = pl.col("n_rows") * pl.col("share")
    order = rows.group_by("driver", maintain_order=True).agg(weight=weight.sum())
    drivers = order.sort("weight", descending=True, maintain_order=True)["driver"].head(top)
    labels = pl.DataFrame({"driver": drivers, "label": list(labels_for(drivers).values())})
    return labels.join(rows, on="driver", maintain_order="left_right")


def _segments(
    rows: pl.DataFrame, step: "KeyDrivers", asked: object, method: str
) -> tuple[list[str | None], list[str]]:
    """The segments to draw, and what the chart must say about the others."""
    sizes = rows.group_by("segment", maintain_order=True).agg(
        pl.col("n_rows").first(), fitted=pl.col("share").is_not_null().any()
    )
    if asked is not None:
        if step.by is None:
            raise InputError("`segment` was given, but the model has none", "fit it with `by=`.")
        several = (
            list(asked) if isinstance(asked, list | tuple | set | range | pl.Series) else [asked]
        )
        wanted = [as_text(pl.Series([value]))[0] for value in several]
        for value in wanted or [asked]:
            one_of("segment", value, sizes["segment"])
        sizes = sizes.filter(pl.col("segment").is_in(wanted))
    fitted, empty = sizes.filter("fitted"), sizes.filter(~pl.col("fitted"))["segment"]
    if not fitted.height:
        raise InputError(
            f"the method {method!r} has no results to draw"
            + ("" if step.by is None else f" in {quoted(empty)}"),
            "the fit's warning gave the reason. Choose another `method`, or fit on more rows.",
        )
    largest = fitted.filter(pl.col("n_rows").rank("ordinal", descending=True) <= MOST_SEGMENTS)
    names = ", ".join(_name(name) for name in empty[:3]) + "…" * (len(empty) > 3)
    return largest["segment"].to_list(), [
        cut_note(largest.height, fitted.height, "the largest {} segments"),
        f"No results for: {names}." * bool(len(empty)),
    ]


def _name(segment: str | None) -> str:
    return shortened(segment or "", 30)


def _fit_of(rows: pl.DataFrame, step: "KeyDrivers") -> str:
    return f"{step.r2_name} = {figure(rows['r2'][0], '.2f')}, {rows['n_rows'][0]:,} rows"
