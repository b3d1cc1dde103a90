"""What a pass over the rows learns of each cluster."""

from dataclasses import dataclass

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.numerics.moments import Spread

# The columns of a tally. All but the count are weighted, and PULL is the first of d.
COUNT, WEIGHT, INERTIA, DISTANCE, PULL = range(5)


@dataclass(frozen=True)
class Tally:
    """Sums over each cluster's rows. Deviations are from the centre, so an offset costs nothing."""

    sums: Matrix  # (k, PULL + d)
    ties: int = 0  # Rows with more than one nearest centre.
    profile: Spread | None = None  # (k, inputs), if the pass saw other inputs than the features.

    @staticmethod
    def of_row(deviation: Vector, weight: float) -> Vector:
        """What one row adds to its cluster's count, weight and deviations."""
        return np.concatenate([[1.0, weight, 0.0, 0.0], weight * deviation])

    @property
    def counts(self) -> Vector:
        """Each cluster's number of rows."""
        return self.sums[:, COUNT]

    @property
    def weights(self) -> Vector:
        """Each cluster's total weight."""
        return self.sums[:, WEIGHT]

    @property
    def inertia(self) -> float:
        """The weighted sum of all squared distances."""
        return float(self.sums[:, INERTIA].sum())

    def shifts(self) -> Matrix:
        """From each centre to the mean of its rows; 0 if it has none."""
        return self.sums[:, PULL:] / np.where(self.counts > 0, self.weights, np.inf)[:, None]

    def merge(self, other: "Tally") -> "Tally":
        """The tally of both sets of rows."""
        profile = self.profile and other.profile and self.profile.merge(other.profile)
        return Tally(self.sums + other.sums, self.ties + other.ties, profile)

    def reordered(self, order: Indices) -> "Tally":
        """The tally of the clusters in another order."""
        p = self.profile
        profile = p and Spread(
            *(x[order] for x in (p.count, p.weight, p.origin, p.offset, p.squares))
        )
        return Tally(self.sums[order], self.ties, profile)

    def inertia_at_means(self, factor: Vector) -> float:
        """The inertia if each centre moved to the mean of its rows, and they kept their labels."""
        return max(self.shifted(self.shifts(), factor).inertia, 0.0)

    def shifted(self, shifts: Matrix, factor: Vector) -> "Tally":
        """The same rows' tally about moved centres. Their plain distances are then unknown."""
        sums = self.sums.copy()
        sums[:, PULL:] -= shifts * self.weights[:, None]
        sums[:, INERTIA] -= (shifts * factor * factor * (self.sums + sums)[:, PULL:]).sum(axis=1)
        sums[:, DISTANCE] = np.nan
        return Tally(sums)
