"""Uniform samples of rows, drawn by position: of a frame, or of a stream in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from polars_ml.data.schema import row_width

_MOST_ROWS = 1 << 20
_MOST_VALUES = 1 << 23


def most_rows(width: int) -> int:
    """The rows of so many values each that a stream's sample has room for."""
    return min(_MOST_ROWS, _MOST_VALUES // width)


def draw(frame: pl.DataFrame, most: int, seed: int = 0) -> pl.DataFrame:
    """At most so many random rows of a frame, in their order."""
    if frame.height <= most:
        return frame
    places = np.random.default_rng(seed).choice(frame.height, most, replace=False, shuffle=False)
    return frame[np.sort(places)]


class Reservoir:
    """A Bernoulli sample of a stream, whose rate halves whenever the sample outgrows its room.

    A stream that fits is kept whole. `parts` is the number of streams that share the room.
    """

    def __init__(self, seed: int = 0, parts: int = 1) -> None:
        self.rows: pl.DataFrame | None = None  # Set once a whole stream has gone by.
        self._rate = 1.0
        self._seed = seed
        self._parts = parts

    def filled_from(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Pass on at least one batch, sampling each on the way."""
        rng = np.random.default_rng(self._seed)
        kept: list[pl.DataFrame] = []
        room = 0
        self._rate = 1.0
        for batch in batches:
            room = room or max(most_rows(row_width(batch)) // self._parts, 1)
            kept.append(_thinned(batch, self._rate, rng))
            while sum(map(len, kept)) > room:
                kept = [_thinned(pl.concat(kept), 0.5, rng)]
                self._rate /= 2
            yield batch
        self.rows = pl.concat(kept, rechunk=True)

    @staticmethod
    def pooled(parts: Sequence["Reservoir"]) -> pl.DataFrame:
        """One uniform sample of the streams that filled these reservoirs."""
        rng = np.random.default_rng(len(parts))
        rate = min(part._rate for part in parts)
        samples = [_thinned(p.rows, rate / p._rate, rng) for p in parts if p.rows is not None]
        return pl.concat(samples, how="vertical_relaxed", rechunk=True)


def _thinned(rows: pl.DataFrame, rate: float, rng: "np.random.Generator") -> pl.DataFrame:
    return rows if rate == 1 else rows.filter(rng.random(len(rows), dtype=np.float32) < rate)
