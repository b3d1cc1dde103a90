"""How the drivers add up to one row's prediction: a waterfall chart."""

from typing import Any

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
from polars_ml.plotting.rows import row_panel, text_column
from polars_ml.plotting.sampling import Frame
from polars_ml.plotting.spec import Figure, Spec, by_phrase, field, fields, finished, layer
from polars_ml.plotting.stage import Stage
from polars_ml.plotting.style import BLUE, FAINT, INK, RED
from polars_ml.plotting.text import common_style, distinct, folded, formatted
from polars_ml.steps.drivers.charts.rankings import EXAMPLE, wording_of
from polars_ml.steps.drivers.charts.segments import SegmentPanels


@chart("driver_effects", EXAMPLE)
def contributions(stage: Stage, frame: Frame, row: int = 0, *, top: int = 12) -> Figure:
    """A waterfall from the baseline to one row's prediction, with a step for each driver.

    `row` is the row's position in the frame. Drivers past the `top` largest are summed.
    """
    segments = SegmentPanels(stage)
    step = segments.step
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

    likeliest = explained.get("predicted_class")
    outcome = (
        f"{step.target} = {likeliest}" if likeliest else segments.outcome(list(segments.values))
    )
    within = " in the row's own segment" * bool(step.by)
    notes = [f"The baseline is the prediction at the drivers' means{within}."]
    if step.logistic:
        start = (1 + np.tanh(baseline / 2)) / 2  # The sigmoid, which cannot overflow in this form.
        end = explained["prediction"]
        notes.append(f"As a probability, it moves from {start:.1%} to {end:.1%}.")
    waterfall = _waterfall(baseline, amounts, labels, "Log-odds" if step.logistic else "Prediction")
    return finished(waterfall, f"Row {row:,}: the prediction of {outcome}", *notes)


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
    changes = [formatted(amount, f"+{style}") for amount in amounts]
    rows = pl.DataFrame(
        {
            "label": distinct(map(folded, ["Baseline", *labels, "Prediction"])),
            "contribution": [None, *amounts, None],
            "end": np.append(levels, levels[-1]),
            "text": [formatted(baseline, style), *changes, formatted(levels[-1], style)],
        }
    ).with_columns(
        start=pl.col("end").shift(),
        next=pl.col("label").shift(-1),
        effect=(pl.col("contribution") < 0).replace_strict({False: "Raises it", True: "Lowers it"}),
    )
    x = field(
        "end:Q",
        title=unit,
        scale={"domain": list(limits_of(levels)), "nice": False, "zero": False},
        axis={"tickCount": 5, "grid": False, "labelFlush": False},
        stack=None,
    )
    bar = {
        "x": x,
        "x2": field("start"),
        "color": by_phrase("effect", {"Raises it": BLUE, "Lowers it": RED}),
        "tooltip": fields("label:N", "contribution:Q"),
    }
    layers = [
        layer("rule", rows[:-1], {"x": x, "y2": field("next")}, color=FAINT),
        layer("bar", rows[1:-1], bar, height=16),
        layer("circle", rows[[0, -1]], {"x": x}, color=INK, size=80, opacity=1),
        text_column(rows, fontWeight={"expr": "datum.effect ? 'normal' : 'bold'"}),
    ]
    return row_panel(layers, rows["label"], 400)
