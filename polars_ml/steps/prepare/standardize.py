"""Standardize: z-scores, column by column."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.step import Applier, Fitted, GroupOutputs, Transformer
from polars_ml.core.tables import FEATURE_SCALING, REAL, Tables, metrics_table, scaling_table
from polars_ml.data import checks
from polars_ml.data.arguments import whole_number
from polars_ml.data.blocks import refuse_infinity
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema, flags_as_bytes
from polars_ml.errors import TooFewRowsError, quoted, warn
from polars_ml.numerics.arrays import Indices, Mask, Matrix, Vector
from polars_ml.numerics.moments import Moments, Spread, reciprocal, spread_by_group
from polars_ml.threads import parallel_map

_POLARS_MIN_ROWS = 5_000  # Below this, one pass of NumPy beats an expression per column.
_TOGETHER_MAX_ROWS = 5_000  # Groups that average more are no slower one by one.
_RUN_ROWS = 1 << 15  # Groups are taken about so many rows at a time, to stay in cache.


@dataclass(frozen=True, eq=False, repr=False)
class Standardize(Transformer):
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
        mean, std = self._scaling(data)
        moments = data.moments()
        return {
            "model_metrics": metrics_table(int(moments.by_column.count.max()), moments.n_seen),
            "feature_scaling": scaling_table(data.features, mean, std),
        }

    def _scaling(self, data: Dataset) -> tuple[Vector, Vector]:
        data.guessed = False  # Standardizing z-scores again is harmless, so a mix is no riddle.
        spread = data.moments().by_column
        names = np.array(data.features.names, dtype=object)
        if len(empty := names[spread.count == 0]):
            warn(f"column {quoted(empty)} has no values, so its z-scores are all null.")
        if len(short := names[(spread.squares > 0) & (spread.count <= self.ddof)]):
            raise TooFewRowsError(f"column {quoted(short)} has too few rows for ddof={self.ddof}")
        return spread.mean, np.where(spread.count > 0, spread.std(self.ddof), np.nan)

    def spread(self, moments: Moments) -> Spread:
        return moments.by_column

    def outputs(self, features: Features, schema: Schema) -> Schema:
        widths = features.widths
        return {n: pl.Array(REAL, widths[n]) if n in widths else REAL for n in features.columns}

    def consumes(self, features: Features) -> tuple[str, ...]:
        return features.columns

    def applier(self, fitted: Fitted) -> Applier:
        features, (mean, factor) = fitted.features, scaling_of(fitted)
        return lambda frame: _z_scores(frame, features, mean, factor, clean=False)

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        mean, std = self._scaling(data)
        moments, frame = data.moments(), data.features.select(data.frame())
        nulls = sum(series.null_count() for series in frame.get_columns())
        # The pass has seen every value, so if all the gaps were nulls none needs another look.
        clean = (moments.n_seen - moments.by_column.count).sum() == nulls and self.weights is None
        return _z_scores(frame, data.features, mean, reciprocal(std), clean=bool(clean))

    def fit_apply_groups(self, data: Dataset, bounds: Indices) -> GroupOutputs | None:
        if self.weights is not None or bounds[-1] > _TOGETHER_MAX_ROWS * (len(bounds) - 1):
            return None
        columns, _ = data.whole
        z = np.empty((len(columns), bounds[-1]))

        @np.errstate(over="ignore", invalid="ignore")
        def score(run: Indices) -> Mask:
            rows, sizes = slice(run[0], run[-1]), np.diff(run)
            spread = spread_by_group([x[rows] for x in columns], run - run[0])
            factors = reciprocal(spread.std(self.ddof))
            for x, mean, factor, out in zip(columns, spread.mean.T, factors.T, z, strict=True):
                np.multiply(x[rows] - mean.repeat(sizes), factor.repeat(sizes), out=out[rows])
            is_enough = (spread.count > 0) & ((spread.count > self.ddof) | (spread.squares == 0))
            return np.asarray((is_enough & ~checks.may_refuse(spread)).all(axis=1))

        step = max(1, _RUN_ROWS * (len(bounds) - 1) // bounds[-1])
        runs = (bounds[first : first + step + 1] for first in range(0, len(bounds) - 1, step))
        is_done = np.concatenate(list(parallel_map(score, runs)))
        return _as_columns(z, data.frame(), data.features), is_done

    def moments_after(self, fitted: Fitted, moments: Moments) -> Moments:
        return moments.rescaled(*scaling_of(fitted))


def scaling_of(fitted: Fitted) -> tuple[Vector, Vector]:
    """The centre and factor with which a fitted step turns x into `(x - centre) * factor`.

    The factor is 1 if the step does not standardize, and otherwise 0 for a constant feature.
    """
    if fitted.tables["feature_scaling"].is_empty():
        mean = fitted.vector("model_features", "mean")
        return mean, np.ones(len(mean))
    std = fitted.vector("feature_scaling", "std")
    return fitted.vector("feature_scaling", "mean"), reciprocal(std)


def _z_scores(
    frame: pl.DataFrame, features: Features, mean: Vector, factor: Vector, *, clean: bool
) -> list[pl.Series]:
    """The z-scores, null where missing. `clean` promises that no value is NaN or infinite."""
    frame = features.select(frame)
    if features.widths or frame.height < _POLARS_MIN_ROWS or np.isnan(mean).any():
        return _by_numpy(frame, features, mean, factor)
    frame = flags_as_bytes(frame)
    if not clean and not np.isfinite(frame.select(pl.all().cast(REAL).sum()).row(0)).all():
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
            series = values.slice(at * n, n)
        else:
            rows = pl.Series(z[at : at + width].T.ravel(), nan_to_null=True).reshape((n, width))
            series = pl.select(pl.when(frame[name].alias("").is_not_null()).then(rows)).to_series()
        outputs.append(series.alias(name))
        at += width or 1
    return outputs
