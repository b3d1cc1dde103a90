"""Bootstrap resamples, as the weight that each row gets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.importance.pulse import Pulse
from polars_ml.kernels.importance.regression import correlations, weighted_products

_TILE_VALUES = 1 << 16  # Resamples × rows. A row within a tile must fit in 16 bits.
_CONSTANT = 1e-12  # Of a standardized term's variance: what rounding leaves of none.


@dataclass(frozen=True)
class Resampler:
    """Draws n rows with replacement, or whole runs of rows that start at `starts`."""

    n: int
    weights: Vector | None
    starts: Indices | None
    pulse: Pulse

    def tiles(self, count: int, rng: np.random.Generator) -> Iterator[tuple[slice, Matrix]]:
        """The weights (count, rows) of `count` resamples, a few rows at a time.

        Draws are first shared among tiles and then made within each, so they stay in cache.
        """
        n_units = self.n if self.starts is None else len(self.starts)
        tile = _TILE_VALUES // count
        edges = np.append(np.arange(0, n_units, tile), n_units)
        bounds = None if self.starts is None else np.append(self.starts, self.n)
        draws = rng.multinomial(n_units, np.diff(edges) / n_units, size=count)
        for first, last, drawn in zip(edges[:-1], edges[1:], draws.T, strict=True):
            self.pulse()
            size = last - first
            cells = (np.arange(count) * size).repeat(drawn)
            cells += rng.integers(int(size), size=len(cells), dtype=np.uint16)
            times = np.zeros((count, size))
            np.add.at(times.reshape(-1), cells, 1.0)
            if bounds is None:
                yield self._weighted(slice(first, last), times)
                continue
            units = np.arange(size).repeat(np.diff(bounds[first : last + 1]))
            for at in range(0, len(units), 2 * tile):
                part, start = units[at : at + 2 * tile], bounds[first] + at
                yield self._weighted(slice(start, start + len(part)), times.take(part, axis=1))

    def _weighted(self, rows: slice, times: Matrix) -> tuple[slice, Matrix]:
        return rows, times if self.weights is None else times * self.weights[rows]


def resampled_correlations(values: Matrix, tiles: Iterable[tuple[slice, Matrix]]) -> Matrix:
    """The correlations (B, m, m) of standardized values (1 + m, n) under a row of ones."""
    sums = np.asarray(sum(weighted_products(values[:, rows], weights) for rows, weights in tiles))
    sums /= sums[:, :1, :1].copy()
    means = sums[:, 0, 1:]
    return correlations(sums[:, 1:, 1:] - means[:, :, None] * means[:, None, :], _CONSTANT)
