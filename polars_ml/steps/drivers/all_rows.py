"""The rows of a frame in memory, by segment, for options that need more than two passes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_ml.data.blocks import batch_rows, slices
from polars_ml.data.features import as_floats
from polars_ml.data.labels import as_labels, encode
from polars_ml.errors import InputError
from polars_ml.steps.drivers.census import Census
from polars_ml.steps.drivers.kernels.cases import RowNumbers, Units, are_few
from polars_ml.steps.drivers.rows import Reader, Rows


class AllRows:
    """Knows each segment's usable rows. A large frame's values stay in the frame until read."""

    def __init__(
        self, frame: pl.DataFrame, reader: Reader, census: Census, keys: Sequence[str]
    ) -> None:
        self._reader, self._labels = reader, census.labels
        self.chosen = [np.empty(int(count), np.uint32) for count in census.spread.count[:, 0]]
        self._codes = np.empty((len(reader.features.categories), frame.height), np.int16)
        self._targets = np.empty(0)  # The least, the greatest, and some between if there are any.
        self._reached = None if reader.at_least is None else np.empty(frame.height, dtype=bool)
        self._scan(frame)
        # Later passes take labels and thresholds from the scan.
        numeric = reader.features.numeric
        features = replace(reader.features, columns=tuple(numeric), categories=())
        self._read_numbers = Reader(features, reader.target, None, None, None, None)
        self._numbers = frame[[*numeric, reader.target]]
        self.weights = None if reader.weights is None else as_floats(frame[reader.weights])
        is_few = are_few(frame.height, self._numbers.width + 1)
        is_free = is_few or all(map(_is_viewed_in_place, self._numbers))
        self._whole = self._rows_at(slice(None)) if is_free else None
        self._respondents = None
        if reader.respondent is not None:
            self._respondents = encode(frame[reader.respondent], np.int32)[0]
        self._keys = {name: as_labels(frame.get_column(name)) for name in keys}

    def _scan(self, frame: pl.DataFrame) -> None:
        """Note each row's segment and levels, and the values that the target takes."""
        filled, size = [0] * len(self.chosen), batch_rows(self._reader.features.width)
        for number, batch in enumerate(slices(frame, size)):
            rows, start = self._reader(batch, number).recoded(self._labels), number * size
            self._codes[:, start : start + size] = np.reshape(
                np.array(rows.codes[1:]), (-1, len(rows))
            )
            if self._reached is not None:
                self._reached[start : start + size] = rows.numbers[-1] > 0
            for segment, usable in rows.segments():
                self.chosen[segment][filled[segment] :][: len(usable)] = start + usable
                filled[segment] += len(usable)
            if len(target := rows.numbers[-1][rows.usable()]):
                low, high = target.min(), target.max()
                between = target[(target > low) & (target < high)][:1]
                self._targets = np.union1d(self._targets, [low, high, *between])

    def read(self, chosen: RowNumbers) -> tuple[Rows, RowNumbers | slice]:
        """Rows that include the chosen ones, which must rise, and where in them those are."""
        first, last = int(chosen[0]), int(chosen[-1])
        at = slice(first, last + 1) if last - first == len(chosen) - 1 else chosen
        return (self._rows_at(at), slice(None)) if self._whole is None else (self._whole, at)

    def _rows_at(self, at: RowNumbers | slice) -> Rows:
        rows = self._read_numbers(self._numbers[at], 0)
        if self._reached is not None:
            rows.numbers[-1] = self._reached[at]
        weights = None if self.weights is None else self.weights[at]
        return replace(
            rows, weights=weights, codes=[None, *self._codes[:, at]], labels=self._labels
        )

    def units(self, chosen: RowNumbers) -> Units | None:
        """The respondents of these rows, if there is a column of them."""
        if self._respondents is None:
            return None
        own = self._respondents[chosen]
        ordered = np.sort(own)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        numbers = np.empty(distinct[-1] + 1, dtype=np.int32)
        numbers[distinct] = np.arange(len(distinct))
        return Units(numbers[own], len(distinct))

    def repeating_keys(self, chosen: RowNumbers) -> list[str]:
        """The key columns in which some value repeats among these rows."""
        return [name for name, key in self._keys.items() if _repeats(key, chosen)]

    def require_two_outcomes(self) -> None:
        """Refuse a target with more than two values."""
        if len(self._targets) > 2:
            low, other, *_, high = self._targets
            raise InputError(
                f"`logistic=True` needs a target with two values, but {self._reader.target!r} "
                f"holds {low:g}, {other:g} and {high:g}",
                f"say which values count as a yes, as in `at_least={high:g}`.",
            )


def _is_viewed_in_place(column: pl.Series) -> bool:
    return column.dtype == pl.Float64 and column.n_chunks() == 1 and not column.has_nulls()


def _repeats(key: pl.Series, chosen: RowNumbers) -> bool:
    """Judged by 64-bit hashes, which take far less memory than a set of the values."""
    own = key if len(chosen) == len(key) else key.gather(chosen)
    hashes = own.drop_nulls().hash().to_numpy(writable=True)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())
