"""Rows that a fit passes over many times, without a copy of them all if they are many."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Mask, Matrix, Vector
from polars_ml.threads import parallel_map

T = TypeVar("T")
R = TypeVar("R")

RowNumbers: TypeAlias = NDArray[np.integer]  # Mostly 32 bits wide, since there is one for each row.
BlockFunction: TypeAlias = Callable[[Matrix, Vector | None], Matrix]  # Of values and weights.

_HELD_VALUES = 1 << 20
_COPIED_SHARE = 0.4
_BLOCK_VALUES = 1 << 18
_LEAST_BLOCK_ROWS = 2048
_SUMMED_ROWS = 4096


def are_few(n: int, width: int) -> bool:
    """Whether a copy of so many rows takes too little memory to matter."""
    return n * width <= _HELD_VALUES


class Respondents(NamedTuple):
    """The respondents of some rows."""

    numbers: RowNumbers  # Each row's, from 0.
    total: int


@dataclass(frozen=True)
class Cases:
    """Some rows of a source, as values (width, n): held in one array, or read on every pass.

    The row numbers rise. `read` takes some of them, on the thread that passes over them. The
    function that it returns makes their values, on any thread.
    """

    rows: RowNumbers
    width: int
    read: Callable[[RowNumbers | slice], Callable[[], Matrix]]
    source_size: int  # In values.
    values: Matrix | None = None

    @classmethod
    def of(cls, values: Matrix) -> "Cases":
        """The rows of an array, which is held if they are few."""
        rows = np.arange(values.shape[1], dtype=np.uint32)
        held = values if are_few(len(rows), len(values)) else None
        return cls(rows, len(values), lambda some: lambda: values[:, some], values.size, held)

    def __len__(self) -> int:
        return len(self.rows)

    def cached(self) -> "Cases":
        """The same rows, copied together if they are few or a small part of their source.

        Reading scattered rows costs more than a pass over them.
        """
        is_small_part = len(self) * self.width <= _COPIED_SHARE * self.source_size
        return Cases.of(self.array()) if is_small_part or are_few(len(self), self.width) else self

    def array(self) -> Matrix:
        """All the values. Do not write to them."""
        if self.values is not None:
            return self.values
        out = np.empty((self.width, len(self)))
        list(self.blocks(lambda span, values: np.copyto(out[:, span], values)))
        return out

    def take(self, places: RowNumbers | Mask | slice) -> "Cases":
        """Some of the rows, by place, mask or slice."""
        values = None if self.values is None else np.ascontiguousarray(self.values[:, places])
        return replace(self, rows=self.rows[places], values=values)

    def blocks(self, function: Callable[[slice, Matrix], R]) -> Iterator[R]:
        """One pass: the function of each block's places and values, in order."""
        if self.values is not None:
            return iter([function(slice(0, len(self)), self.values)])
        step = max(_BLOCK_VALUES // self.width, _LEAST_BLOCK_ROWS)
        spans = (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))
        started = ((span, self.read(_as_slice(self.rows[span]))) for span in spans)
        return parallel_map(lambda block: function(block[0], block[1]()), started)

    def total(self, function: BlockFunction, weights: Vector | None) -> Matrix:
        """The sum over the blocks of a function of their values and weights."""
        parts = self.blocks(lambda span, x: function(x, None if weights is None else weights[span]))
        return np.asarray(sum(parts))

    def total_by_unit(
        self, function: BlockFunction, weights: Vector | None, units: Respondents
    ) -> Matrix:
        """The sums (m, units) of a function that gives m numbers for each row."""
        sums: Matrix = np.empty((0, units.total))
        # Small blocks, one at a time: a result is larger than its block, and threads queue several.
        for start in range(0, len(self), _SUMMED_ROWS):
            span = slice(start, start + _SUMMED_ROWS)
            found = function(self.take(span).array(), None if weights is None else weights[span])
            if not start:
                sums = np.zeros((len(found), units.total))
            at = units.numbers[span].astype(np.intp)
            for own, row in zip(sums, found, strict=True):
                np.add.at(own, at, row)
        return sums

    def map(self, task: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Run tasks that each make passes: side by side if held, and else sharing out each pass."""
        return map(task, items) if self.values is None else parallel_map(task, items)


def _as_slice(rows: RowNumbers) -> RowNumbers | slice:
    """A run of consecutive rows can be read without a gather."""
    is_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows
