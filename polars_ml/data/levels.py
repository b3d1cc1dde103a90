"""The levels of a categorical column, and its one-hot encoding."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from polars_ml.numerics.arrays import Matrix

MAX_LEVELS = 30
_NULL = "\0null\0"  # Stands for the level None in an Enum.


def as_text(series: pl.Series) -> pl.Series:
    """A column's labels as String. The code 3 is the same label as an integer and as a float."""
    series = series.alias("label")  # Series methods would read a name such as `^a$` as a pattern.
    if not series.dtype.is_float():
        return series.cast(pl.String)
    return series.fill_nan(None).cast(pl.String).str.strip_suffix(".0")


@dataclass(frozen=True)
class Levels:
    """The levels that have a 0/1 column each. None is the level of a missing value.

    If `pooled`, one more column stands for every other value. If not, those are 0 in all.
    """

    kept: tuple[str | None, ...]
    pooled: bool = False

    @classmethod
    def most_common(cls, counts: Mapping[str | None, int], dtype: pl.DataType, most: int) -> Self:
        """At most so many columns, in the order of the type. The rarest levels are pooled."""
        levels: list[str | None] = [*_in_order([x for x in counts if x is not None], dtype)]
        if None in counts:
            levels.append(None)
        if len(levels) <= most:
            return cls(tuple(levels))
        common = set(sorted(levels, key=lambda level: -counts[level])[: most - 1])
        return cls(tuple(level for level in levels if level in common), pooled=True)

    def __len__(self) -> int:
        return len(self.kept) + self.pooled

    def names(self, column: str) -> list[str]:
        """The 0/1 columns: `column=level`, `column=(missing)` and the pool, `column=(other)`."""
        labels = [self._unused("missing") if level is None else level for level in self.kept]
        if self.pooled:
            labels.append(self._unused("other"))
        return [f"{column}={label}" for label in labels]

    def _unused(self, word: str) -> str:
        label = f"({word})"
        return self._unused(label) if label in self.kept else label

    def codes(self, series: pl.Series) -> pl.Series:
        """Each row's place among the levels, as Int32. Any other value gets `len(kept)`."""
        if isinstance(series.dtype, pl.Enum) and len(series) > 8 * len(series.dtype.categories):
            # Each category is looked up once, and null after them.
            known = series.dtype.categories.extend_constant(None, 1)
            places = series.alias("label").to_physical().cast(pl.UInt32)
            return self.codes(known).gather(places.fill_null(len(known) - 1)).rechunk()
        labels = as_text(series)
        if None in self.kept and labels.has_nulls():
            labels = labels.fill_null(_NULL)
        # A cast to an Enum is over twice as fast as `replace_strict`.
        codes = labels.cast(self._enum, strict=False).to_physical().cast(pl.Int32)
        return (codes.fill_null(len(self.kept)) if codes.has_nulls() else codes).rechunk()

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(_NULL if level is None else level for level in self.kept)

    def one_hot_floats(self, series: pl.Series) -> Matrix:
        """The 0/1 features (levels, n) of a categorical column."""
        places = np.arange(len(self), dtype=np.int32)
        return np.asarray(self.codes(series).to_numpy() == places[:, None], dtype=np.float64)

    def one_hot(self, series: pl.Series) -> list[pl.Series]:
        """The 0/1 columns of a categorical column, as UInt8."""
        codes = self.codes(series).to_numpy()
        return [
            pl.Series(name, (codes == place).view(np.uint8))
            for place, name in enumerate(self.names(series.name))
        ]


def _in_order(levels: list[str], dtype: pl.DataType) -> list[str]:
    if isinstance(dtype, pl.Enum):
        seen = set(levels)
        return [level for level in dtype.categories if level in seen]
    return sorted(levels, key=float) if dtype.is_numeric() else sorted(levels)
