"""Compare categorical inputs: the share of each level, and of gaps."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_ml.core.baseline import split_inputs
from polars_ml.core.step import Fitted
from polars_ml.data.features import Features, as_floats
from polars_ml.data.levels import Levels
from polars_ml.model.drift.monitor import Monitor
from polars_ml.model.drift.table import Figures
from polars_ml.numerics.arrays import Indices, Vector
from polars_ml.numerics.distribution import WeightSums
from polars_ml.numerics.significance import share_test


class _LevelSums(NamedTuple):
    weights: Vector  # Of each level and then of the pool.
    n_missing: int


class LevelMonitor(Monitor[Indices, _LevelSums]):
    """One categorical input."""

    def __init__(self, fitted: Fitted, column: str) -> None:
        self.fitted = fitted
        self._column = column
        rows = fitted.tables["input_levels"].filter(feature=column)
        self._shares = as_floats(rows["share"])
        self._levels = Levels((None, *rows["level"][:-1]), pooled=True)

    @classmethod
    def of(cls, fitted: Fitted, inputs: Features) -> list[Self]:
        """A monitor for each categorical column among these inputs whose shares were kept."""
        _, labels = split_inputs(inputs)
        return [cls(fitted, name) for name in labels if len(fitted.tables["input_levels"])]

    def read(self, raw: pl.DataFrame, cleaned: pl.DataFrame, weights: Vector | None) -> Indices:
        return self._levels.codes(cleaned.get_column(self._column)).to_numpy()

    def summarize(self, arrays: Indices, weights: Vector | None) -> _LevelSums:
        totals = np.bincount(arrays, weights, len(self._levels)).astype(np.float64)
        n_missing = totals[0] if weights is None else np.count_nonzero(weights[arrays == 0])
        return _LevelSums(totals[1:], int(n_missing))

    @np.errstate(divide="ignore", invalid="ignore")
    def compare(self, weights: WeightSums, summary: _LevelSums) -> list[Figures]:
        column = self._column
        described = self.fitted.tables["input_summary"].filter(feature=column)
        before = as_floats(described["missing_share"])
        now = np.array([summary.n_missing / weights.count])
        m = as_floats(described["n_sampled"]) * self.efficiency(weights)
        n = np.array(weights.count * self.efficiency(weights))
        shares = summary.weights / summary.weights.sum()
        p_values = share_test(self._shares, m * (1 - before), shares, n * (1 - now))
        levels = [name.removeprefix("=") for name in self._levels.names("")[1:]]
        return [
            Figures(
                "missing_share", before, now, now - before, share_test(before, m, now, n), [column]
            ),
            Figures(
                "level_share",
                self._shares,
                shares,
                shares - self._shares,
                p_values,
                [column] * len(shares),
                level=levels,
            ),
        ]
