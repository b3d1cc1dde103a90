"""Standardize: z-scores, column by column."""

from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.registry import step
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Applier, Fitted, Rewriter
from polars_ml.core.tables import REAL, Tables
from polars_ml.data.arguments import whole_number
from polars_ml.data.blocks import refuse_infinity
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema, flags_as_bytes
from polars_ml.errors import TooFewRowsError, quoted, warn
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.numerics.moments import Moments

_POLARS_MIN_ROWS = 5_000  # Below this, one pass of NumPy beats an expression per column.


@step("Standardize")
class Standardize(Rewriter):
    """The step of `frame.ml.standardize`, which describes the options."""

    columns: Columns | None = None
    _: KW_ONLY
    ddof: int = 1
    weights: str | None = None

    TABLES: ClassVar = (FEATURE_SCALING,)
    ROLES: ClassVar = ("weights",)

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("ddof", self.ddof, 0)

    def learn(self, data: Dataset) -> Tables:
        spread = data.moments().by_column
        names = np.array(data.features.names, dtype=object)
        if len(empty := names[spread.count == 0]):
            warn(f"column {quoted(empty)} has no values, so its z-scores are all null.")
        if len(short := names[(spread.squares > 0) & (spread.count <= self.ddof)]):
            raise TooFewRowsError(f"column {quoted(short)} has too few rows for ddof={self.ddof}")
        return Scaling.standard(spread, data.features, self.ddof).tables(data.features)

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        if features.categories:
            return super().expected_outputs(features, schema)
        outputs: dict[str, pl.DataType] = {}
        for name in features.columns:
            if name in features.lists:
                outputs[name] = pl.List(REAL)
            elif name in features.widths:
                outputs[name] = pl.Array(REAL, features.widths[name])
            else:
                outputs |= dict.fromkeys(features.names_in(name), REAL)
        return outputs

    def outputs(self, fitted: Fitted) -> Schema:
        return self.expected_outputs(fitted.features, {})

    def passes_on(
        self, features: Features, outputs: Schema, inherited: list[str] | None
    ) -> list[str]:
        return list(outputs)

    def applier(self, fitted: Fitted) -> Applier:
        scaling = Scaling.of(fitted)
        return lambda frame: _z_scores(frame, fitted.features, scaling.centre, scaling.factor)

    def moments_after(self, fitted: Fitted, moments: Moments) -> Moments:
        scaling = Scaling.of(fitted)
        return moments.rescaled(scaling.centre, scaling.factor)


def _z_scores(
    frame: pl.DataFrame, features: Features, mean: Vector, factor: Vector
) -> list[pl.Series]:
    """The z-scores, null where missing."""
    if (
        features.widths
        or features.levels
        or features.durations
        or frame.height < _POLARS_MIN_ROWS
        or np.isnan(mean).any()
    ):
        return _by_numpy(frame, features, mean, factor)
    frame = flags_as_bytes(features.select(frame))
    if not np.isfinite(frame.select(pl.all().cast(REAL).sum()).row(0)).all():
        return _by_numpy(frame, features, mean, factor)
    return frame.select(
        (pl.nth(j).cast(REAL) - centre) * scale if scale else pl.nth(j).cast(REAL).abs() * 0.0
        for j, (centre, scale) in enumerate(zip(mean.tolist(), factor.tolist(), strict=True))
    ).get_columns()


def _by_numpy(
    frame: pl.DataFrame, features: Features, mean: Vector, factor: Vector
) -> list[pl.Series]:
    columns = features.read(frame)
    z = np.subtract(columns, mean[:, None])
    if np.isinf(z).any():
        refuse_infinity(columns, features.names)
    z *= factor[:, None]
    return _as_columns(z, frame, features)


def _as_columns(z: Matrix, frame: pl.DataFrame, features: Features) -> list[pl.Series]:
    """Z-scores (d, n) in the shape of the frame's columns."""
    z += 0.0  # No negative zero.
    values, n = pl.Series(z.ravel(), nan_to_null=True), frame.height
    outputs, at = [], 0
    for name in features.columns:
        width = features.widths.get(name)
        if width is None:
            for own in features.names_in(name):
                outputs.append(values.slice(at * n, n).alias(own))
                at += 1
        else:
            rows = pl.Series(z[at : at + width].T.ravel(), nan_to_null=True).reshape((n, width))
            series = pl.select(pl.when(frame[name].alias("").is_not_null()).then(rows)).to_series()
            outputs.append((series.arr.to_list() if name in features.lists else series).alias(name))
            at += width
    return outputs
