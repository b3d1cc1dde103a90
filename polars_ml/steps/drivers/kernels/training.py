"""The rows that a learned model is trained or scored on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Mask, Vector
from polars_ml.steps.drivers.outcome import Outcome

SMALL_SAMPLE = 1000  # Under so many rows, the learned methods take steps against their own noise.
_VALIDATION_SHARE = 0.15
_MOST_VALIDATION = 4000


@dataclass(frozen=True)
class Examples:
    """Terms (p, n), target, weights of mean about 1, and a number for each row's respondent."""

    values: NDArray[np.floating]
    target: Vector
    weights: Vector
    units: Indices
    outcome: Outcome

    def where(self, kept: Mask) -> "Examples":
        """Some of the rows."""
        parts = (self.target[kept], self.weights[kept], self.units[kept])
        return Examples(self.values.compress(kept, axis=1), *parts, self.outcome)

    @property
    def mean(self) -> float:
        """The target's weighted mean."""
        return float(np.average(self.target, weights=self.weights))

    def squared_error(self, predicted: NDArray[np.floating] | float) -> float:
        """The weighted sum of squared errors."""
        return float(self.weights @ (self.target - predicted) ** 2)

    def with_validation(self, rng: np.random.Generator) -> tuple["Examples", "Examples"]:
        """The rows to train on, and a few to tell when to stop."""
        count = max(round(1 / _VALIDATION_SHARE), len(self.target) // _MOST_VALIDATION)
        aside = folds_of(self.units, count, rng) == 0
        return self.where(~aside), self.where(aside)


def folds_of(units: Indices, count: int, rng: np.random.Generator) -> Indices:
    """A random fold for each row, the same for all the rows of a unit."""
    distinct, numbers = np.unique(units, return_inverse=True)
    return (rng.permutation(len(distinct)) % count)[numbers]
