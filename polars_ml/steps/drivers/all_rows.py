"""The rows of a frame in memory, by segment, for options that pass over them many times."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from polars_ml.data.blocks import batch_rows, slices
from polars_ml.data.features import as_floats
from polars_ml.data.labels import encode
from polars_ml.numerics.arrays import Indices, Matrix
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.kernels.cases import Cases, Respondents, RowNumbers
from polars_ml.steps.drivers.rows import Reader, Rows


class AllRows:
    """Knows each segment's usable rows. Their values stay in the frame until read."""

    def __init__(self, frame: pl.DataFrame, reader: Reader, n_rows: Indices) -> None:
        self._reader = reader
        self.chosen = [np.empty(count, np.uint32) for count in n_rows]
        self._levels = np.empty((len(reader.levels), frame.height), np.int8)
        self._scan(frame)
        self._numbers = frame[[*reader.features.numeric, reader.target.name]]
        self.weights = None if reader.weights is None else as_floats(frame[reader.weights])
        self._respondents = None
        if reader.respondent is not None:
            self._respondents = encode(frame[reader.respondent], np.int32)[0]

    def _scan(self, frame: pl.DataFrame) -> None:
        """Note each row's segment and levels."""
        filled = [0] * len(self.chosen)
        size = batch_rows(self._reader.features.width)
        for number, batch in enumerate(slices(frame, size)):
            rows = self._reader(batch)
            start = number * size
            self._levels[:, start : start + size] = np.reshape(rows.levels, (-1, len(rows)))
            for segment, usable in rows.by_segment():
                self.chosen[segment][filled[segment] :][: len(usable)] = start + usable
                filled[segment] += len(usable)

    def cases(self, chosen: RowNumbers, design: Design) -> Cases:
        """The standardized values of these rows."""
        reader = self._reader

        def read(some: RowNumbers | slice) -> Callable[[], Matrix]:
            part = self._numbers[some]
            numbers = [*reader.features.read(part), reader.target.read(part)]
            levels = list(self._levels[:, some])
            rows = Rows(numbers, None, None, levels, reader.n_levels, reader.is_partial)
            return partial(design.standardized, rows, slice(None))

        return Cases(chosen, design.width, read, len(self._numbers) * (len(design.features) + 1))

    def units(self, chosen: RowNumbers) -> Respondents | None:
        """The respondents of these rows, if there is a column of them."""
        if self._respondents is None:
            return None
        numbers, distinct = encode(pl.Series(self._respondents[chosen]), np.int32)
        return Respondents(numbers, len(distinct))

    def shared_units(self) -> Respondents | None:
        """The respondents of all the frame's rows, if some of them are in several segments."""
        if self._respondents is None or len(self.chosen) < 2:
            return None
        own = [np.unique(self._respondents[chosen]) for chosen in self.chosen]
        every = np.unique(np.concatenate(own))
        if len(every) == sum(map(len, own)):
            return None
        return Respondents(every.searchsorted(self._respondents).astype(np.int32), len(every))
