"""Bootstrap resamples, as the number of times that each row is drawn."""

from collections.abc import Callable, Iterator

import numpy as np

from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.steps.drivers.kernels.cases import Cases, Respondents
from polars_ml.steps.drivers.kernels.gaps import Completed
from polars_ml.steps.drivers.kernels.regression import CONSTANT, correlations, weighted_products
from polars_ml.threads import stop_if_cancelled

_TILE_VALUES = 1 << 16  # Resamples × rows. A row within a tile must fit in 16 bits.
_STRETCH = 1_000_003  # Random numbers: many more than a tile uses.


class Resamples:
    """Each draws n rows with replacement, or all the rows of as many respondents as there are.

    Draws are first shared among tiles and then made within each, so they stay in cache. A tile
    has its own stretch of the random stream, so any thread can make the draws for any rows.
    """

    def __init__(
        self, count: int, n: int, units: Respondents | None, rng: np.random.Generator
    ) -> None:
        self._units = units
        self._tile = _TILE_VALUES >> (count - 1).bit_length()
        n = n if units is None else units.total
        self._sizes = np.diff(np.arange(0, n, self._tile), append=n)
        self._drawn = rng.multinomial(n, self._sizes / n, size=count).T
        self._seed = int(rng.integers(1 << 63))
        if units is not None:  # A respondent's rows may lie anywhere, so their draws are kept.
            self._by_unit = np.empty((n, count), dtype=np.uint8)  # None is drawn 256 times.
            for own, times in self._draws(slice(0, n)):
                self._by_unit[own] = times.T

    def tiles(self, span: slice) -> Iterator[tuple[slice, Matrix]]:
        """The times (count, rows) that each row of a span is drawn, a few rows at a time."""
        if self._units is None:
            yield from self._draws(span)
            return
        for start in range(span.start, span.stop, self._tile):
            stop_if_cancelled()
            rows = slice(start, min(start + self._tile, span.stop))
            yield rows, self._by_unit.take(self._units.numbers[rows], axis=0).astype(np.float64).T

    def _draws(self, span: slice) -> Iterator[tuple[slice, Matrix]]:
        rng = np.random.Generator(stream := np.random.PCG64(self._seed))
        origin = stream.state
        for tile in range(span.start // self._tile, -(-span.stop // self._tile)):
            stream.state = origin
            stream.advance(tile * _STRETCH)
            start = tile * self._tile
            low = max(start, span.start)
            high = min(start + self._tile, span.stop)
            yield slice(low, high), self._times(tile, rng)[:, low - start : high - start]

    def _times(self, tile: int, rng: np.random.Generator) -> Matrix:
        stop_if_cancelled()
        drawn = self._drawn[tile]
        size = int(self._sizes[tile])
        cells = (np.arange(len(drawn)) * size).repeat(drawn)
        if size == self._tile:  # A power of two. Other draws would change what a seed gives.
            bits = rng.bit_generator.random_raw(len(cells) // 4 + 1).view(np.uint16)
            cells += bits[: len(cells)] & (size - 1)
        else:
            cells += rng.integers(size, size=len(cells), dtype=np.uint16)
        times = np.zeros((len(drawn), size))
        np.add.at(times.reshape(-1), cells, 1.0)
        return times


def resampled_moments(
    cases: Cases,
    weights: Vector | None,
    resamples: Resamples,
    complete: Callable[[Matrix], Completed] | None,
) -> Matrix:
    """The second moments (B, m, m) of values (m, n), whose first row is ones.

    Rows with gaps are completed first, which makes this one step of EM.
    """

    def in_block(span: slice, values: Matrix) -> Matrix:
        completed = None if complete is None else complete(values)
        values = values if completed is None else completed.values
        total = np.zeros(1)
        for rows, times in resamples.tiles(span):
            own = slice(rows.start - span.start, rows.stop - span.start)
            weighted = times if weights is None else times * weights[rows]
            total = total + weighted_products(values[:, own], weighted)
            if completed is not None:
                total += (weighted @ completed.covariances[own]).reshape(total.shape)
        return total

    sums: Matrix = np.asarray(sum(cases.blocks(in_block)))
    return sums / np.maximum(sums[:, :1, :1], 1e-300)  # A small segment may draw no one.


def correlations_of(moments: Matrix) -> Matrix:
    """The correlations (B, m - 1, m - 1) in such second moments."""
    means = moments[:, 0, 1:]
    return correlations(moments[:, 1:, 1:] - means[:, :, None] * means[:, None, :], CONSTANT)
