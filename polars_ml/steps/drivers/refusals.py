"""Input that allows no analysis, or that almost surely answers another question."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from polars_ml.data import doubts
from polars_ml.data.dataset import Dataset
from polars_ml.errors import InputError, LimitError, TooFewRowsError, quoted
from polars_ml.numerics.arrays import Vector
from polars_ml.numerics.moments import measure
from polars_ml.steps.drivers.cautions import describe_gaps
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.grouping import Grouping
from polars_ml.steps.drivers.kernels.regression import correlations
from polars_ml.steps.drivers.methods import of_model
from polars_ml.steps.drivers.rows import Reader, Target
from polars_ml.steps.drivers.summary import Summary

if TYPE_CHECKING:
    from polars_ml.steps.drivers.regressions import Regressions
    from polars_ml.steps.drivers.step import KeyDrivers

MAX_BOOTSTRAP_WORK = 1e14  # Resamples × rows × terms².
MAX_LEARNED_SEGMENTS = 1_000
_COPY_SPARE_ROWS = 8  # With fewer beyond the terms, so close a fit may be chance.


def refuse_unusable(
    data: Dataset, reader: Reader, summary: Summary, designs: Sequence[Design]
) -> None:
    """Raise if the data as a whole allows no fit. One segment alone never stops the others."""
    needed = 2 + (0 if reader.segments.columns else len(designs[0].terms))
    if (n_rows := summary.n_rows.sum()) < needed:
        gaps = describe_gaps(data, reader, summary)
        raise TooFewRowsError(
            f"key drivers need more rows than terms, so at least {needed:,}, but "
            f"{n_rows:,} of {summary.moments.n_seen:,} rows can be used",
            f"{gaps}; fill the gaps or name fewer drivers."
            if gaps
            else "use more rows, or name fewer drivers.",
        )
    filled = [design for design in designs if design.n_rows]
    value = filled[0].mean[-1]
    target = reader.target
    if target.is_segment or any(each.std[-1] > 0 or each.mean[-1] != value for each in filled):
        return
    if target.at_least is None:
        shown = f"{value:g}" if target.event is None else "the same"
        raise InputError(
            f"target {target.name!r} is constant: it is {shown} in every usable row",
            "choose a target that varies, or check the filter that made the frame.",
        )
    raise InputError(
        f"target {target.name!r} is constant under `at_least={target.at_least}`: "
        f"{'every' if value else 'no'} usable row reaches it",
        "choose a threshold inside the target's range.",
    )


def refuse_long_work(step: "KeyDrivers", reader: Reader, designs: Sequence[Design]) -> None:
    """Refuse resamples, or learned models in so many segments, that would take hours."""
    n_terms = max(len(design.terms) for design in designs) + 1
    n_rows = sum(design.n_rows for design in designs)
    if step.bootstrap * n_rows * max(n_terms, 20) ** 2 > MAX_BOOTSTRAP_WORK:
        raise LimitError(
            f"{step.bootstrap:,} resamples of {n_rows:,} rows and {n_terms:,} terms would take "
            "too long",
            "ask for fewer, or use a sample of the rows, whose intervals will be wider.",
        )
    is_linear = of_model(None, step.method_names) == step.method_names
    if len(designs) > MAX_LEARNED_SEGMENTS and not is_linear:
        raise LimitError(
            f"`by` column {quoted(reader.segments.columns)} has {len(designs):,} values, but the "
            f"learned models take at most {MAX_LEARNED_SEGMENTS:,} segments",
            'pass `methods="linear"`, or merge some segments.',
        )


def refuse_unknown_labels(step: "KeyDrivers", data: Dataset, grouping: Grouping) -> None:
    """Refuse wording that fits nothing at all. One codebook may serve many analyses."""
    if step.labels and step.labels.keys().isdisjoint([*data.schema, *grouping.members]):
        raise InputError(
            f"`labels` names {quoted(step.labels)}, but no such column or driver",
            f"its keys are the drivers' names: {quoted(grouping.drivers)}.",
        )


def require_two_outcomes(name: str, values: Vector, summary: Summary) -> None:
    """Refuse a target that has a third value among these of its usable rows."""
    low = summary.moments.low[-1]
    high = summary.moments.high[-1]
    if (between := (values > low) & (values < high)).any():
        raise InputError(
            f"`logistic=True` needs a target with two values, but {name!r} "
            f"holds {low:g}, {values[between.argmax()]:g} and {high:g}",
            f"say which values count as a yes, as in `at_least={high:g}`.",
        )


def doubt_target(
    step: "KeyDrivers", data: Dataset, parts: Sequence["Regressions"], grouping: Grouping
) -> None:
    """Refuse a target that holds a code for "no answer", or whose copy is a default driver."""
    moments = parts[0].summary.moments
    extremes = (moments.low[-1], moments.high[-1])
    if step.at_least is not None:
        doubts.check_codes(data, step.target)
    elif (extremes[0] < 0 or extremes[1] > 10) and all(x.is_integer() for x in extremes):
        doubts.check_codes(data, step.target, *extremes)
    if not data.guessed:
        return
    column_of = {n: c for c in data.features.columns for n in data.features.names_in(c)}
    for name in _copies(parts, grouping) or _copies_of_uncut_target(step, data):
        if (column := column_of.get(name)) is not None and column not in data.named:
            doubts.doubt_copy(column, step.target)


def _copies(parts: Sequence["Regressions"], grouping: Grouping) -> list[str]:
    """The drivers that fit the target perfectly in every segment, and for every class."""
    designs = [
        design
        for part in parts
        for design in part.designs.values()
        if design.n_rows >= len(design.terms) + _COPY_SPARE_ROWS
    ]
    is_copy = np.full(len(grouping.drivers), bool(designs))
    for design in designs:
        if is_copy.any():
            is_copy &= design.regression().pearson()[0] ** 2 >= doubts.COPY_R2
    return [grouping.drivers[number] for number in np.flatnonzero(is_copy)]


def _copies_of_uncut_target(step: "KeyDrivers", data: Dataset) -> list[str]:
    if step.at_least is None:
        return []
    frame = data.sample_frame()
    target = Target(step.target).read(frame)
    copies = []
    for name, column in zip(data.features.names, data.features.read(frame), strict=True):
        both = measure([column, target], len(frame), None, cross=True)
        r2 = correlations(np.asarray(both.complete.cross))[0, 1] ** 2
        if r2 >= doubts.COPY_R2 and both.n_rows > _COPY_SPARE_ROWS:
            copies.append(name)
    return copies
