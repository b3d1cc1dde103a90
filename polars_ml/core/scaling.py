"""Z-scores' centres and scales, for `Standardize` and for every step's `standardize=True`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_ml.core.step import Fitted
from polars_ml.core.tables import REAL, TEXT, Table, table
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.numerics.arrays import Vector
from polars_ml.numerics.moments import Spread, reciprocal

FEATURE_SCALING = Table(
    "feature_scaling",
    "One row per feature of a step that standardizes.",
    feature=(TEXT, "A column, an element as in embedding[3], or a level as in country=UK."),
    mean=(REAL, "What is subtracted."),
    std=(REAL, "What the difference is divided by. 0 for a constant, which becomes 0."),
)


@dataclass(frozen=True)
class Scaling:
    """The map from x to `(x - centre) * factor`. Without `std`, it only centres."""

    centre: Vector
    std: Vector | None = None

    @property
    def factor(self) -> Vector:
        """1 / std, and 0 for a constant feature; or all ones."""
        return np.ones(len(self.centre)) if self.std is None else reciprocal(self.std)

    @classmethod
    def fit(cls, data: Dataset, standardize: bool) -> Self:
        """The scaling of the complete rows. Without `standardize`, uneven units draw a warning."""
        spread = data.moments().complete
        if standardize:
            return cls.standard(spread, data.features)
        data.warn_if_unscaled()
        return cls(spread.mean)

    @classmethod
    def standard(cls, spread: Spread, features: Features, ddof: int = 1) -> Self:
        """The z-scores of a spread, or of a stack of them.

        The 0/1 features of a categorical column share one scale, which gives them a total
        variance of 1. Scaled each by itself, a rare level would outweigh any numeric column.
        """
        variance = spread.variance(ddof)
        for places in features.one_hot_groups.values():
            variance[..., places] = variance[..., places].sum(axis=-1, keepdims=True)
        return cls(spread.mean, np.where(spread.count > 0, np.sqrt(variance), np.nan))

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        """The scaling that a fitted step applies."""
        if not len(fitted.tables.get("feature_scaling", ())):
            return cls(fitted.vector("model_features", "mean"))
        return cls(*(fitted.vector("feature_scaling", name) for name in ("mean", "std")))

    def tables(self, features: Features) -> dict[str, pl.DataFrame]:
        """The `feature_scaling` table by its name, if this standardizes."""
        if self.std is None:
            return {}
        rows = table(FEATURE_SCALING, feature=features.names, mean=self.centre, std=self.std)
        return {FEATURE_SCALING.name: rows}
