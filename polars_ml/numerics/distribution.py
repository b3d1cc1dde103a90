"""The empirical distribution of a column, and how many rows a weighted sample is worth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector


class SortedColumn:
    """The values of a column in order, without NaN."""

    def __init__(self, column: Vector, weights: Vector | None) -> None:
        self._cumulative: Vector | None = None
        if weights is None:
            ordered = np.sort(column)
        else:
            order = np.argsort(column)
            ordered = column[order]
            self._cumulative = np.concatenate([[0.0], np.cumsum(weights[order])])
        self._values = ordered[: ordered.searchsorted(np.nan)]  # NaN sorts last.

    def weight_at_most(self, cuts: Vector) -> Vector:
        """The weight of the values up to and including each cut."""
        places = self._values.searchsorted(cuts, side="right")
        return places.astype(np.float64) if self._cumulative is None else self._cumulative[places]

    def quantiles(self, probabilities: Vector) -> Vector:
        """The least values at which the cumulative share reaches each probability; or NaN."""
        n = len(self._values)
        if not n:
            return np.full(len(probabilities), np.nan)
        cumulative = np.arange(n + 1.0) if self._cumulative is None else self._cumulative
        # Rounding must not decide between two values that a probability lies exactly between.
        places = cumulative[1:].searchsorted(probabilities * cumulative[n] * (1 - 1e-12))
        return np.asarray(self._values[places])


def cuts_around(quantiles: Matrix) -> Matrix:
    """A cut just below each of the quantiles (d, q), then one just above each, then infinity.

    Between the two lie the values tied with a quantile, in Float32 as well as in Float64.
    """
    margin = 1e-6 * (quantiles[:, -1:] - quantiles[:, :1])
    below = np.nextafter(quantiles - margin, -np.inf)
    return np.hstack([below, quantiles + margin, np.full_like(margin, np.inf)])


@dataclass(frozen=True)
class WeightSums:
    """The number of rows with a weight above 0, and the sums of the weights' first three powers."""

    count: int
    powers: Vector

    @classmethod
    def of(cls, n: int, weights: Vector | None) -> Self:
        """Those of n rows."""
        if weights is None:
            return cls(n, np.full(3, float(n)))
        squares = weights * weights
        powers = np.array([weights.sum(), squares.sum(), squares @ weights])
        return cls(int(np.count_nonzero(weights)), powers)

    def merge(self, other: "WeightSums") -> "WeightSums":
        """Those of both sets of rows."""
        return WeightSums(self.count + other.count, self.powers + other.powers)

    @property
    def efficiency(self) -> float:
        """What a row is worth, beside one of a sample without weights.

        Kish's (1965) figure, (Σw)² / nΣw², holds if the weights are unrelated to the values. This
        one, ΣwΣw² / nΣw³, is lower, and also holds for a share that the heavy rows make up.
        """
        total, squares, cubes = self.powers
        return float(total / self.count * squares / cubes) if self.count else 1.0
