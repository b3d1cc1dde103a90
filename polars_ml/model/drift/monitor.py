"""What each part of a comparison does in the one pass over a batch."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from polars_ml.core.step import Fitted
from polars_ml.model.drift.table import Figures
from polars_ml.numerics.arrays import Vector
from polars_ml.numerics.distribution import WeightSums
from polars_ml.numerics.significance import t_test

X = TypeVar("X")
S = TypeVar("S")


class Monitor(ABC, Generic[X, S]):
    """Compares some figures of a batch with those that one fitted step has kept."""

    fitted: Fitted
    row_wise = True  # If not, it must read all the rows at once.

    @abstractmethod
    def read(self, raw: pl.DataFrame, cleaned: pl.DataFrame, weights: Vector | None) -> X:
        """The part that uses Polars. `cleaned` is the batch in the user's units."""

    @abstractmethod
    def summarize(self, arrays: X, weights: Vector | None) -> S:
        """The part for a worker thread. Its result is a named tuple of sums and of `Moments`."""

    @abstractmethod
    def compare(self, weights: WeightSums, summary: S) -> list[Figures]:
        """The rows of the table."""

    def efficiency(self, weights: WeightSums) -> float:
        """What a row is worth on either side. A small batch may lack the heavy rows."""
        training = self.fitted.vector("input_weights", "efficiency")
        return float(training.min(initial=weights.efficiency))

    @property
    def rows_used(self) -> float:
        """The rows that the step was fitted on, over all its segments."""
        metrics = self.fitted.tables["model_metrics"]
        return float(sum(value for _, name, value in metrics.iter_rows() if name == "n_rows"))


@np.errstate(divide="ignore", invalid="ignore")
def cautious_t_test(difference: Vector, variances: list[Vector], m: Vector, n: Vector) -> Vector:
    """The p-value for the means of m and n rows, taking both to have the larger variance.

    With skewed values, a sample that lacks the rare large ones understates its variance, and
    Welch's test trusts it. Here one huge value, on either side, gives a t of about 1.
    """
    variance = np.fmax.reduce(variances) * (1 / m + 1 / n)
    return t_test(difference, variance, np.minimum(m, n) - 1)
