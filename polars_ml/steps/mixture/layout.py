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

    A feature of two values is a category of two levels.
    A constant one says nothing about the components, and is left out.
    """

    places: Indices  # Of the d numeric features and then of the levels, among the step's.
    d: int
    centre: Vector
    scale: Vector
    groups: list[Indices]  # Each categorical column's places in a working row.

    @classmethod
    def of(cls, features: Features, moments: Moments, sample: Matrix) -> Self:
        """The layout of features with these moments, and this sample (features, n) of rows."""
        spread = moments.complete
        std = spread.std()
        low = moments.low
        high = moments.high
        # A level is its feature's place, and that feature's value without the level and with it.
        categories: list[list[tuple[int, float, float]]] = []
        for group in features.one_hot_groups.values():
            varying = [place for place in group if std[place] > 0]
            if varying and _is_one_hot(sample[varying], low[varying], high[varying]):
                categories.append([(j, low[j], high[j]) for j in varying])
        taken = [place for levels in categories for place, _, _ in levels]
        others = np.setdiff1d(np.flatnonzero(std > 0), taken)
        # Only a feature that is always at one of its extremes reaches this bound on the variance.
        bound = (spread.mean - low) * (high - spread.mean)
        is_flag = (spread.variance(0) >= bound * (1 - 1e-9))[others]
        categories += [[(j, low[j], high[j]), (j, high[j], low[j])] for j in others[is_flag]]
        numeric = others[~is_flag]
        places, absent, present = np.reshape([x for each in categories for x in each], (-1, 3)).T
        ends = np.cumsum([len(numeric), *map(len, categories)])
        return cls(
            np.concatenate([numeric, places.astype(np.int64)]),
            len(numeric),
            np.concatenate([spread.mean[numeric], absent]),
            np.concatenate([std[numeric], present - absent]),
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
            (self.centre + self.scale)[d:],
            (self.centre + self.scale / 2)[d:],
            components.means[:, d:],
        )


def _is_one_hot(values: Matrix, low: Vector, high: Vector) -> bool:
    """Whether just one feature is high in each row. An earlier step may have rescaled them."""
    units = (values - low[:, None]) / (high - low)[:, None]
    return bool(np.allclose(units, units.round()) and np.allclose(units.sum(axis=0), 1))
