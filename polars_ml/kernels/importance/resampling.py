"""Bootstrap resamples, as the number of times that each row is drawn."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from polars_ml.kernels.arrays import Indices, Matrix, Vector
from polars_ml.kernels.importance.cases import Cases
from polars_ml.kernels.importance.pulse import Pulse
from polars_ml.kernels.importance.regression import correlations, weighted_products

_TILE_VALUES = 1 << 16  # Resamples × rows. A row within a tile must fit in 16 bits.
_STRETCH = 1_000_003  # Random numbers: many more than a tile uses.
_CONSTANT = 1e-12  # Of a standardized term's variance: what rounding leaves of none.

# From a span of rows to its parts, each with the times (resamples, rows) that they are drawn.
Tiles: TypeAlias = Callable[[slice], Iterable[tuple[slice, Matrix]]]


class Resamples:
    """Each draws n rows with replacement, or whole runs of rows that start at `starts`.

    Draws are first shared among tiles and then made within each, so they stay in cache. A tile
    has its own stretch of the random stream, so any thread can make the draws for any rows.
    """

    def __init__(
        self, count: int, n: int, starts: Indices | None, rng: np.random.Generator, pulse: Pulse
    ) -> None:
        self._starts, self._pulse = starts, pulse
        self._tile = _TILE_VALUES >> (count - 1).bit_length()
        n_units = n if starts is None else len(starts)
        firsts = np.arange(0, n_units, self._tile)
        self._sizes = np.diff(firsts, append=n_units)
        self._bounds = np.append(firsts if starts is None else starts[firsts], n)  # In rows.
        self._drawn = rng.multinomial(n_units, self._sizes / n_units, size=count).T
        self._seed = int(rng.integers(1 << 63))

    def tiles(self, span: slice) -> Iterator[tuple[slice, Matrix]]:
        """The times (count, rows) that each row of a span is drawn, a few rows at a time."""
        first = int(self._bounds.searchsorted(span.start, "right")) - 1
        rng = np.random.Generator(stream := np.random.PCG64(self._seed))
        origin = stream.state
        for tile in range(first, int(self._bounds.searchsorted(span.stop))):
            stream.state = origin
            stream.advance(tile * _STRETCH)
            times, (start, stop) = self._times(tile, rng), self._bounds[tile : tile + 2].tolist()
            low, high = max(start, span.start), min(stop, span.stop)
            if self._starts is None:
                yield slice(low, high), times[:, low - start : high - start]
                continue
            own = self._starts[tile * self._tile :][: self._tile]
            units = np.arange(len(own)).repeat(np.diff(own.clip(low, high), append=high))
            for at in range(0, len(units), 2 * self._tile):
                part = units[at : at + 2 * self._tile]
                yield slice(low + at, low + at + len(part)), times.take(part, axis=1)

    def _times(self, tile: int, rng: np.random.Generator) -> Matrix:
        self._pulse()
        drawn, size = self._drawn[tile], int(self._sizes[tile])
        cells = (np.arange(len(drawn)) * size).repeat(drawn)
        if size == self._tile:  # A power of two, so plain random bits will do, and are far quicker.
            bits = rng.bit_generator.random_raw(len(cells) // 4 + 1).view(np.uint16)
            cells += bits[: len(cells)] & (size - 1)
        else:
            cells += rng.integers(size, size=len(cells), dtype=np.uint16)
        times = np.zeros((len(drawn), size))
        np.add.at(times.reshape(-1), cells, 1.0)
        return times


def resampled_correlations(cases: Cases, weights: Vector | None, tiles: Tiles) -> Matrix:
    """The correlations (B, m, m) of standardized values (1 + m, n) under a row of ones."""

    def in_block(span: slice, values: Matrix) -> Matrix:
        parts = (
            weighted_products(
                values[:, rows.start - span.start : rows.stop - span.start],
                times if weights is None else times * weights[rows],
            )
            for rows, times in tiles(span)
        )
        return np.asarray(sum(parts))

    sums = cases.total(in_block)
    sums /= sums[:, :1, :1].copy()
    means = sums[:, 0, 1:]
    return correlations(sums[:, 1:, 1:] - means[:, :, None] * means[:, None, :], _CONSTANT)
