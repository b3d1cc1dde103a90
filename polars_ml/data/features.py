"""The columns that a step works on, and how they become float64 arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.data.levels import Levels
from polars_ml.data.schema import Schema, frame_of, is_category, pick
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector

# From this many rows up, a view of each column costs less than a copy of them all.
_VIEW_MIN_ROWS = 2048
_EMBEDDING_MIN_WIDTH = 32  # NumPy is slow along shorter rows.
_STACK_MAX_COLUMNS = 32  # Up to here, Polars' own conversion spends longer waking its threads.
_BAND_ROWS = 128  # An Array is transposed in bands, so that the strided reads stay in cache.
_TICKS_PER_DAY = {"ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


@dataclass(frozen=True)
class Features:
    """Named columns in order, and the numeric features that they stand for.

    An Array or List column of width w is w features, and a categorical column with `levels` is
    a 0/1 feature for each. Until rows are seen, a List has no width and a category no levels.
    """

    columns: tuple[str, ...]
    widths: Mapping[str, int]  # Of the Array and List columns alone.
    categories: tuple[str, ...] = ()  # The columns that hold labels and are not one-hot encoded.
    levels: Mapping[str, Levels] = field(default_factory=dict)
    lists: frozenset[str] = frozenset()
    durations: frozenset[str] = frozenset()  # These are read in days.
    flags: frozenset[str] = frozenset()  # The Boolean columns.
    # While fitting: the 0/1 columns that an earlier step made, each with its categorical column.
    dummies: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Iterable[str], schema: Schema) -> "Features":
        """The features that these columns of a frame hold, as far as the schema tells."""
        columns = tuple(columns)
        others = {name: schema[name] for name in columns if type(schema[name]) is not pl.Float64}
        return cls(
            columns,
            {name: dtype.size for name, dtype in others.items() if isinstance(dtype, pl.Array)},
            tuple(name for name, dtype in others.items() if is_category(dtype)),
            lists=frozenset(n for n, dtype in others.items() if isinstance(dtype, pl.List)),
            durations=frozenset(n for n, dtype in others.items() if isinstance(dtype, pl.Duration)),
            flags=frozenset(n for n, dtype in others.items() if isinstance(dtype, pl.Boolean)),
        )

    def subset(self, columns: Iterable[str]) -> "Features":
        """The features of some of the columns."""
        columns = tuple(columns)
        wanted = set(columns)
        return Features(
            columns,
            {name: width for name, width in self.widths.items() if name in wanted},
            tuple(name for name in self.categories if name in wanted),
            {name: levels for name, levels in self.levels.items() if name in wanted},
            self.lists & wanted,
            self.durations & wanted,
            self.flags & wanted,
            self.dummies,
        )

    def union(self, other: "Features") -> "Features":
        """These features, and then those of the other's further columns."""
        own = set(self.columns)
        other = other.subset(name for name in other.columns if name not in own)
        return Features(
            self.columns + other.columns,
            {**self.widths, **other.widths},
            self.categories + other.categories,
            {**self.levels, **other.levels},
            self.lists | other.lists,
            self.durations | other.durations,
            self.flags | other.flags,
        )

    @property
    def are_counted(self) -> bool:
        """Whether `names` is final, with no List's width or category's levels still to learn."""
        return not self.categories and self.lists <= self.widths.keys()

    @cached_property
    def numeric(self) -> list[str]:
        """The columns that are read as numbers, the one-hot encoded ones included."""
        labels = set(self.categories)
        return [name for name in self.columns if name not in labels]

    @cached_property
    def origins(self) -> list[tuple[str, int | None]]:
        """Each numeric feature's column, and its place among that column's elements or levels."""
        sizes = {**self.widths, **{name: len(levels) for name, levels in self.levels.items()}}
        return [
            (name, place)
            for name in self.numeric
            for place in (range(sizes[name]) if name in sizes else (None,))
        ]

    @cached_property
    def names(self) -> list[str]:
        """The numeric features' names, in block order: `age`, `embedding[0]`, `country=UK`…"""
        if not (self.widths or self.levels):
            return self.numeric
        return [name for column in self.numeric for name in self.names_in(column)]

    def names_in(self, column: str) -> list[str]:
        """The names of the features that one column stands for."""
        if column in self.levels:
            return self.levels[column].names(column)
        if column in self.widths:
            return [f"{column}[{element}]" for element in range(self.widths[column])]
        return [column]

    @cached_property
    def one_hot_groups(self) -> dict[str, list[int]]:
        """The places in `names` of each categorical column's 0/1 features."""
        groups: dict[str, list[int]] = {}
        if self.levels or self.dummies:
            for place, (name, _) in enumerate(self.origins):
                if name in self.levels or name in self.dummies:
                    groups.setdefault(self.dummies.get(name, name), []).append(place)
        return groups

    @property
    def width(self) -> int:
        """The values in a row, counting a label that is not encoded as one."""
        return len(self.names) + len(self.categories)

    def select(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame's columns that hold the numeric features, as they are."""
        return pick(frame, self.numeric)

    def numbers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Those columns as numbers and Arrays: Durations in days, and categories one-hot."""
        frame = self.select(frame)
        if not (self.levels or self.durations or self.widths):
            return frame
        return frame_of(each for series in frame.get_columns() for each in self._numbers(series))

    def _numbers(self, series: pl.Series) -> list[pl.Series]:
        if series.name in self.levels:
            return self.levels[series.name].one_hot(series)
        if isinstance(series.dtype, pl.Duration):
            return [in_days(series)]
        if isinstance(series.dtype, pl.List):
            return [_as_array(series, self.widths[series.name])]
        return [series]

    def read(self, frame: pl.DataFrame) -> ColumnViews:
        """The numeric features as d float64 columns, with NaN for null. Do not write to them."""
        if not self.numeric:
            return np.empty((0, frame.height))
        if self.levels and not self.widths:
            return self._read_with_levels(frame)
        frame = self.numbers(frame)
        if self.widths:
            return self._read_with_arrays(frame)
        is_narrow = frame.width <= _STACK_MAX_COLUMNS
        if frame.height >= (_VIEW_MIN_ROWS if is_narrow else 256):
            return [series.to_numpy() for series in _filled_floats(frame)]
        if is_narrow:
            return np.array([as_floats(series) for series in frame.get_columns()])
        return np.ascontiguousarray(frame.cast(pl.Float64).to_numpy().T)

    def read_as_stored(self, frame: pl.DataFrame) -> ColumnViews:
        """`read`, but a lone embedding is neither transposed nor widened to float64."""
        if len(self.numeric) > 1 or sum(self.widths.values()) < _EMBEDDING_MIN_WIDTH:
            return self.read(frame)
        return block_of(self.numbers(frame).to_series(), keep_halves=False)

    def _read_with_levels(self, frame: pl.DataFrame) -> list[Vector]:
        plain = iter(self.subset(n for n in self.numeric if n not in self.levels).read(frame))
        columns: list[Vector] = []
        for name in self.numeric:
            if name in self.levels:
                columns.extend(self.levels[name].one_hot_floats(frame.get_column(name)))
            else:
                columns.append(next(plain))
        return columns

    def _read_with_arrays(self, frame: pl.DataFrame) -> Matrix:
        out = np.empty((len(self.names), frame.height))
        at = 0
        for series in frame.get_columns():
            # NumPy widens Float16 several times slower than Polars does.
            block = block_of(series, keep_halves=False)
            band = _BAND_ROWS if len(block) > 1 else max(frame.height, 1)
            for start in range(0, frame.height, band):
                rows = slice(start, start + band)
                out[at : at + len(block), rows] = block[:, rows]
            at += len(block)
        return out


def in_days(series: pl.Series) -> pl.Series:
    """A Duration column as Float64 days, with their fractions."""
    per_day = _TICKS_PER_DAY[cast(pl.Duration, series.dtype).time_unit]
    ticks = as_floats(series.cast(pl.Int64))
    # In NumPy, since Polars multiplies by the reciprocal, and 7 days would not be exactly 7.
    return pl.Series(series.name, ticks / per_day, nan_to_null=True)


def _as_array(series: pl.Series, width: int) -> pl.Series:
    lists = series.alias("lists")
    lengths = lists.list.len()
    if (lengths != width).any():
        raise InputError(
            f"column {series.name!r} holds a list of {lengths.filter(lengths != width)[0]} "
            f"numbers, where every list must have {width}",
            "keep the rows with "
            f"`frame.filter(pl.col({series.name!r}).list.len().fill_null({width}) == {width})`, "
            "or leave the column out.",
        )
    return lists.list.to_array(width).alias(series.name)


def as_floats(series: pl.Series) -> Vector:
    """One numeric column as float64, with NaN for null. Do not write to it."""
    return (series if type(series.dtype) is pl.Float64 else series.cast(pl.Float64)).to_numpy()


def _filled_floats(frame: pl.DataFrame) -> list[pl.Series]:
    """The columns as Float64 without nulls. A query converts far faster than `to_numpy` does."""
    if set(map(type, frame.dtypes)) == {pl.Float64} and not any(frame.null_count().row(0)):
        return frame.get_columns()
    return flags_as_bytes(frame).select(pl.all().cast(pl.Float64).fill_null(np.nan)).get_columns()


def flags_as_bytes(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with UInt8 for Boolean: by that way, the cast to Float64 is six times as fast."""
    return frame.cast({pl.Boolean: pl.UInt8}) if pl.Boolean in map(type, frame.dtypes) else frame


def block_of(series: pl.Series, *, keep_halves: bool = True) -> NDArray[Any]:
    """A number or Array column as floats (width, n), with NaN for null.

    Floats keep their type, and are not copied if they are in one chunk and have no nulls.
    """
    dtype = series.dtype
    if not isinstance(dtype, pl.Array):
        return (series.to_numpy() if dtype == pl.Float32 else as_floats(series))[None]
    if dtype.inner != pl.Float16 or not keep_halves:
        is_narrow = dtype.inner in (pl.Float16, pl.Float32)
        series = series.cast(pl.Array(pl.Float32 if is_narrow else pl.Float64, dtype.size))
    return series.to_numpy().reshape(len(series), dtype.size).T
