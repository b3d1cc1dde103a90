"""Rows to be clustered, held in memory or read anew for each pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import ClassVar, TypeVar

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Indices, Labels, Matrix, Singles, Vector
from polars_ml.numerics.strided import ADDRESS, STRIDE, Strided
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.kmeans.kernels.assign import assign
from polars_ml.steps.kmeans.kernels.exact import label_rows, tally_rows
from polars_ml.steps.kmeans.kernels.tally import PULL, Tally

S = TypeVar("S")

NOTHING, _NO_SUMS, _NO_EXPIRY = np.empty(0), np.empty((0, 0)), np.empty(0, np.float32)

# Work is counted in differences of one row and one centre in one feature.
_SCREEN_MIN_WORK = 1 << 17  # Below this the screen saves less than it takes to load.
_SPAN_MIN_WORK, _SPAN_MAX_WORK, _SPANS = 1 << 24, 1 << 32, 16
_SPAN_MAX_ROWS = 1 << 18
_THREAD_MIN_WORK = 1 << 21


@dataclass(frozen=True)
class Span:
    """n consecutive rows of some columns."""

    source: Strided
    layout: Indices  # From the first of these rows on.
    start: int
    n: int
    weights: Vector  # (n), or empty if all are 1.
    number: int  # Differs between the spans of a pass, to seed random draws.
    inputs: ColumnViews | None = None  # The same rows in the model's own inputs, on request.

    @classmethod
    def of(
        cls,
        columns: ColumnViews | Strided,
        weights: Vector | None = None,
        number: int = 0,
        inputs: ColumnViews | None = None,
    ) -> "Span":
        """All the rows of these columns."""
        weights = NOTHING if weights is None else weights
        source = columns if isinstance(columns, Strided) else Strided.of(columns)
        return cls(source, source.layout, 0, source.n, weights, number, inputs)

    def cut(self, start: int, stop: int, number: int) -> "Span":
        """Some of the rows."""
        n, weights = min(stop, self.n) - start, self.weights[start:stop]
        layout = self.layout.copy()
        layout[:, ADDRESS] += start * layout[:, STRIDE]
        return Span(self.source, layout, start, n, weights, number)

    def take(self, rows: Indices) -> Matrix:
        """A copy (d, m) of the listed rows."""
        return self.source.take(rows + self.start)

    def weights_of(self, rows: Indices) -> Vector:
        """The weights of the listed rows."""
        return self.weights[rows] if len(self.weights) else np.ones(len(rows))

    def is_small(self, centres: Matrix) -> bool:
        """Whether the plain kernels would do, which take less time to compile and load."""
        return self.n * centres.size < _SCREEN_MIN_WORK

    def label(
        self,
        centres: Matrix,
        factor: Vector,
        labels: Labels,
        sums: Matrix = _NO_SUMS,
        squares: Vector = NOTHING,
        expiry: Singles = _NO_EXPIRY,
    ) -> int:
        """Fill labels, and those of the other arrays that are given. Returns the count of ties."""
        given = (self.weights, centres, factor)
        if not self.is_small(centres):
            ties, _ = assign(self.layout, self.n, *given, labels, True, sums, squares, expiry, 0.0)
            return ties
        rows = np.arange(self.n, dtype=np.uint32)
        ties = label_rows(self.layout, rows, centres, factor, labels)
        if len(sums) or len(squares):
            squares = squares if len(squares) else np.empty(self.n)
            tally_rows(self.layout, rows, labels, 1.0, *given, sums, squares)
        return ties

    def nearest(
        self, centres: Matrix, factor: Vector, *, measured: bool = True
    ) -> tuple[Labels, Vector]:
        """Each row's nearest centre, and if measured its squared distance from it."""
        labels, squares = np.empty(self.n, np.int32), np.empty(self.n) if measured else NOTHING
        self.label(centres, factor, labels, squares=squares)
        return labels, squares

    def measure(self, centres: Matrix, factor: Vector) -> tuple[Labels, Vector, Tally]:
        """The same as `nearest`, and the rows' tally."""
        labels, squares, sums = np.empty(self.n, np.int32), np.empty(self.n), blank_sums(centres)
        return labels, squares, Tally(sums, self.label(centres, factor, labels, sums, squares))


