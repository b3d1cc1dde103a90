"""Encode: one-hot columns for categories."""

from dataclasses import KW_ONLY

import polars as pl

from polars_ml.core.formula import FormulaStep, Outputs, Row
from polars_ml.core.hooks import UnknownOutputsError
from polars_ml.core.registry import step
from polars_ml.core.step import Applier, Fitted, Rewriter
from polars_ml.core.tables import Tables
from polars_ml.data.arguments import at_most, whole_number
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.intake import Doubt, Intake
from polars_ml.data.levels import MAX_LEVELS, Levels
from polars_ml.data.schema import Schema, is_category, is_number
from polars_ml.errors import InputError, quoted

_MOST_LEVELS = 10_000


@step("Encode")
class Encode(Rewriter, FormulaStep):
    """The step of `frame.ml.encode`, which describes the options."""

    columns: Columns | None = None
    _: KW_ONLY
    max_levels: int = MAX_LEVELS

    def __post_init__(self) -> None:
        super().__post_init__()
        most = whole_number("max_levels", self.max_levels, 2)
        at_most("max_levels", most, _MOST_LEVELS, "pass fewer: the rarest levels are pooled.")

    @property
    def intake(self) -> Intake:
        return Intake(
            max_levels=int(self.max_levels),
            text_by_default=True,
            any_text=True,
            by_column=True,
            doubts=Doubt.NONE,
        )

    def choose(self, columns: list[str], schema: Schema) -> Features:
        if self.columns is None:
            columns = [name for name in columns if is_category(schema[name])]
        if not columns:
            raise InputError(
                "there is no text, Categorical or Enum column to encode",
                f"name the columns that hold codes. The frame has {quoted(schema, 30)}.",
            )
        levels = {}
        for name in columns:
            dtype = schema[name]
            if not (is_category(dtype) or is_number(dtype)):
                raise InputError(
                    f"column {name!r} is {dtype}, which holds neither labels nor codes",
                    "make text of it first.",
                )
            # From the type alone, so that a lazy verb gives the columns of an eager one.
            if isinstance(dtype, pl.Enum) and 0 < len(dtype.categories) <= self.max_levels:
                levels[name] = Levels(tuple(dtype.categories))
        uncounted = tuple(name for name in columns if name not in levels)
        return Features(tuple(columns), {}, uncounted, levels)

    def learn(self, data: Dataset) -> Tables:
        return {}

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        if features.categories:
            raise UnknownOutputsError(
                "a lazy verb or an expression must know its columns, which for "
                f"{quoted(features.categories)} depend on the rows",
                "cast it to a `pl.Enum` of at most `max_levels` categories, or use "
                f"`frame.ml.fit(pml.Encode({list(features.columns)!r})).transform(frame)`.",
            )
        return dict.fromkeys(features.names, pl.UInt8())

    def outputs(self, fitted: Fitted) -> Schema:
        return self.expected_outputs(fitted.features, {})

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        return dict(zip(fitted.features.names, row.features, strict=True))

    def applier(self, fitted: Fitted) -> Applier:
        """The one-hot encoding by which every step reads a categorical column."""
        return lambda frame: fitted.features.numbers(frame).get_columns()
