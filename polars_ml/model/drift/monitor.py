"""What each part of a comparison does in the one pass over a batch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
import polars as pl

from polars_ml.core.step import Fitted
from polars_ml.model.drift.table import Figures
from polars_ml.numerics.arrays import Vector
from polars_ml.numerics.distribution import efficiency
from polars_ml.numerics.significance import t_test

X = TypeVar("X")
S = TypeVar("S")


@dataclass(frozen=True)
class WeightSums:
    """The number of rows with a weight above 0, and the sums of the weights and their squares."""

    count: int
    total: float
    squares: float

    @classmethod
    def of(cls, n: int, weights: Vector | None) -> Self:
        """Those of n rows."""
        if weights is None:
            return cls(n, n, n)
        return cls(int(np.count_nonzero(weights)), float(weights.sum()), float(weights @ weights))

    def merge(self, other: "WeightSums") -> "WeightSums":
        """Those of both sets of rows."""
        count = self.count + other.count
        return WeightSums(count, self.total + other.total, self.squares + other.squares)

    @property
    def efficiency(self) -> float:
        """What a row is worth, beside one of a sample without weights."""
        return efficiency(self.total, self.squares, self.count)


class Monitor(ABC, Generic[X, S]):
    """Compares some figures of a batch with those that one fitted step has kept."""

    fitted: Fitted
    row_wise = True  # If not, it must read all the rows at once.

    @abstractmethod
    def read(self, raw: pl.DataFrame, cleaned: pl.DataFrame, weights: Vector | None) -> X:
        """The part that uses Polars. `cleaned` is the batch in the user's units."""

    @abstractmethod
    def summarize(self, arrays: X, weights: Vector | None) -> S:
        """The part for a worker thread. Its result has a method `merge`."""

    @abstractmethod
    def compare(self, weights: WeightSums, summary: S) -> list[Figures]:
        """The rows of the table."""

    def training_rows(self, weights: WeightSums) -> float:
        """What the rows that the step used are worth.

        Where it has not recorded how uneven their weights were, the batch's stand in for them.
        """
        metrics = self.fitted.tables["model_metrics"]
        n_rows = sum(value for _, name, value in metrics.iter_rows() if name == "n_rows")
        return float(n_rows * weights.efficiency)


@np.errstate(divide="ignore", invalid="ignore")
def cautious_t_test(difference: Vector, variances: list[Vector], m: Vector, n: Vector) -> Vector:
    """The p-value for the means of m and n rows, taking both to have the larger variance.

    With skewed values, a sample that lacks the rare large ones understates its variance, and
    Welch's test trusts it. Here one huge value, on either side, gives a t of about 1.
    """
    variance = np.fmax.reduce(variances) * (1 / m + 1 / n)
    return t_test(difference, variance, np.minimum(m, n) - 1)
