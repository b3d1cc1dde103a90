"""Score rows with a fitted mixture, in the features' own units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_ml.numerics.arrays import Indices, Matrix, Vector

_TILE_VALUES = 1 << 15


@dataclass(frozen=True)
class Density:
    """k components on d numeric features and m levels, which have these places in a row."""

    proportions: Vector  # (k)
    numeric: Indices  # (d)
    means: Matrix  # (k, d)
    covariances: Matrix  # (k, d, d); (1, d, d) if tied; (k, d) if diagonal.
    levels: Indices  # (m)
    level_values: Vector  # (m): what the feature is in a row that has the level.
    level_cuts: Vector  # (m): halfway from there to its other value.
    probabilities: Matrix  # (k, m)

    @cached_property
    def whitening(self) -> Matrix:
        """What makes a row's gaps from a mean uncorrelated z-scores. Shaped like `covariances`."""
        if self.covariances.ndim == 2:
            return 1 / np.sqrt(self.covariances)
        # By way of the correlations, whose condition does not depend on the units.
        std = np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2))[:, None, :]
        root = np.linalg.cholesky(self.covariances / std / std.swapaxes(1, 2))
        return np.asarray(np.tril(np.linalg.inv(root)) / std)

    @cached_property
    def log_weights(self) -> Vector:
        """The log of each proportion times its density at the mean, up to one constant."""
        whitening = self.whitening
        diagonal = whitening if whitening.ndim == 2 else np.diagonal(whitening, axis1=1, axis2=2)
        return np.asarray(np.log(self.proportions) + np.log(diagonal / diagonal[0]).sum(axis=1))

    def assign(self, values: Matrix) -> tuple[Indices, Vector, Vector]:
        """Each row's likeliest component, its probability, and the Mahalanobis distance to it."""
        size = max(_TILE_VALUES // max(len(values), len(self.means)), 128)
        tiles = [self._assign(values[:, i : i + size]) for i in range(0, values.shape[1], size)]
        labels, probabilities, distances = map(np.concatenate, zip(*tiles, strict=True))
        return labels, probabilities, distances

    def _assign(self, values: Matrix) -> tuple[Indices, Vector, Vector]:
        squares = self._squared_distances(values[self.numeric])
        scores = self.log_weights[:, None] - 0.5 * squares
        if len(self.levels):
            is_high = values[self.levels] > self.level_cuts[:, None]
            has_level = is_high == (self.level_values > self.level_cuts)[:, None]
            scores += np.log(self.probabilities) @ has_level
        top = scores.max(axis=0)
        labels = (scores == top).argmax(axis=0)
        scores -= top
        total = np.exp(np.maximum(scores, -200.0, out=scores), out=scores).sum(axis=0)
        return labels, 1 / total, np.sqrt(squares[labels, np.arange(len(labels))])

    def _squared_distances(self, rows: Matrix) -> Matrix:
        whitening = self.whitening
        means = self.means
        if len(whitening) < len(means):  # Tied: whiten the rows once for all components.
            rows = whitening[0] @ (rows - means[0][:, None])
            means = (means - means[0]) @ whitening[0].T
        squares = np.empty((len(means), rows.shape[1]))
        for place, mean in enumerate(means):
            gaps = rows - mean[:, None]
            if whitening.ndim == 2:
                gaps *= whitening[place][:, None]
            elif len(whitening) == len(means):
                gaps = whitening[place] @ gaps
            np.einsum("ji,ji->i", gaps, gaps, out=squares[place])
        return squares
