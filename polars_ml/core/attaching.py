"""How output columns join a frame, a query or a schema. They never overwrite another column."""

from collections.abc import Collection

import polars as pl
import polars.selectors as cs

from polars_ml.config import Carried
from polars_ml.core.step import Applier
from polars_ml.data.schema import Schema, frame_of
from polars_ml.errors import InputError


def schema_after(schema: Schema, outputs: Schema, consumed: Collection[str], owner: str) -> Schema:
    """The schema with `owner`'s outputs in. Each takes the place of a consumed namesake."""
    consumed = set(consumed)
    for name in outputs:
        if name in schema and name not in consumed:
            raise InputError(
                f"{owner} would add the column {name!r}, but the frame already has one",
                f"drop it with `frame.drop({name!r})`, rename it, or give the step a `prefix` "
                "if it takes one.",
            )
    kept = {n: dtype for n, dtype in schema.items() if n not in consumed or n in outputs}
    return {**kept, **outputs}


def attach(
    frame: pl.DataFrame, outputs: list[pl.Series], consumed: Collection[str]
) -> pl.DataFrame:
    """The frame with the outputs in, as `schema_after` describes it."""
    if not consumed:
        return frame.hstack(outputs)
    consumed = set(consumed)
    new = {series.name: series for series in outputs}
    kept = [
        new.pop(series.name, series)
        for series in frame.get_columns()
        if series.name not in consumed or series.name in new
    ]
    return frame_of([*kept, *new.values()])


def packed(reads: list[str], compute: Applier, outputs: Schema, *, row_wise: bool) -> pl.Expr:
    """A struct of `compute`'s outputs.

    Unless it is row-wise, `compute` sees all rows at once, whatever filter or slice follows.
    """

    def pack(rows: pl.Series) -> pl.Series:
        return frame_of(compute(rows.struct.unnest())).to_struct()

    rows = pl.struct(cs.by_name(reads))
    return rows.map_batches(Carried(pack), pl.Struct(outputs), is_elementwise=row_wise)


def attach_lazily(
    frame: pl.LazyFrame,
    reads: list[str],
    compute: Applier,
    outputs: Schema,
    after: Schema,
    *,
    row_wise: bool,
) -> pl.LazyFrame:
    """Add `compute`'s outputs to a query, giving a frame with the schema `after`."""
    before = frame.collect_schema()
    name = "outputs"
    while name in before or name in outputs:
        name += "_"
    # Unnesting in the same expression would call the function once for each field.
    return (
        frame.with_columns(packed(reads, compute, outputs, row_wise=row_wise).alias(name))
        .drop(cs.by_name([output for output in outputs if output in before]))
        .unnest(name)
        .select(cs.by_name(list(after)))
    )
