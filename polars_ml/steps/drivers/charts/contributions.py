"""How the drivers add up to one row's prediction: a waterfall chart."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_ml.core.chain import Chain
from polars_ml.data.arguments import whole_number
from polars_ml.data.foreign import as_frame
from polars_ml.data.schema import schema_of
from polars_ml.errors import InputError
from polars_ml.plotting.canvas import limits_of
from polars_ml.plotting.declaration import chart
from polars_ml.plotting.sampling import Frame
from polars_ml.plotting.spec import (
    Figure,
    Spec,
    field,
    fields,
    finished,
    heading,
    layer,
    panel,
    row_axis,
    row_height,
)
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, FAINT, INK, RED
from polars_ml.plotting.text import common_style, distinct, folded, formatted, widest
from polars_ml.steps.drivers.charts.rankings import EXAMPLE, wording_of
from polars_ml.steps.drivers.charts.segments import SegmentPanels

if TYPE_CHECKING:
    from polars_ml.steps.drivers import KeyDrivers

_WIDTH = 400


@chart("driver_effects", EXAMPLE)
def contributions(stage: Stage, frame: Frame, row: int = 0, *, top: int = 12) -> Figure:
    """A waterfall from the baseline to one row's prediction, with a step for each driver.

    `row` is the row's position in the frame. Drivers past the `top` largest are summed.
    """
    step = cast("KeyDrivers", stage.fitted.step)
    chain = Chain([*stage.before, stage.fitted])
    answers = _row_of(chain, frame, whole_number("row", row, 0))
    explained = step.explain(chain, answers).row(0, named=True)
    baseline = explained["baseline"]
    parts = explained["contributions"]
    if baseline is None:
        raise InputError(
            f"row {row} has no prediction, since the model has no fit for its segment",
            "choose a row from one of the segments in `driver_rankings`.",
        )
    names = sorted(parts, key=lambda name: abs(parts[name]), reverse=True)
    shown = names[: whole_number("top", top)]
    wording = wording_of(stage)
    known = answers.row(0, named=True)
    labels = [_with_answer(wording.get(name) or name, known, name) for name in shown]
    amounts = [parts[name] for name in shown]
    if rest := names[len(shown) :]:
        labels.append(f"{len(rest):,} other driver{'s' * (len(rest) > 1)}")
        amounts.append(sum(parts[name] for name in rest))

    segments = SegmentPanels.of(stage)
    likeliest = explained.get("predicted_class")
    outcome = (
        f"{step.target} = {likeliest}" if likeliest else segments.outcome(list(segments.values))
    )
    notes = ["The baseline is the prediction at the drivers' means."]
    if step.logistic:
        start = (1 + np.tanh(baseline / 2)) / 2  # The sigmoid, which cannot overflow in this form.
        end = explained["prediction"]
        notes.append(f"As a probability, it moves from {start:.1%} to {end:.1%}.")
    waterfall = _waterfall(baseline, amounts, labels, "Log-odds" if step.logistic else "Prediction")
    width = _WIDTH + widest(map(folded, labels))
    return finished(
        waterfall, heading(f"Row {row:,}: the prediction of {outcome}", *notes, width=width)
    )


def _row_of(chain: Chain, frame: Frame, row: int) -> pl.DataFrame:
    """The columns that the model reads, so that a frame it has scored already will do."""
    frame = as_frame(frame)
    rows = frame.lazy().slice(row, 1).select(cs.by_name(chain.reads(schema_of(frame)))).collect()
    if rows.is_empty():
        raise InputError(f"the frame has no row {row:,}", "`row` is a position, counted from 0.")
    return rows


def _with_answer(label: str, answers: dict[str, Any], name: str) -> str:
    """A driver's label with the row's own value, if it has a single one."""
    value = answers.get(name, [])
    if isinstance(value, list):
        return label
    if value is None or value != value:
        return f"{label} (missing)"
    return f"{label} = {value:,.6g}" if isinstance(value, float) else f"{label} = {value}"


def _waterfall(baseline: float, amounts: list[float], labels: list[str], unit: str) -> Spec:
    levels = np.cumsum([baseline, *amounts])
    style = common_style(pl.Series(amounts))
    first, *labels, last = distinct(map(folded, ["Baseline", *labels, "Prediction"]))
    steps = pl.DataFrame(
        {
            "label": labels,
            "contribution": amounts,
            "start": levels[:-1],
            "end": levels[1:],
            "effect": ["Lowers it" if amount < 0 else "Raises it" for amount in amounts],
            "text": [formatted(amount, f"+{style}") for amount in amounts],
        }
    )
    totals = levels[[0, -1]]
    ends = pl.DataFrame(
        {"label": [first, last], "end": totals, "text": [formatted(x, style) for x in totals]}
    )
    links = pl.DataFrame({"label": [first, *labels], "next": [*labels, last], "end": levels})
    rows = [first, *labels, last]
    x = field(
        "end:Q",
        title=unit,
        scale={"domain": list(limits_of(levels)), "nice": False, "zero": False},
        axis={"tickCount": 5, "grid": False, "labelFlush": False},
        stack=None,
    )
    at = {"x": x, "y": row_axis("label", rows)}
    looks = {"domain": ["Raises it", "Lowers it"], "range": [BLUE, RED]}
    bar = {
        "x2": field("start"),
        "color": field("effect:N", scale=looks, legend={"orient": "bottom"}, title=None),
        "tooltip": fields("label:N", "contribution:Q"),
    }
    right = _WIDTH + 8 + widest([*steps["text"], *ends["text"]])
    text = {**at, "x": {"value": right}, "text": field("text:N")}
    layers = [
        layer("rule", links, {**at, "y2": field("next")}, color=FAINT),
        layer("bar", steps, at | bar, height=16),
        layer("circle", ends, at, color=INK, size=80, opacity=1),
        layer("text", steps, text, align="right"),
        layer("text", ends, text, align="right", fontWeight="bold"),
    ]
    return panel(layers, _WIDTH, row_height(rows) * len(rows))
