"""The drivers, the target and the labels as arrays: a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.data.blocks import read_weights, refuse_infinity
from polars_ml.data.features import Features, as_floats
from polars_ml.data.labels import as_labels
from polars_ml.errors import LimitError
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.steps.drivers.kernels.cases import RowNumbers

MAX_LEVELS = 100
MAX_SEGMENTS = 10_000

Codes: TypeAlias = NDArray[np.signedinteger]
# What a value sorts by, and its text.
Label: TypeAlias = tuple[Any, str | None]
# The sorted values of the segment column, then of each categorical driver.
Labels: TypeAlias = list[list[Label]]


@dataclass(frozen=True)
class Rows:
    """Its places are the numeric features, the target, then an indicator for every level."""

    numbers: list[Vector]  # The target, last, is NaN where a label is missing.
    weights: Vector | None
    codes: list[Codes | None]  # Each row's place among the labels, or -1. None without `by`.
    labels: Labels
    gaps: Indices  # The missing values in each of `Reader.labelled`.
    number: int

    def __len__(self) -> int:
        return len(self.numbers[-1])

    @property
    def width(self) -> int:
        """The number of places."""
        return len(self.numbers) + sum(map(len, self.labels[1:]))

    def recoded(self, labels: Labels) -> "Rows":
        """The same rows under the labels of the whole data."""
        codes = [
            own if own is None or mine == every else np.append(places_of(mine, every), -1)[own]
            for own, mine, every in zip(self.codes, self.labels, labels, strict=True)
        ]
        return replace(self, codes=codes, labels=labels)

    def usable(self) -> Indices:
        """The rows that miss nothing and have a weight."""
        unusable = np.zeros(len(self), dtype=bool) if self.weights is None else self.weights == 0
        for column in self.numbers:
            unusable |= np.isnan(column)
        return np.flatnonzero(~unusable)

    def segments(self) -> Iterator[tuple[int, Indices]]:
        """The number and the usable rows, in their own order, of each segment that has any."""
        parts = [self.usable()]
        if self.codes[0] is not None:
            codes = self.codes[0][parts[0]].astype(np.uint16)  # Small keys get a radix sort.
            parts = np.split(parts[0][codes.argsort(kind="stable")], np.bincount(codes).cumsum())
        return ((segment, part) for segment, part in enumerate(parts) if len(part))

    def take(self, rows: RowNumbers | slice, places: Indices, *, ones: bool = False) -> Matrix:
        """A new array (places, rows), on request under a row of ones."""
        count = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        out = np.empty((ones + len(places), count))
        out[:ones], body, first = 1.0, out[ones:], len(self.numbers)
        if not isinstance(rows, slice):
            rows = rows.astype(np.intp, copy=False)  # Once, rather than for each column.
        for row in np.flatnonzero(places < first):
            body[row] = self.numbers[places[row]][rows]
        for codes, levels in zip(self.codes[1:], self.labels[1:], strict=True):
            own = (places >= first) & (places < first + len(levels))
            if codes is not None:
                body[own] = codes[rows] == places[own, None] - first
            first += len(levels)
        return out


@dataclass(frozen=True)
class Reader:
    """From a batch to its `Rows`. It travels to other machines."""

    features: Features
    target: str
    at_least: float | None
    weights: str | None
    by: str | None
    respondent: str | None

    @property
    def labelled(self) -> list[str]:
        """The columns besides the numeric features that a row must have."""
        names = [self.target, *self.features.categories, self.by, self.respondent]
        return [name for name in names if name is not None]

    def __call__(self, frame: pl.DataFrame, number: int) -> Rows:
        target = as_floats(frame.get_column(self.target))
        if self.at_least is not None:
            refuse_infinity([target], [self.target])
            # A Float32 0.7 is under 0.7, but whoever wrote both meant them to be equal.
            is_single = frame.get_column(self.target).dtype == pl.Float32
            least = float(np.float32(self.at_least) if is_single else self.at_least)
            target = np.where(np.isnan(target), np.nan, target >= least)
        others = [_without_nan(frame.get_column(name)) for name in self.labelled[1:]]
        gaps = np.array([np.count_nonzero(np.isnan(target)), *(s.null_count() for s in others)])
        for series in others:
            if series.null_count():
                target = np.where(series.is_null().to_numpy(), np.nan, target)
        codes: list[Codes | None] = [None]
        labels: Labels = [[(0, None)]]
        if self.by is not None:
            codes[0], labels[0] = _encode(frame.get_column(self.by), is_segment=True)
        for name in self.features.categories:
            own, levels = _encode(frame.get_column(name), is_segment=False)
            codes.append(own)
            labels.append(levels)
        numbers = [*self.features.read(frame), target]
        return Rows(numbers, read_weights(frame, self.weights), codes, labels, gaps, number)


def _without_nan(series: pl.Series) -> pl.Series:
    """The labels with null for NaN, and one zero."""
    labels = as_labels(series)
    return labels + 0.0 if labels.dtype.is_float() else labels


def _encode(series: pl.Series, is_segment: bool) -> tuple[Codes, list[Label]]:
    name, series = series.name, _without_nan(series)
    if isinstance(series.dtype, pl.Categorical | pl.Null):
        series = series.cast(pl.String)
    distinct = series.unique().drop_nulls().sort()
    refuse_many_labels(name, len(distinct), is_segment)
    if series.dtype == pl.String:
        codes = series.cast(pl.Enum(distinct)).to_physical()
    else:
        codes = distinct.to_physical().search_sorted(series.to_physical())
    places = codes.fill_null(0).to_numpy().astype(np.int16)
    if series.null_count():
        places[series.is_null().to_numpy()] = -1
    return places, list(zip(distinct.to_physical(), as_text(distinct), strict=True))


def as_text(labels: pl.Series) -> pl.Series:
    """The labels as `segment` and `term` spell them."""
    is_duration = isinstance(labels.dtype, pl.Duration)
    return labels.dt.to_string("polars") if is_duration else labels.cast(pl.String)


def refuse_many_labels(name: str, count: int, is_segment: bool) -> None:
    """Refuse more segments, or levels of a categorical driver, than the limit."""
    if is_segment and count > MAX_SEGMENTS:
        raise LimitError(
            f"`by` column {name!r} has at least {count:,} values; the limit is {MAX_SEGMENTS:,}",
            "band or merge its values, or analyse part of the frame at a time.",
        )
    if not is_segment and count > MAX_LEVELS:
        raise LimitError(
            f"categorical driver {name!r} has at least {count:,} levels; the limit is {MAX_LEVELS}",
            "merge its rare levels, or leave it out if it is a key or free text.",
        )


def places_of(some: Sequence[Label], every: Sequence[Label]) -> Indices:
    """Where each of some labels stands among all of them."""
    place = {label: number for number, label in enumerate(every)}
    return np.array([place[label] for label in some], dtype=np.int64)
