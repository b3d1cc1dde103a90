"""The map from rows to their scores on a fitted PCA's components."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted
from polars_ml.data.blocks import even_rows, refuse_infinity, scoring_rows, slices
from polars_ml.data.features import Features
from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.components import project
from polars_ml.numerics.moments import centred
from polars_ml.progress import track
from polars_ml.threads import parallel_map


@dataclass(frozen=True)
class Projection:
    """Scores are `weights @ ((x - centre) * factor - shift)`."""

    features: Features
    centre: Vector
    factor: Vector
    shift: Vector
    weights: Matrix  # (c, d)

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        """That of a fitted PCA, including any Standardize that it has absorbed."""
        own = Scaling.of(fitted)
        weights = fitted.vector("pca_loadings", "loading").reshape(-1, len(own.centre))
        if fitted.absorbed is None:
            return cls(fitted.features, own.centre, own.factor, np.zeros(len(own.centre)), weights)
        first = Scaling.of(fitted.absorbed)
        factor = first.factor * own.factor
        return cls(fitted.absorbed.features, first.centre, factor, own.centre * own.factor, weights)

    @cached_property
    def patterns(self) -> Matrix:
        """What a unit of each score adds to the scaled features (c, d).

        They equal the weights, unless the components are rotated.
        """
        return np.asarray(np.linalg.solve(self.weights @ self.weights.T, self.weights))

    def columns(self, frame: pl.DataFrame, names: list[str]) -> list[pl.Series]:
        """The scores, and then the reconstruction error if there is one more name."""
        count = len(self.weights)
        out = np.empty((len(names), frame.height))
        rows = even_rows(frame.height, scoring_rows(frame.height, len(self.centre)))
        weights = self.weights * self.factor
        base = -(self.weights @ self.shift)

        def score(batch: tuple[int, ColumnViews]) -> bool:
            number, columns = batch
            parts = out[:, number * rows : (number + 1) * rows]
            project(columns, self.centre, weights, base, parts[:count])
            if len(parts) > count:
                parts[-1] = self._reconstruction_error(columns)
            has_gaps = not np.isfinite(parts[0]).all()
            if has_gaps:
                refuse_infinity(columns, self.features.names)
            return has_gaps

        batches = enumerate(
            map(self.features.read_as_stored, slices(self.features.select(frame), rows))
        )
        gaps = any(list(track(parallel_map(score, batches), "PCA", -(-frame.height // rows))))
        return [pl.Series(name, x, nan_to_null=gaps) for name, x in zip(names, out, strict=True)]

    @np.errstate(invalid="ignore")
    def _reconstruction_error(self, columns: ColumnViews) -> Vector:
        """Subtracting the scores' squares from the row's would cancel for well-rebuilt rows."""
        rows = centred(columns, len(columns[0]), self.centre)
        rows *= self.factor[:, None]
        rows -= self.shift[:, None]
        rows -= self.patterns.T @ (self.weights @ rows)
        return np.asarray(np.einsum("ji,ji->i", rows, rows))
