"""Clip: winsorize, that is, limit values to the training quantiles."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from numbers import Real
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.formula import Outputs, Row, Term
from polars_ml.core.formula.terms import Operand
from polars_ml.core.registry import step
from polars_ml.core.tables import REAL, TEXT, Table
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Vector
from polars_ml.steps.prepare.base import ByStatistics

CLIP_LIMITS = Table(
    "clip_limits",
    "One row per feature of a Clip step.",
    feature=(TEXT, "A column, or one element of an Array column, as in embedding[3]."),
    low=(REAL, "Smaller values become this. NULL if the training rows had no value."),
    high=(REAL, "Larger values become this."),
)


@step("Clip")
class Clip(ByStatistics):
    """The step of `frame.ml.clip`, which describes the options."""

    columns: Columns | None = None
    _: KW_ONLY
    quantiles: Sequence[float] = (0.01, 0.99)

    TABLES: ClassVar = (CLIP_LIMITS,)

    def __post_init__(self) -> None:
        super().__post_init__()
        given: object = self.quantiles
        shares = list(given) if isinstance(given, list | tuple | np.ndarray) else []
        is_pair = len(shares) == 2 and all(isinstance(share, Real) for share in shares)
        if not (is_pair and 0 <= shares[0] < shares[1] <= 1):
            raise InputError(
                f"`quantiles` must be two rising shares from 0 to 1, got {given!r}",
                "for the 5th and 95th percentiles, pass `quantiles=(0.05, 0.95)`.",
            )

    def statistics(self, values: pl.Expr) -> dict[str, pl.Expr]:
        shares = zip(("low", "high"), self.quantiles, strict=True)
        return {name: values.quantile(float(share), "linear") for name, share in shares}

    def measure(self, data: Dataset) -> dict[str, Vector]:
        low, high = super().measure(data).values()
        if data.in_memory:
            return {"low": low, "high": high}
        # A stream's sample may lack the extremes, or all of a sparse column's values.
        moments = data.moments()
        least = np.fmin(low, moments.low)
        greatest = np.fmax(high, moments.high)
        return {
            "low": np.where(np.isnan(low) | (self.quantiles[0] == 0), least, low),
            "high": np.where(np.isnan(high) | (self.quantiles[1] == 1), greatest, high),
        }

    def rewritten(self, row: Row, *statistics: list[Operand]) -> Outputs:
        return row.rewrite(Term.clip, *statistics)
