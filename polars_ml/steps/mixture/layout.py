"""Which features of a dataset are Gaussian and which categorical, and their working units."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from polars_ml.data.features import Features
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.numerics.moments import Moments
from polars_ml.steps.mixture.kernels.density import Density
from polars_ml.steps.mixture.kernels.family import Components


@dataclass(frozen=True)
class FeatureLayout:
    """EM works on z-scores of the numeric features, followed by the levels as 0 and 1.

    A constant feature says nothing about the components, and is left out.
    """

    places: Indices  # Of the d numeric features and then of the levels, among the step's.
    d: int
    centre: Vector
    scale: Vector
    groups: list[Indices]  # Each categorical column's places in a working row.

    @classmethod
    def of(cls, features: Features, moments: Moments, sample: Matrix) -> Self:
        """The layout of features with these moments, and this sample (features, n) of rows."""
        std = moments.complete.std()
        categories = []
        for group in features.one_hot_groups.values():
            varying = [place for place in group if std[place] > 0]
            if varying and _is_one_hot(
                sample[varying], moments.low[varying], moments.high[varying]
            ):
                categories.append(varying)
        levels = np.array([place for group in categories for place in group], dtype=np.int64)
        numeric = np.setdiff1d(np.flatnonzero(std > 0), levels)
        ends = np.cumsum([len(numeric), *map(len, categories)])
        return cls(
            np.concatenate([numeric, levels]),
            len(numeric),
            np.concatenate([moments.complete.mean[numeric], moments.low[levels]]),
            np.concatenate([std[numeric], (moments.high - moments.low)[levels]]),
            [np.arange(start, stop) for start, stop in pairwise(ends)],
        )

    def working(self, values: Matrix) -> Matrix:
        """Rows of the step's features (features, n) in working units."""
        rows = values[self.places]
        rows -= self.centre[:, None]
        rows *= 1 / self.scale[:, None]
        return rows

    def density(self, components: Components, covariance: str) -> Density:
        """The components in the features' own units."""
        d = self.d
        std = self.scale[:d]
        if covariance == "diag":
            covariances = components.covariances * std**2
        else:
            stack = components.covariances[None] if covariance == "tied" else components.covariances
            covariances = (stack + stack.swapaxes(1, 2)) / 2 * np.outer(std, std)
        return Density(
            components.proportions,
            self.places[:d],
            self.centre[:d] + components.means[:, :d] * std,
            covariances,
            self.places[d:],
            (self.centre + self.scale / 2)[d:],
            components.means[:, d:],
        )


def _is_one_hot(values: Matrix, low: Vector, high: Vector) -> bool:
    """Whether just one feature is high in each row. An earlier step may have rescaled them."""
    units = (values - low[:, None]) / (high - low)[:, None]
    return bool(np.allclose(units, units.round()) and np.allclose(units.sum(axis=0), 1))
