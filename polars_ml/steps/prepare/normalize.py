"""Normalize: rescale or centre each row across its columns."""

from dataclasses import KW_ONLY
from typing import Literal

from polars_ml.core.formula import Outputs, Row, Term, total, when
from polars_ml.core.registry import step
from polars_ml.core.step import Fitted
from polars_ml.core.tables import Tables
from polars_ml.data.arguments import one_of
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError
from polars_ml.steps.prepare.base import Stateless

Target = Literal["unit", "centered"]


@step("Normalize")
class Normalize(Stateless):
    """The step of `frame.ml.normalize`, which describes the options."""

    columns: Columns | None = None
    _: KW_ONLY
    to: Target = "unit"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("to", self.to, ("unit", "centered"))

    def learn(self, data: Dataset) -> Tables:
        if len(data.features.names) < 2:
            raise InputError(
                f"`normalize` works across each row, but has only {data.features.names[0]!r}",
                "name several columns, or rescale this one with `standardize`.",
            )
        return {}

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        given = [x.fill_null(0.0) for x in row.features]
        if self.to == "centered":
            mean = total(given) / total(~x.is_null() for x in row.features)
            return row.rewrite(lambda x: x - mean)
        length = total(x**2 for x in given).sqrt()
        divisor = when(length > 0, length, 1.0)
        # Not `/`, which would test the divisor for 0 once more for every feature.
        return row.rewrite(lambda x: Term("divide", (x, divisor)))

    def passes_on(
        self, features: Features, outputs: Schema, inherited: list[str] | None
    ) -> list[str]:
        return list(outputs)
