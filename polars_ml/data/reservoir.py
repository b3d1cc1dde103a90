"""A uniform sample of a stream of unknown length, in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from polars_ml.data.features import Features, schema_of

_MOST_ROWS, _MOST_VALUES = 1 << 20, 1 << 23


class Reservoir:
    """Keeps each row with one chance, which halves whenever the sample outgrows its room."""

    def __init__(self) -> None:
        self.rows: pl.DataFrame | None = None  # Set once a whole stream has gone by.

    def filled_from(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Pass on at least one batch, sampling each on the way."""
        rng, chance, room = np.random.default_rng(0), 0.25, 0
        kept: list[pl.DataFrame] = []

        def thinned(rows: pl.DataFrame, share: float) -> pl.DataFrame:
            return rows.filter(rng.random(len(rows), dtype=np.float32) < share)

        for batch in batches:
            room = room or _room_for(batch)
            kept.append(thinned(batch, chance))
            if sum(map(len, kept)) > room:
                kept, chance = [thinned(pl.concat(kept), 0.5)], chance / 2
            yield batch
        self.rows = pl.concat(kept, rechunk=True)


def _room_for(batch: pl.DataFrame) -> int:
    features = Features.of(batch.columns, schema_of(batch))
    return min(_MOST_ROWS, _MOST_VALUES // features.width)
