"""Apply fitted steps one after another, to a batch or inside a query."""

from collections.abc import Sequence

import polars as pl
import polars.selectors as cs

from polars_ml.core.step import Applier, Fitted, Transformer
from polars_ml.data.features import Schema, frame_of, present


def inputs_of(steps: Sequence[Fitted]) -> dict[str, Fitted]:
    """The numeric columns that the steps take from outside, each with the first step to use it."""
    inputs: dict[str, Fitted] = {}
    written: set[str] = set()
    for fitted in steps:
        for name in fitted.features.numeric:
            if name not in written:
                inputs.setdefault(name, fitted)
        written.update(fitted.outputs)
    return inputs


def reads_of(steps: Sequence[Fitted], schema: Schema) -> list[str]:
    """The columns of such a frame that applying the steps reads."""
    applied = [fitted.step for fitted in steps if isinstance(fitted.step, Transformer)]
    others = [name for step in applied for name in step.also_reads(schema)]
    return present([*inputs_of(steps), *others], schema)


def is_row_wise(steps: Sequence[Fitted]) -> bool:
    """Whether the steps may be applied to a frame a batch at a time."""
    return all(fitted.step.ROW_WISE for fitted in steps if isinstance(fitted.step, Transformer))


def shortened(steps: Sequence[Fitted]) -> tuple[Fitted, ...]:
    """Steps with the same effect, that make no columns just for the next step to consume."""
    kept: list[Fitted] = []
    for fitted in steps:
        step = fitted.step
        if kept and isinstance(step, Transformer) and step.can_absorb(fitted, kept[-1]):
            fitted = Fitted(step, fitted.tables, absorbed=kept.pop())
        kept.append(fitted)
    return tuple(kept)


def apply_steps(steps: Sequence[Fitted], frame: pl.DataFrame) -> pl.DataFrame:
    """The frame after the steps, with no check of its schema."""
    for fitted in steps:
        frame = fitted.apply(frame)
    return frame


def attach_lazily(
    frame: pl.LazyFrame,
    reads: list[str],
    compute: Applier,
    outputs: Schema,
    after: Schema,
    *,
    row_wise: bool,
) -> pl.LazyFrame:
    """Add `compute`'s outputs to a query, giving a frame with the schema `after`.

    Unless it is row-wise, `compute` sees all rows at once, whatever filter or slice follows.
    """
    before = frame.collect_schema()
    packed = "outputs"
    while packed in before or packed in outputs:
        packed += "_"

    def pack(rows: pl.Series) -> pl.Series:
        return frame_of(compute(rows.struct.unnest())).to_struct()

    # Unnesting in the same expression would call the function once for each field.
    results = pl.struct(cs.by_name(reads)).map_batches(
        pack, pl.Struct(outputs), is_elementwise=row_wise
    )
    return (
        frame.with_columns(results.alias(packed))
        .drop(cs.by_name([name for name in outputs if name in before]))
        .unnest(packed)
        .select(cs.by_name(list(after)))
    )
