"""The training rows of a KNN: read from a frame, kept in tables, and used to predict."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from polars_ml.data.blocks import batch_rows, complete_rows, spread_out
from polars_ml.data.features import Features
from polars_ml.kernels.arrays import Indices, Mask, Matrix, Vector
from polars_ml.steps.base import Fitted
from polars_ml.steps.knn import target
from polars_ml.steps.knn.tables import KNN_CLASSES, KNN_ROWS, KNN_TARGET
from polars_ml.steps.standardize import scaling_of
from polars_ml.steps.tables import INDEX, REAL, Tables, table

if TYPE_CHECKING:
    from polars_ml.kernels.neighbours.predictor import Predictor


@dataclass(frozen=True)
class Training:
    """Complete rows with their targets."""

    rows: Matrix  # (n, d), in the units given.
    factor: Vector
    targets: Vector  # (n): quantities, or places among the classes.
    classes: pl.Series | None  # In the order in which they win a vote that nothing else settles.
    dtype: pl.DataType  # Of the target column.
    k: int  # The largest that will be asked for.

    @property
    def task(self) -> str:
        """Classification or regression."""
        return target.REGRESSION if self.classes is None else target.CLASSIFICATION

    @cached_property
    def predictor(self) -> "Predictor":
        """The search tree, built on first use."""
        from polars_ml.kernels.neighbours.predictor import Predictor

        n_classes = 0 if self.classes is None else len(self.classes)
        return Predictor(self.rows, self.factor, self.targets, n_classes, self.k)

    def predict(
        self, frame: pl.DataFrame, features: Features, k: int
    ) -> tuple[Matrix, Mask | None]:
        """The predictor's results for a frame's complete rows, and which rows those are."""
        queries, kept = read_rows(frame, features)
        return self.predictor.predict(queries, k), kept

    def columns(self, results: Matrix, kept: Mask | None) -> list[pl.Series]:
        """The predictor's results as the prediction, and for classes its probability."""
        if self.classes is None:
            dtype = target.prediction_type(self.dtype, self.task)
            columns = [target.from_quantities(results[0], dtype)]
        else:
            columns = [self.classes.gather(results[0].astype(np.int64)), pl.Series(results[1])]
        return [spread_out(column, kept) for column in columns]

    def scores(self, losses: Vector) -> Vector:
        """The predictor's losses as accuracy, or as R²."""
        if self.classes is not None:
            return 1 - losses / len(self.targets)
        total = float(np.var(self.targets - self.targets[0])) * len(self.targets)
        return 1 - losses / (total or np.nan)

    def tables(self, name: str) -> Tables:
        """The tables from which `from_tables` makes this again."""
        features = pl.Series(self.rows.ravel()).reshape(self.rows.shape).arr.to_list()
        index, value = (pl.Series(dtype=dtype).clear(len(features)) for dtype in (INDEX, REAL))
        if self.classes is None:
            value = pl.Series(self.targets.copy())
        else:
            index = pl.Series(self.targets.astype(np.int32))
        rows = [features, index, value]
        dtype = target.type_as_text(self.dtype)
        tables = {
            "knn_rows": pl.DataFrame(dict(zip(KNN_ROWS, rows, strict=True))),
            "knn_target": table(KNN_TARGET, column_name=[name], task=[self.task], dtype=[dtype]),
        }
        if self.classes is not None:
            label, stored = target.classes_as_text(self.classes)
            tables["knn_classes"] = table(
                KNN_CLASSES,
                class_index=np.arange(len(label)),
                label=label,
                stored=stored,
                n_rows=np.bincount(self.targets.astype(np.int64)),
            )
        return tables

    @classmethod
    def from_tables(cls, fitted: Fitted) -> Self:
        """The training rows of a fitted KNN."""
        rows, stored = fitted.tables["knn_rows"], fitted.tables["knn_classes"]["stored"]
        dtype = target.type_from_text(fitted.tables["knn_target"]["dtype"][0])
        return cls(
            rows["features"].explode().to_numpy().reshape(rows.height, -1),
            scaling_of(fitted)[1],
            fitted.vector("knn_rows", "class_index" if len(stored) else "value"),
            target.classes_from_text(stored, dtype) if len(stored) else None,
            dtype,
            int(fitted.metric("k") or 0),
        )


def read_rows(
    frame: pl.DataFrame, features: Features, usable: Mask | None = None
) -> tuple[Matrix, Mask | None]:
    """The complete rows among the usable ones, as (n, d), and which they are; None for all."""
    rows, step = features.read_by_row(frame), batch_rows(len(features.names))
    kept = np.ones(frame.height, dtype=bool) if usable is None else usable.copy()
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        if (complete := complete_rows(rows[part].T, features.names)) is not None:
            kept[part] &= complete
    if kept.all():
        return rows, None
    sources = np.flatnonzero(kept)
    for start in range(0, len(sources), step):  # In place, since a mask would copy all at once.
        moved = sources[start : start + step]
        rows[start : start + len(moved)] = rows[moved]
    return rows[: len(sources)], kept


def ranked_classes(codes: Indices, rows: Matrix, centre: Vector, factor: Vector) -> Indices:
    """The codes in use, the commonest first, in an order free of row order and spelling."""
    counts = np.bincount(codes)
    used, marks = np.flatnonzero(counts), np.zeros(len(counts))
    if len(np.unique(counts[used])) < len(used):
        # An arbitrary smooth function of a class's z-scores tells equally large classes apart.
        mix, step = (
            factor * np.log(np.arange(2, len(factor) + 2) + np.exp(1)),
            batch_rows(len(factor)),
        )
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            marks += np.bincount(codes[part], np.sin((rows[part] - centre) @ mix + 1), len(counts))
    return used[np.lexsort((np.round(marks[used] / counts[used], 9), -counts[used]))]
