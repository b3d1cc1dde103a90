"""Each segment's part of the dataset's bounded sample."""

from functools import cached_property

import numpy as np
import polars as pl

from polars_ml.data.dataset import Dataset
from polars_ml.data.labels import encode
from polars_ml.data.reservoir import draw
from polars_ml.numerics.arrays import Indices
from polars_ml.numerics.repeats import originals
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.kernels.training import Examples
from polars_ml.steps.drivers.missing import Imputer
from polars_ml.steps.drivers.outcome import Outcome
from polars_ml.steps.drivers.rows import Reader, Rows
from polars_ml.steps.drivers.summary import Summary

LEAST_UNITS = 15
_VALUES = 4_000_000
_LEAST_ROWS = 10_000
_MOST_ROWS = 100_000
_SEGMENTS_AT_FULL_SIZE = 10


class Samples:
    """The rows for the learned models, and for other work that need not see all. Drawn on use."""

    def __init__(self, data: Dataset, reader: Reader, summary: Summary, seed: int) -> None:
        self._data = data
        self._reader = reader
        self._seed = seed
        n_segments, n_terms = summary.spread.count.shape
        rows = int(np.clip(_VALUES // n_terms, _LEAST_ROWS, _MOST_ROWS))
        most = _SEGMENTS_AT_FULL_SIZE * rows
        self._size = min(rows, most // n_segments)
        # Enough for the smallest segment to reach that size, if there is room.
        smallest = summary.n_rows[summary.n_rows > 0].min()
        self._drawn = int(min(most, summary.moments.n_seen * self._size / smallest))

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The sample of all the segments."""
        return self._data.sample_frame(self._drawn, self._seed)

    @cached_property
    def rows(self) -> Rows:
        """The same as arrays."""
        return self._reader(self.frame)

    @cached_property
    def by_segment(self) -> dict[int, Indices]:
        """Each segment's usable rows among those, if it has any."""
        return dict(self.rows.by_segment())

    @cached_property
    def _respondents(self) -> Indices | None:
        name = self._reader.respondent
        return None if name is None else encode(self.frame.get_column(name))[0]

    def chosen(self, segment: int, most: int) -> Indices:
        """At most so many of a segment's usable rows."""
        own = self.by_segment.get(segment, np.empty(0, dtype=np.int64))
        return draw(pl.DataFrame({"row": own}), most, self._seed).to_series().to_numpy()

    def examples(
        self, segment: int, design: Design, imputer: Imputer | None, outcome: Outcome
    ) -> Examples | None:
        """What the learned models see of a segment, or None if that is too little.

        Every level has a term, and no gap is filled from the target.
        """
        rows = self.rows
        chosen = self.chosen(segment, self._size)
        units = chosen if self._respondents is None else self._respondents[chosen]
        if len(np.unique(units)) < LEAST_UNITS:
            return None
        places = np.concatenate([design.places[:-1], design.base_levels, design.places[-1:]])
        values = rows.take(chosen, places)
        if imputer is not None:
            filled = imputer.without_target(design.standardized(rows, chosen))
            filled = filled * design.std[:-1, None] + design.mean[:-1, None]
            terms = values[: len(filled)]
            np.copyto(terms, filled, where=np.isnan(terms) | ~design.is_asked[:, None])
        target = outcome.coded(values[-1], design.mean[-1])
        if self._respondents is None:
            units = originals(values[:-1], target).astype(np.int64)
        weights = np.ones(len(chosen)) if rows.weights is None else rows.weights[chosen]
        return Examples(values[:-1], target, weights / weights.mean(), units, outcome)
