"""Standardize: z-scores, column by column."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.formula import Outputs, Row
from polars_ml.core.formula.terms import Operand
from polars_ml.core.hooks import GroupOutputs
from polars_ml.core.registry import step
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Applier, Fitted
from polars_ml.core.tables import Tables
from polars_ml.data.arguments import whole_number
from polars_ml.data.blocks import complete_rows
from polars_ml.data.checks import may_refuse
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.intake import Intake
from polars_ml.data.schema import Schema
from polars_ml.errors import TooFewRowsError, quoted, warn
from polars_ml.numerics.arrays import Indices
from polars_ml.numerics.grouped import grouped_spread, labels_of
from polars_ml.numerics.moments import Moments
from polars_ml.steps.prepare.base import Preparation, in_groups

_KERNEL_MIN_COLUMNS = 500  # From here, building an expression per column is most of the time.


@step("Standardize")
class Standardize(Preparation):
    """The step of `frame.ml.standardize`, which describes the options."""

    columns: Columns | None = None
    _: KW_ONLY
    ddof: int = 1
    weights: str | None = None

    TABLES: ClassVar = (FEATURE_SCALING,)
    ROLES: ClassVar = ("weights",)
    RESCALES: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("ddof", self.ddof, 0)

    @property
    def intake(self) -> Intake:
        return replace(super().intake, takes_categories=True)

    def learn(self, data: Dataset) -> Tables:
        spread = data.moments().by_column
        names = np.array(data.features.names, dtype=object)
        if len(empty := names[spread.count == 0]):
            warn(f"column {quoted(empty)} has no values, so its z-scores are all null.")
        if len(short := names[(spread.squares > 0) & (spread.count <= self.ddof)]):
            raise TooFewRowsError(f"column {quoted(short)} has too few rows for ddof={self.ddof}")
        return Scaling.standard(spread, data.features, self.ddof).tables(data.features)

    def passes_on(
        self, features: Features, outputs: Schema, inherited: list[str] | None
    ) -> list[str]:
        return list(outputs)

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        scaling = Scaling.of(fitted)
        return _z_scores(row, scaling.centre, scaling.factor)

    def applier(self, fitted: Fitted) -> Applier:
        features = fitted.features
        if len(features.columns) < _KERNEL_MIN_COLUMNS or features.widths:
            return super().applier(fitted)
        scaling = Scaling.of(fitted)

        def apply(frame: pl.DataFrame) -> list[pl.Series]:
            z = np.array(features.read(frame))
            complete_rows(z, features.names)  # Refuses infinity.
            z -= scaling.centre[:, None]
            z *= scaling.factor[:, None]
            z += 0.0
            return [
                pl.Series(*each, nan_to_null=True) for each in zip(features.names, z, strict=True)
            ]

        return apply

    def fit_apply_groups(self, data: Dataset, bounds: Indices) -> GroupOutputs | None:
        if self.weights is not None or data.features.widths:
            return None
        spread = grouped_spread(data.whole[0], labels_of(bounds), len(bounds) - 1)
        with np.errstate(over="ignore", invalid="ignore"):
            scaling = Scaling.standard(spread, data.features, self.ddof)
            is_enough = (spread.count > self.ddof) | ((spread.count > 0) & (spread.squares == 0))
            is_sound = (is_enough & ~may_refuse(spread)).all(axis=1)
            statistics = [
                np.where(is_sound[:, None], x, 0) for x in (scaling.centre, scaling.factor)
            ]
        return in_groups(_z_scores, data, bounds, statistics), np.asarray(is_sound)

    def moments_after(self, fitted: Fitted, moments: Moments) -> Moments:
        scaling = Scaling.of(fitted)
        return moments.rescaled(scaling.centre, scaling.factor)


def _z_scores(row: Row, centre: Iterable[Operand], factor: Iterable[Operand]) -> Outputs:
    # Adding 0 turns the -0 of a constant feature into 0.
    return row.rewrite(lambda x, at, by: (x - at) * by + 0.0, centre, factor)
