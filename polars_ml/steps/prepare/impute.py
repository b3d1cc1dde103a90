"""Impute: fill gaps with a typical value."""

import math
from dataclasses import KW_ONLY, replace
from functools import reduce
from numbers import Real
from operator import and_
from typing import ClassVar, Literal

import numpy as np
import polars as pl

from polars_ml.core.formula import Elements, Outputs, Row, when
from polars_ml.core.formula.terms import Operand
from polars_ml.core.registry import step
from polars_ml.core.tables import REAL, TEXT, Table
from polars_ml.data.blocks import read_weights
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Vector
from polars_ml.steps.prepare.base import ByStatistics, known_rows

Method = Literal["median", "mean"] | float

IMPUTED_VALUES = Table(
    "imputed_values",
    "One row per feature of an Impute step.",
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    value=(REAL, "What fills a gap. NULL if the training rows had no value."),
)


@step("Impute")
class Impute(ByStatistics):
    """The step of `frame.ml.impute`, which describes the options."""

    columns: Columns | None = None
    _: KW_ONLY
    method: Method = "median"
    weights: str | None = None

    TABLES: ClassVar = (IMPUTED_VALUES,)
    ROLES: ClassVar = ("weights",)

    def __post_init__(self) -> None:
        super().__post_init__()
        method: object = self.method
        is_number = isinstance(method, Real) and math.isfinite(method)
        if not (is_number or (isinstance(method, str) and method in ("median", "mean"))):
            raise InputError(f"`method` must be 'median', 'mean' or a number, got {method!r}")

    def statistics(self, values: pl.Expr) -> dict[str, pl.Expr]:
        if not isinstance(self.method, str):
            return {"value": values.head(0).sum() + float(self.method)}
        return {"value": values.median() if self.method == "median" else values.mean()}

    def measure(self, data: Dataset) -> dict[str, Vector]:
        spread = data.moments().by_column
        means = np.where(spread.count > 0, spread.mean, np.nan)
        if not isinstance(self.method, str):
            return {"value": np.full(len(means), float(self.method))}
        if self.method == "mean":
            return {"value": means}
        if self.weights is None:
            medians = super().measure(data)["value"]
        else:
            rows = known_rows(data)
            weights = np.asarray(read_weights(rows, self.weights))
            medians = np.array([_weighted_median(x, weights) for x in data.features.read(rows)])
        # A stream's sample may hold none of a sparse column's values.
        return {"value": np.where(np.isnan(medians), means, medians)}

    def rewritten(self, row: Row, *statistics: list[Operand]) -> Outputs:
        if len(row.features) == 1:
            return row.rewrite(lambda x, value: x.fill_null(value), *statistics)
        is_blank = reduce(and_, (x.is_null() for x in row.features))
        filled = row.rewrite(lambda x, value: when(is_blank, x, x.fill_null(value)), *statistics)
        return {
            name: replace(each, is_null=each.is_null & is_blank)
            if isinstance(each, Elements)
            else each
            for name, each in filled.items()
        }


def _weighted_median(values: Vector, weights: Vector) -> float:
    """With whole weights, it is the median of the values repeated so many times."""
    counted = np.flatnonzero(~np.isnan(values) & (weights > 0))
    if not len(counted):
        return np.nan
    order = counted[values[counted].argsort()]
    reached = weights[order].cumsum()
    # Where half the weight falls between two values, to rounding, take their midpoint.
    sides = reached.searchsorted(reached[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[sides]].mean())