def blank_sums(centres: Matrix) -> Matrix:
    """The sums of a tally of no rows."""
    return np.zeros((len(centres), PULL + centres.shape[1]))


class Rows(ABC):
    """Rows that can be passed over any number of times, with the units of their distances."""

    CHEAP: ClassVar[bool] = False  # Whether one more pass costs next to nothing.

    def __init__(self, n: int, factor: Vector) -> None:
        self.n, self.factor = n, factor

    def forget(self) -> None:  # noqa: B027
        """Have the next tally start afresh, which also makes its distances known."""

    @abstractmethod
    def reduce(self, summarize: Callable[[Span], S], merge: Callable[[S, S], S]) -> S:
        """Make one pass. `summarize` may run on other machines, so must not hold these rows."""

    @abstractmethod
    def tally(self, centres: Matrix) -> Tally:
        """Assign every row to its nearest centre."""


class HeldRows(Rows):
    """Rows in memory. They keep their labels, so that a pass only works on those that may move."""

    CHEAP = True

    def __init__(self, whole: Span, factor: Vector, k: int) -> None:
        super().__init__(whole.n, factor)
        self.whole = whole
        self.labels: Labels = np.empty(self.n, np.int32)
        self._expiry: Singles = np.empty(self.n, np.float32)
        self._drift = 0.0
        self._last: tuple[Matrix, Tally] | None = None
        # Cut by size alone, so that sums do not depend on the number of threads.
        self._row_work = len(factor) * (k + 16) + 32
        work = min(max(self.n * self._row_work // _SPANS, _SPAN_MIN_WORK), _SPAN_MAX_WORK)
        count = -(-self.n // min(work // self._row_work + 64, _SPAN_MAX_ROWS))
        count = count if count > _SPANS else 1 << (count - 1).bit_length()  # To share out evenly.
        size = -(-self.n // (64 * count)) * 64
        starts = enumerate(range(0, self.n, size))
        self._spans = [whole] if self.n <= size else [whole.cut(i, i + size, s) for s, i in starts]
        self._due = self.n  # The rows that the last pass looked at.

    def forget(self) -> None:
        self._last = None

    def reduce(self, summarize: Callable[[Span], S], merge: Callable[[S, S], S]) -> S:
        return reduce(merge, self._map(summarize, self.n))

    def tally(self, centres: Matrix) -> Tally:
        if self._last is None or self.whole.is_small(centres):
            tally = self.reduce(partial(self._label, centres), Tally.merge)
            self._drift, self._due = 0.0, self.n
        else:
            shifts = centres - self._last[0]
            self._drift += float(np.sort(np.linalg.norm(shifts * self.factor, axis=1))[-2:].sum())
            changes, seen = zip(*self._map(partial(self._correct, centres), self._due), strict=True)
            tally = reduce(Tally.merge, changes, self._last[1].shifted(shifts, self.factor))
            self._due = sum(seen)
        self._last = centres, tally
        return tally

    def _label(self, centres: Matrix, span: Span) -> Tally:
        own, sums = slice(span.start, span.start + span.n), blank_sums(centres)
        if span is not self.whole and span.is_small(centres):
            self._expiry[own] = 0.0
        ties = span.label(centres, self.factor, self.labels[own], sums, expiry=self._expiry[own])
        return Tally(sums, ties)

    def _correct(self, centres: Matrix, span: Span) -> tuple[Tally, int]:
        own, sums = slice(span.start, span.start + span.n), blank_sums(centres)
        ties, seen = assign(
            span.layout, span.n, span.weights, centres, self.factor, self.labels[own], False,
            sums, NOTHING, self._expiry[own], self._drift,
        )  # fmt: skip
        return Tally(sums, ties), seen

    def _map(self, work: Callable[[Span], S], n_rows: int) -> Iterable[S]:
        """Work on each span: on threads, if so many rows are worth starting them."""
        threaded = n_rows * self._row_work >= _THREAD_MIN_WORK
        return tracked_share_out(work, self._spans, "KMeans", threaded=threaded)
