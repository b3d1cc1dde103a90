"""From a dataset to a KNN's training rows."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.core.scaling import Scaling
from polars_ml.data.blocks import batch_rows, slices
from polars_ml.data.dataset import Dataset
from polars_ml.data.in_place import (
    complete_in_place,
    holds_singles,
    lies_in_place,
    measure_once,
    read_in_place,
    rows_in_place,
)
from polars_ml.data.labels import as_labels, encode, recode, restricted
from polars_ml.numerics.arrays import Indices, Labels, Mask
from polars_ml.numerics.moments import Spread, reciprocal
from polars_ml.numerics.strided import Strided
from polars_ml.numerics.tasks import tracked_share_out
from polars_ml.steps.knn import target
from polars_ml.steps.knn.kernels.ballots import class_sizes
from polars_ml.steps.knn.kernels.splits import copy_rows
from polars_ml.steps.knn.training import Training
from polars_ml.threads import kept_threads

_BATCH_VALUES = 1 << 15


@dataclass(frozen=True)
class Labelled:
    """A frame that has been checked and measured, over the rows that have a target."""

    frame: pl.DataFrame
    data: Dataset
    name: str
    column: pl.Series  # The target, with null where it is missing.
    task: str
    standardize: bool

    @classmethod
    def of(cls, data: Dataset, name: str, task: str | None, standardize: bool) -> Self:
        """The data, with the target of this name. `task` is the option as given."""
        frame = data.frame()
        column = as_labels(frame.get_column(name))
        task = target.task_of(name, column, task)
        usable = column.is_not_null().to_numpy() if column.has_nulls() else None
        data = restricted(data, frame, usable, name)
        measure_once(data)
        return cls(frame, data, name, column, task, standardize)

    def in_place(self, k: int) -> Training:
        """Training rows that share the frame's memory, so are only good for one call."""
        rows = rows_in_place(self.data)
        return self._training(rows, self._usable(rows, 0), *self._targets(), k)

    def copied(self, k: int) -> Training:
        """Training rows for a model: the frame may be a view of an array that changes later."""
        (targets, classes), features, frame = self._targets(), self.data.features, self.frame
        dtype = np.float32 if holds_singles(frame, features) else np.float64
        rows, kept = np.empty((self.data.moments().n_rows, len(features.names)), dtype), []
        size = frame.height if lies_in_place(frame, features) else batch_rows(len(features.names))
        at = 0
        with kept_threads():
            for number, batch in enumerate(slices(frame, size)):
                given = read_in_place(batch, features)
                kept.append(self._usable(given, number * size))
                at += _copy(given, kept[-1], rows[at:])
        if at < frame.height:
            targets = targets[np.concatenate([part for part in kept if part is not None])]
        elif classes is None:
            targets = targets.copy()
        return self._training(Strided([rows.T]), None, targets, classes, k)

    def _targets(self) -> tuple[NDArray[Any], pl.Series | None]:
        """Each row's quantity; or its code, and the classes that those stand for."""
        if self.task == target.REGRESSION:
            return target.quantities(self.name, self.column), None
        return encode(self.column, np.int32, gaps=True)

    def _usable(self, rows: Strided, start: int) -> Mask | None:
        """Which of these rows, the frame's from `start` on, can be trained on; None if all."""
        moments = self.data.moments()
        if moments.n_rows == moments.n_seen:
            return None
        usable = self.column.slice(start, rows.n).is_not_null().to_numpy()
        complete = complete_in_place(rows, self.data.features)
        return usable if complete is None else usable & complete

    def _training(
        self,
        rows: Strided,
        kept: Mask | None,
        targets: NDArray[Any],
        classes: pl.Series | None,
        k: int,
    ) -> Training:
        spread = self.data.moments().complete
        scaling = Scaling.standard(spread, self.data.features)
        factor = scaling.factor if self.standardize else np.ones(len(spread.count))
        if classes is not None:
            if kept is not None:
                targets[~kept] = -1
            order = _ranked_classes(targets, len(classes), rows, spread)
            places = np.zeros(len(classes), np.int32)
            places[order] = np.arange(len(order))
            recode(targets, places)
            classes = classes[pl.Series(order.astype(np.uint32))]
        return Training(rows, kept, factor, targets, classes, self.column.dtype, k)


def _copy(rows: Strided, kept: Mask | None, out: NDArray[Any]) -> int:
    """Write the kept rows to the start of out (any, d), on all threads, and count them."""
    step = max(4 * _BATCH_VALUES // len(rows.layout), 256)
    spans = [range(start, min(start + step, rows.n)) for start in range(0, rows.n, step)]
    counts = [
        len(span) if kept is None else int(kept[span.start : span.stop].sum()) for span in spans
    ]

    def copy(task: tuple[range, int]) -> None:
        span, at = task
        places = np.arange(span.start, span.stop)
        places = places if kept is None else places[kept[span.start : span.stop]]
        copy_rows(rows.layout, places, out[at:])

    tracked_share_out(copy, list(zip(spans, accumulate(counts, initial=0), strict=False)), "KNN")
    return sum(counts)


def _ranked_classes(codes: Labels, count: int, rows: Strided, spread: Spread) -> Indices:
    """The codes in use, the commonest first, in an order free of row order and spelling.

    Rows whose code is -1 take no part.
    """
    counts, d = class_sizes(codes, count), len(spread.count)
    used, marks = counts.nonzero()[0], np.zeros(count + 1)
    if len(set(counts[used].tolist())) < len(used):
        # An arbitrary smooth function of a class's z-scores tells equally large classes apart.
        mix = reciprocal(spread.std()) * np.log(np.arange(2, d + 2) + np.exp(1))
        batch = np.empty((min(max(_BATCH_VALUES // d, count // d, 8), rows.n), d))
        for start in range(0, rows.n, len(batch)):
            own = codes[start : start + len(batch)]
            copy_rows(rows.layout, np.arange(start, start + len(own)), batch)
            waves = np.sin((batch[: len(own)] - spread.mean) @ mix + 1)
            marks += np.bincount(own + 1, waves, count + 1)
    return used[np.lexsort(((marks[used + 1] / counts[used]).round(9), -counts[used]))]
