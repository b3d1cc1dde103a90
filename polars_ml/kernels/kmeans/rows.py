"""Rows to be clustered, held in memory or read anew for each pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, TypeVar

import numpy as np

from polars_ml.kernels.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.kernels.kmeans.assign import screen_and_settle, settle
from polars_ml.kernels.kmeans.tally import PULL, Labels, Singles, Tally
from polars_ml.kernels.tall import addresses_of
from polars_ml.progress import track
from polars_ml.threads import parallel_map

S = TypeVar("S")

NOTHING, _NO_TALLY, _NO_EXPIRY = np.empty(0), np.empty((0, 0)), np.empty(0, np.float32)

# Work is counted in differences of one row and one centre in one feature.
_SCREEN_MIN_WORK = 1 << 17  # Below this the screen saves less than it takes to load.
_SPAN_MIN_WORK, _SPAN_MAX_WORK, _SPANS = 1 << 24, 1 << 32, 16
_SPAN_MAX_ROWS = 1 << 18


@dataclass(frozen=True)
class Span:
    """n consecutive rows of some columns."""

    columns: ColumnViews
    addresses: Indices  # Of the first of these rows.
    start: int
    n: int
    weights: Vector  # (n), or empty if all are 1.
    number: int  # Differs between the spans of a pass, to seed random draws.
    inputs: Matrix | None = None  # The same rows in the model's own inputs, on request.

    @classmethod
    def of(
        cls,
        columns: ColumnViews,
        weights: Vector | None = None,
        number: int = 0,
        inputs: Matrix | None = None,
    ) -> "Span":
        """All the rows of these columns."""
        weights = NOTHING if weights is None else weights
        return cls(columns, addresses_of(columns), 0, len(columns[0]), weights, number, inputs)

    def cut(self, start: int, stop: int, number: int) -> "Span":
        """Some of the rows."""
        n, weights = min(stop, self.n) - start, self.weights[start:stop]
        return Span(self.columns, self.addresses + 8 * start, start, n, weights, number)

    def take(self, rows: Indices) -> Matrix:
        """A copy (d, m) of the listed rows."""
        rows = rows + self.start
        if isinstance(self.columns, np.ndarray):
            return self.columns.take(rows, axis=1)
        return np.array([column[rows] for column in self.columns])

    def weights_of(self, rows: Indices) -> Vector:
        """The weights of the listed rows."""
        return self.weights[rows] if len(self.weights) else np.ones(len(rows))

    def assign(
        self,
        centres: Matrix,
        factor: Vector,
        labels: Labels,
        sums: Matrix = _NO_TALLY,
        squares: Vector = NOTHING,
        expiry: Singles = _NO_EXPIRY,
        drift: float = 0.0,
    ) -> int:
        """Correct the labels, as `screen_and_settle` describes, and count the ties."""
        rest = (self.weights, centres, factor, labels, sums, squares)
        if self.n * centres.size >= _SCREEN_MIN_WORK:
            return screen_and_settle(self.addresses, self.n, *rest, expiry, drift)
        return settle(self.addresses, np.arange(self.n, dtype=np.int32), unlabelled(self.n), *rest)

    def nearest(
        self, centres: Matrix, factor: Vector, *, measured: bool = True
    ) -> tuple[Labels, Vector]:
        """Each row's nearest centre, and if measured its squared distance from it."""
        labels, squares = unlabelled(self.n), np.empty(self.n) if measured else NOTHING
        self.assign(centres, factor, labels, squares=squares)
        return labels, squares

    def measure(self, centres: Matrix, factor: Vector) -> tuple[Labels, Vector, Tally]:
        """The same as `nearest`, and the rows' tally."""
        labels, squares, sums = unlabelled(self.n), np.empty(self.n), blank_sums(centres)
        return labels, squares, Tally(sums, self.assign(centres, factor, labels, sums, squares))


def unlabelled(n: int) -> Labels:
    """Labels that say that n rows have no cluster yet."""
    labels = np.empty(n, np.int32)
    labels.fill(-1)
    return labels


def blank_sums(centres: Matrix) -> Matrix:
    """The sums of a tally of no rows."""
    return np.zeros((len(centres), PULL + centres.shape[1]))


class Rows(ABC):
    """Rows that can be passed over any number of times, with the units of their distances."""

    CHEAP: ClassVar[bool] = False  # Whether one more pass costs next to nothing.

    def __init__(self, n: int, factor: Vector) -> None:
        self.n, self.factor = n, factor
        self._last: tuple[Matrix, Tally] | None = None

    def forget(self) -> None:
        """Have the next tally start afresh, which also makes its distances known."""
        self._last = None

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
        # Cut by size alone, so that sums do not depend on the number of threads.
        per_row = len(factor) * (k + 16) + 32
        work = min(max(self.n * per_row // _SPANS, _SPAN_MIN_WORK), _SPAN_MAX_WORK)
        size = min(work // per_row // 64 * 64 + 64, _SPAN_MAX_ROWS)
        starts = enumerate(range(0, self.n, size))
        self._spans = [whole] if self.n <= size else [whole.cut(i, i + size, s) for s, i in starts]

    def reduce(self, summarize: Callable[[Span], S], merge: Callable[[S, S], S]) -> S:
        if len(self._spans) == 1:
            return summarize(self.whole)
        parts = parallel_map(summarize, self._spans)
        return reduce(merge, track(parts, "KMeans", len(self._spans)))

    def tally(self, centres: Matrix) -> Tally:
        earlier = None
        if self._last is None:
            self.labels, self._drift = unlabelled(self.n), 0.0
            self._expiry = np.zeros(self.n, np.float32)
        else:
            shifts = centres - self._last[0]
            earlier = self._last[1].shifted(shifts, self.factor)
            self._drift += float(np.sort(np.linalg.norm(shifts * self.factor, axis=1))[-2:].sum())

        def correct(span: Span) -> Tally:
            own, sums = slice(span.start, span.start + span.n), blank_sums(centres)
            bounds = self._expiry[own], self._drift
            return Tally(
                sums, span.assign(centres, self.factor, self.labels[own], sums, NOTHING, *bounds)
            )

        tally = self.reduce(correct, Tally.merge)
        self._last = centres, tally if earlier is None else earlier.merge(tally)
        return self._last[1]
