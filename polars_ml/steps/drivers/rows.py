"""The drivers, the target and the labels as arrays: a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from types import EllipsisType
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.data.blocks import read_weights, refuse_infinity
from polars_ml.data.features import Features, as_floats, in_days
from polars_ml.data.levels import Levels, as_text
from polars_ml.numerics.arrays import Indices, Labels, Mask, Matrix, Vector
from polars_ml.steps.drivers.kernels.cases import RowNumbers
from polars_ml.steps.drivers.labels import Segments, clean


@dataclass(frozen=True)
class Target:
    """What is explained: a column, whether it reaches a threshold, or whether it is a class."""

    name: str
    at_least: float | None = None
    event: str | None = None
    is_segment: bool = False  # Whether the class is one of several, each with its own analysis.

    def read(self, frame: pl.DataFrame) -> Vector:
        """Its values, with NaN where it is missing."""
        column = frame.get_column(self.name)
        if self.event is not None:
            return as_floats((as_text(column) == self.event).cast(pl.UInt8))
        values = as_floats(in_days(column) if isinstance(column.dtype, pl.Duration) else column)
        if self.at_least is None:
            return values
        refuse_infinity([values], [self.name])
        # A Float32 0.7 is under 0.7, but whoever wrote both meant them to be equal.
        least = float(np.float32(self.at_least) if column.dtype == pl.Float32 else self.at_least)
        return np.where(np.isnan(values), np.nan, values >= least)


@dataclass(frozen=True)
class Rows:
    """Its places are the numeric features, the target, then a one-hot column for every level."""

    numbers: list[Vector]  # The target, last, is NaN where a required label is missing.
    weights: Vector | None
    segments: Labels | None  # None without `by`.
    levels: list[NDArray[Any]]  # For each category, each row's level.
    n_levels: list[int]
    is_partial: bool  # Whether a row may miss some of the features.

    def __len__(self) -> int:
        return len(self.numbers[-1])

    def usable(self) -> Mask:
        """Which rows have a weight, the target, and enough of the features."""
        *features, target = self.numbers
        usable: Mask = target == target
        if self.weights is not None:
            usable &= self.weights > 0
        if not features or (self.is_partial and self.levels):  # Null is a level, so an answer.
            return usable
        enough = np.logical_or if self.is_partial else np.logical_and
        return np.asarray(usable & reduce(enough, (column == column for column in features)))

    def by_segment(self) -> Iterator[tuple[int, Indices]]:
        """The number and the usable rows, in their own order, of each segment that has any."""
        parts = [np.flatnonzero(self.usable())]
        if self.segments is not None:
            codes = self.segments[parts[0]].astype(np.uint16)  # Small keys get a radix sort.
            parts = np.split(parts[0][codes.argsort(kind="stable")], np.bincount(codes).cumsum())
        return ((segment, part) for segment, part in enumerate(parts) if len(part))

    def take(self, rows: RowNumbers | slice, places: Indices, *, ones: bool = False) -> Matrix:
        """A new array (places, rows), on request under a row of ones."""
        count = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        out = np.empty((ones + len(places), count))
        out[:ones] = 1.0
        body = out[ones:]
        first = len(self.numbers)
        if not isinstance(rows, slice):
            rows = rows.astype(np.intp, copy=False)  # Once, rather than for each column.
        for row in np.flatnonzero(places < first):
            body[row] = self.numbers[places[row]][rows]
        for codes, n_levels in zip(self.levels, self.n_levels, strict=True):
            own = (places >= first) & (places < first + n_levels)
            body[own] = codes[rows] == places[own, None] - first
            first += n_levels
        return out


@dataclass(frozen=True)
class Reader:
    """From a batch to its `Rows`. It travels to other machines."""

    features: Features
    levels: list[Levels]  # For each of the features' categories.
    segments: Segments
    target: Target
    weights: str | None
    respondent: str | None
    is_partial: bool

    @property
    def required(self) -> list[str]:
        """The columns of labels that a row must have."""
        categories = () if self.is_partial else self.features.categories
        names = [*categories, *self.segments.columns, self.respondent]
        return [name for name in names if name is not None]

    @property
    def n_levels(self) -> list[int]:
        """Each category's number of levels."""
        return [len(own) for own in self.levels]

    @property
    def one_hot(self) -> list[tuple[str, str | EllipsisType | None]]:
        """Each one-hot column's term and level: None for null, and `...` for the pool."""
        return [
            pair
            for name, own in zip(self.features.categories, self.levels, strict=True)
            for pair in zip(own.names(name), (*own.kept, ...), strict=False)
        ]

    def label(self, segment: int) -> str | None:
        """The text in `segment`."""
        label = self.segments.label(segment)
        if not self.target.is_segment:
            return label
        own = f"{self.target.name}={self.target.event}"
        return own if label is None else f"{label}, {own}"

    def __call__(self, frame: pl.DataFrame, _: int = 0) -> Rows:
        target = self.target.read(frame)
        for name in self.required:
            if (labels := clean(frame.get_column(name))).has_nulls():
                target = np.where(labels.is_null().to_numpy(), np.nan, target)
        levels = [
            own.codes(frame.get_column(name)).to_numpy()
            for name, own in zip(self.features.categories, self.levels, strict=True)
        ]
        return Rows(
            [*self.features.read(frame), target],
            read_weights(frame, self.weights),
            self.segments.codes(frame) if self.segments.columns else None,
            levels,
            self.n_levels,
            self.is_partial,
        )
