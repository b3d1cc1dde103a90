"""What a pass over the rows learns of each cluster."""

from dataclasses import dataclass

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.numerics.moments import Spread

# The columns of the sums. All but the count are weighted, and DEVIATION is the first of d.
COUNT, WEIGHT, INERTIA, DISTANCE, DEVIATION = range(5)


def blank_sums(centres: Matrix) -> Matrix:
    """The sums of no rows."""
    return np.zeros((len(centres), DEVIATION + centres.shape[1]))


@dataclass(frozen=True)
class ClusterSums:
    """Sums over each cluster's rows. Deviations are from the centre, so an offset costs nothing."""

    values: Matrix  # (k, DEVIATION + d)
    ties: int = 0  # Rows with more than one nearest centre.
    profile: Spread | None = None  # (k, inputs), if the pass saw other inputs than the features.

    @staticmethod
    def of_row(deviation: Vector, weight: float) -> Vector:
        """What one row adds to its cluster's count, weight and deviations."""
        return np.concatenate([[1.0, weight, 0.0, 0.0], weight * deviation])

    @property
    def counts(self) -> Vector:
        """Each cluster's number of rows."""
        return self.values[:, COUNT]

    @property
    def weights(self) -> Vector:
        """Each cluster's total weight."""
        return self.values[:, WEIGHT]

    @property
    def inertia(self) -> float:
        """The weighted sum of all squared distances."""
        return float(self.values[:, INERTIA].sum())

    @property
    def has_distances(self) -> bool:
        """Whether the plain distances are known, as they are after a pass over every row."""
        return not np.isnan(self.values[0, DISTANCE])

    def shifts(self) -> Matrix:
        """From each centre to the mean of its rows; 0 if it has none."""
        return self.values[:, DEVIATION:] / np.where(self.counts > 0, self.weights, np.inf)[:, None]

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        """The sums of both sets of rows."""
        profile = self.profile and other.profile and self.profile.merge(other.profile)
        return ClusterSums(self.values + other.values, self.ties + other.ties, profile)

    def reordered(self, order: Indices) -> "ClusterSums":
        """The sums of the clusters in another order."""
        return ClusterSums(self.values[order], self.ties, self.profile and self.profile.take(order))

    def inertia_at_means(self, factor: Vector) -> float:
        """The inertia if each centre moved to the mean of its rows, and they kept their labels."""
        return max(self.shifted(self.shifts(), factor).inertia, 0.0)

    def shifted(self, shifts: Matrix, factor: Vector) -> "ClusterSums":
        """The same rows' sums about moved centres. Their plain distances are then unknown."""
        values = self.values.copy()
        values[:, DEVIATION:] -= shifts * self.weights[:, None]
        both = self.values[:, DEVIATION:] + values[:, DEVIATION:]
        values[:, INERTIA] -= np.vecdot(shifts * factor, both * factor)
        values[:, DISTANCE] = np.nan
        return ClusterSums(values)
