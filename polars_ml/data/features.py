"""The columns that a step works on, and how they become float64 arrays."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_ml.errors import InputError, quoted
from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector

Schema: TypeAlias = Mapping[str, pl.DataType]

# From this many rows up, a view of each column costs less than a copy of them all.
_VIEW_MIN_ROWS = 2048
_STACK_MAX_COLUMNS = 32  # Up to here, Polars' own conversion spends longer waking its threads.


def is_number(dtype: pl.DataType) -> bool:
    """Whether a column of this type holds one number per row."""
    return dtype.is_numeric() or isinstance(dtype, pl.Boolean)


def is_vector(dtype: pl.DataType) -> bool:
    """Whether a column of this type holds a fixed number of numbers per row."""
    if not isinstance(dtype, pl.Array):
        return False
    return dtype.size > 0 and (dtype.inner.is_numeric() or dtype.inner == pl.Boolean)


def is_category(dtype: pl.DataType) -> bool:
    """Whether a column of this type holds labels."""
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def require_columns(schema: Schema, names: Iterable[str], role: str | None = None) -> None:
    """Refuse names that the frame lacks."""
    missing = [name for name in names if name not in schema]
    if not missing:
        return
    folded = {name.strip().casefold(): name for name in schema}
    near = get_close_matches(missing[0].strip().casefold(), folded, n=1)
    guess = f"did you mean {folded[near[0]]!r}? The" if near else "the"
    raise InputError(
        f"the frame has no column {quoted(missing)}" + (f", given as `{role}`" if role else ""),
        separator_hint(list(schema)) or f"{guess} columns are {quoted(schema, 30)}.",
    )


def separator_hint(names: Sequence[str]) -> str | None:
    """The mend for a frame whose one column is a whole header line."""
    separator = re.search(r"[;\t|]", names[0]) if len(names) == 1 else None
    if separator is None:
        return None
    return f"the only column is {names[0]!r}. Read the file with `separator={separator[0]!r}`."


@dataclass(frozen=True)
class Features:
    """Named columns in order. An Array column of width w stands for w features."""

    columns: tuple[str, ...]
    widths: Mapping[str, int]  # Of the Array columns alone.
    categories: tuple[str, ...] = ()  # The columns that hold labels. They have no numbers.

    @classmethod
    def of(cls, columns: Iterable[str], schema: Schema) -> "Features":
        """The features that these columns of a frame hold."""
        columns = tuple(columns)
        others = {name: schema[name] for name in columns if type(schema[name]) is not pl.Float64}
        return cls(
            columns,
            {name: dtype.size for name, dtype in others.items() if isinstance(dtype, pl.Array)},
            tuple(name for name, dtype in others.items() if is_category(dtype)),
        )

    @cached_property
    def numeric(self) -> list[str]:
        """The columns that hold numbers."""
        labels = set(self.categories)
        return [name for name in self.columns if name not in labels]

    @cached_property
    def origins(self) -> list[tuple[str, int | None]]:
        """Each numeric feature's column, and its place there if that is an Array."""
        return [
            (name, element)
            for name in self.numeric
            for element in (range(self.widths[name]) if name in self.widths else (None,))
        ]

    @cached_property
    def names(self) -> list[str]:
        """The numeric features' names, in block order: `age`, `embedding[0]`, `embedding[1]`…"""
        if not self.widths:
            return self.numeric
        return [name if i is None else f"{name}[{i}]" for name, i in self.origins]

    @property
    def width(self) -> int:
        """The values in a row, counting a label as one."""
        return len(self.names) + len(self.categories)

    def select(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame's columns that hold the numeric features."""
        return pick(frame, self.numeric)

    def read(self, frame: pl.DataFrame) -> ColumnViews:
        """The numeric features as d float64 columns, with NaN for null. Do not write to them."""
        if not self.numeric:
            return np.empty((0, frame.height))
        frame = self.select(frame)
        if self.widths:
            return self._read_with_arrays(frame)
        is_narrow = frame.width <= _STACK_MAX_COLUMNS
        if frame.height >= (_VIEW_MIN_ROWS if is_narrow else 256):
            return [series.to_numpy() for series in _filled_floats(frame)]
        if is_narrow:
            return np.array([as_floats(series) for series in frame.get_columns()])
        return np.ascontiguousarray(frame.cast(pl.Float64).to_numpy().T)

    def _read_with_arrays(self, frame: pl.DataFrame) -> Matrix:
        out = np.empty((len(self.names), frame.height))
        at = 0
        for series in frame.get_columns():
            width = self.widths.get(series.name)
            if width is None:
                out[at] = as_floats(series)
            elif frame.height:
                _transpose_into(array_rows(series, width), out[at : at + width])
            at += width or 1
        return out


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


def array_rows(series: pl.Series, width: int) -> Matrix:
    """An Array column as (n, width), with NaN for null. Float32 stays as it is."""
    if series.dtype != pl.Array(pl.Float32, width):
        series = series.cast(pl.Array(pl.Float64, width))
    return series.to_numpy().reshape(len(series), width)


def _transpose_into(rows: Matrix, out: Matrix) -> None:
    for start in range(0, len(rows), 128):  # In bands, so that the strided reads stay in cache.
        out[:, start : start + 128] = rows[start : start + 128].T


def unique(names: Iterable[str]) -> list[str]:
    """The names without repeats, in order."""
    return list(dict.fromkeys(names))


def present(names: Sequence[str], schema: Schema) -> list[str]:
    """Those of the names that the frame has, without repeats."""
    return [name for name in unique(names) if name in schema]


def schema_of(frame: pl.DataFrame | pl.LazyFrame) -> Schema:
    """A frame's column types by name."""
    if isinstance(frame, pl.DataFrame):
        return dict(zip(frame.columns, frame.dtypes, strict=True))
    if isinstance(frame, pl.LazyFrame):
        return frame.collect_schema()
    raise InputError(f"expected a Polars DataFrame or LazyFrame, got {type(frame).__name__}")


def pick(frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """These columns of a frame, by their literal names."""
    return frame if names == frame.columns else frame[names]


def frame_of(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """A frame of these columns. Given a list, Polars would rename one whose name is empty."""
    return pl.DataFrame({series.name: series for series in columns})
