"""Rows to be clustered, held in memory or read anew for each pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeVar, cast

import numpy as np

from polars_ml.numerics.arrays import ColumnViews, Indices, Labels, Matrix, Places, Singles, Vector
from polars_ml.numerics.strided import ADDRESS, STRIDE, Strided
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.kmeans.kernels.assign import Labeller, due_rows
from polars_ml.steps.kmeans.kernels.exact import sum_rows
from polars_ml.steps.kmeans.kernels.sums import ClusterSums, blank_sums

S = TypeVar("S")

_NO_WEIGHTS = np.empty(0)
_NO_SUMS = np.empty((0, 0))
_NO_EXPIRY = np.empty(0, np.float32)

# Work is counted in differences of one row and one centre in one feature.
_SCREEN_MIN_WORK = 1 << 17  # Below this the screen saves less than it takes to load.
_THREAD_MIN_WORK = 1 << 24
_SPAN_MIN_WORK = 1 << 26
_SPAN_MAX_WORK = 1 << 32
_SPAN_MAX_ROWS = 1 << 18
_SPAN_ROWS_PER_CLUSTER = 12  # Each span has sums of its own, a row of them to a cluster.
_SPANS = 16


@dataclass(frozen=True)
class Span:
    """n consecutive rows of some columns."""

    source: Strided
    layout: Indices  # From the first of these rows on.
    start: int
    n: int
    weights: Vector  # (n), or empty if all are 1.
    number: int  # Differs between the spans of a pass, to seed random draws.

    @classmethod
    def of(
        cls, columns: ColumnViews | Strided, weights: Vector | None = None, number: int = 0
    ) -> "Span":
        """All the rows of these columns."""
        weights = _NO_WEIGHTS if weights is None else weights
        source = columns if isinstance(columns, Strided) else Strided.of(columns)
        return cls(source, source.layout, 0, source.n, weights, number)

    def cut(self, start: int, stop: int, number: int) -> "Span":
        """Some of the rows."""
        layout = self.layout.copy()
        layout[:, ADDRESS] += start * layout[:, STRIDE]
        n = min(stop, self.n) - start
        return Span(self.source, layout, start, n, self.weights[start:stop], number)

    def split(self, k: int) -> list["Span"]:
        """Spans to share out. Size alone decides, so that sums do not depend on the threads."""
        row_work = len(self.layout) * (k + 16) + 32
        if self.n * row_work < _THREAD_MIN_WORK:
            return [self]
        work = min(max(self.n * row_work // _SPANS, _SPAN_MIN_WORK), _SPAN_MAX_WORK)
        most = min(max(work // row_work, _SPAN_ROWS_PER_CLUSTER * k) + 64, _SPAN_MAX_ROWS)
        count = -(-self.n // most)
        if count <= _SPANS:
            count = max(1 << (count - 1).bit_length(), 2)  # To share out evenly.
        size = -(-self.n // (64 * count)) * 64
        return [self.cut(i, i + size, number) for number, i in enumerate(range(0, self.n, size))]

    @property
    def own(self) -> slice:
        """Where these rows are among those of the source."""
        return slice(self.start, self.start + self.n)

    @property
    def all(self) -> Places:
        """A list of all the rows."""
        return np.arange(self.n, dtype=np.uint32)

    def take(self, rows: Indices) -> Matrix:
        """A copy (d, m) of the listed rows. If a row's values lay together, they still do."""
        if not self.source.is_by_row:
            return self.source.take(rows + self.start)
        parts = [block.T[rows + self.start] for block in self.source.blocks]
        return cast(Matrix, parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)).T

    def weights_of(self, rows: Indices | Places) -> Vector:
        """The weights of the listed rows."""
        return self.weights[rows] if len(self.weights) else np.ones(len(rows))

    def is_small(self, centres: Matrix) -> bool:
        """Whether the plain kernels would do, which take less time to compile and load."""
        return self.n * centres.size < _SCREEN_MIN_WORK

    def label(self, labeller: Labeller) -> tuple[Labels, int]:
        """Each row's nearest centre, or -1 if a value is not finite; and the count of ties."""
        labels = np.empty(self.n, np.int32)
        if self.is_small(labeller.centres):
            return labels, labeller.exactly(self.layout, self.all, labels)
        return labels, labeller.screened(self.layout, self.all, labels, _NO_EXPIRY, 0.0)

    def nearest(self, centres: Matrix, factor: Vector) -> Labels:
        """Each row's nearest centre."""
        return self.label(Labeller(centres, factor))[0]

    def squares(self, labels: Labels, centres: Matrix, factor: Vector) -> Vector:
        """Each row's squared distance from the centre that it is labelled with."""
        return self.add(self.all, labels, 1.0, centres, factor, _NO_SUMS)

    def measure(self, centres: Matrix, factor: Vector) -> tuple[Labels, Vector, ClusterSums]:
        """Each row's nearest centre, its squared distance from it, and the clusters' sums."""
        labels, ties = self.label(Labeller(centres, factor))
        sums = blank_sums(centres)
        squares = self.add(self.all, labels, 1.0, centres, factor, sums)
        return labels, squares, ClusterSums(sums, ties)

    def add(
        self, rows: Places, labels: Labels, sign: float, centres: Matrix, factor: Vector,
        sums: Matrix,
    ) -> Vector:  # fmt: skip
        """Add rows to their clusters' sums, or take them out. Returns their squared distances."""
        squares = np.empty(len(rows))
        sum_rows(self.layout, rows, labels, sign, self.weights, centres, factor, sums, squares)
        return squares


class FitRows(ABC):
    """Rows that can be passed over any number of times, with the units of their distances."""

    def __init__(self, n: int, factor: Vector) -> None:
        self.n = n
        self.factor = factor

    def forget(self) -> None:  # noqa: B027
        """Have the next pass start afresh."""

    @abstractmethod
    def reduce(self, summarize: Callable[[Span], S], merge: Callable[[S, S], S]) -> S:
        """Make one pass. `summarize` may run on other machines, so must not hold these rows."""

    @abstractmethod
    def assign(self, centres: Matrix) -> ClusterSums:
        """Assign every row to its nearest centre."""


class HeldRows(FitRows):
    """Rows in memory. They keep their labels, so that a pass only works on those that may move."""

    def __init__(self, whole: Span, factor: Vector, k: int) -> None:
        super().__init__(whole.n, factor)
        self.whole = whole
        self._labels: Labels = np.empty(self.n, np.int32)
        self._spans = whole.split(k)
        self._expiry: Singles = np.empty(self.n, np.float32)
        self._drift = 0.0
        self._last: tuple[Matrix, ClusterSums] | None = None

    def forget(self) -> None:
        self._last = None

    def reduce(self, summarize: Callable[[Span], S], merge: Callable[[S, S], S]) -> S:
        return reduce(merge, tracked_share_out(summarize, self._spans, "KMeans"))

    def assign(self, centres: Matrix) -> ClusterSums:
        if self.whole.is_small(centres):
            return self.whole.measure(centres, self.factor)[2]
        if self._last is None:
            self._drift = 0.0
            label = partial(self._label, Labeller(centres, self.factor))
            sums = self.reduce(label, ClusterSums.merge)
        else:
            shifts = centres - self._last[0]
            self._drift += float(np.sort(np.linalg.norm(shifts * self.factor, axis=1))[-2:].sum())
            correct = partial(self._correct, Labeller(centres, self.factor))
            changes = self.reduce(correct, ClusterSums.merge)
            sums = self._last[1].shifted(shifts, self.factor).merge(changes)
        self._last = centres, sums
        return sums

    def labels(self, centres: Matrix) -> Labels:
        """Each row's cluster, given the centres that it was last assigned to."""
        is_kept = not self.whole.is_small(centres)
        return self._labels if is_kept else self.whole.nearest(centres, self.factor)

    def _label(self, labeller: Labeller, span: Span) -> ClusterSums:
        labels = self._labels[span.own]
        ties = labeller.screened(span.layout, span.all, labels, self._expiry[span.own], 0)
        sums = blank_sums(labeller.centres)
        span.add(span.all, labels, 1.0, labeller.centres, self.factor, sums)
        return ClusterSums(sums, ties)

    def _correct(self, labeller: Labeller, span: Span) -> ClusterSums:
        """The changes to a span's sums, from the rows whose labels have expired."""
        labels = self._labels[span.own]
        expiry = self._expiry[span.own]
        due = due_rows(expiry, self._drift)
        before = labels.copy()
        ties = labeller.screened(span.layout, due, labels, expiry, self._drift)
        moved = np.flatnonzero(labels != before)
        rows = moved.astype(np.uint32)
        sums = blank_sums(labeller.centres)
        span.add(rows, before[moved], -1.0, labeller.centres, self.factor, sums)
        span.add(rows, labels[moved], 1.0, labeller.centres, self.factor, sums)
        return ClusterSums(sums, ties)
