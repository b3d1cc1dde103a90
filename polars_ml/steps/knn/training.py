"""The training rows of a KNN: read from a frame, kept in tables, and used to predict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted
from polars_ml.core.tables import INDEX, REAL, Tables, table
from polars_ml.data.features import Features
from polars_ml.data.in_place import complete_in_place, read_in_place
from polars_ml.numerics.arrays import Mask, Matrix, Vector
from polars_ml.numerics.strided import Strided
from polars_ml.steps.knn import target
from polars_ml.steps.knn.kernels.ballots import class_sizes
from polars_ml.steps.knn.kernels.predictor import Predictor
from polars_ml.steps.knn.tables import KNN_CLASSES, KNN_ROWS, KNN_TARGET
from polars_ml.threads import kept_threads


@dataclass(frozen=True)
class Training:
    """n rows with their targets, perhaps in the memory of the frame that they came from."""

    rows: Strided  # In the units given.
    kept: Mask | None  # Those that are complete and have a target; None for all.
    factor: Vector
    targets: NDArray[Any]  # (n): quantities, or places among the classes.
    classes: pl.Series | None  # In the order in which they win a vote that nothing else settles.
    dtype: pl.DataType  # Of the target column.
    k: int  # The largest that will be asked for.

    @property
    def task(self) -> str:
        """Classification or regression."""
        return target.REGRESSION if self.classes is None else target.CLASSIFICATION

    @cached_property
    def predictor(self) -> Predictor:
        """The search tree, built on first use."""
        n_classes = 0 if self.classes is None else len(self.classes)
        return Predictor(self.rows, self.kept, self.factor, self.targets, n_classes, self.k)

    def predict(self, frame: pl.DataFrame, features: Features, k: int) -> Matrix:
        """The predictor's results for a frame's rows."""
        queries = read_in_place(frame, features)
        with kept_threads():
            return self.predictor.predict(queries, complete_in_place(queries, features), k)

    def columns(self, results: Matrix) -> list[pl.Series]:
        """The predictor's results as the prediction, and for classes its probability."""
        columns = [pl.Series(values, nan_to_null=True) for values in results]
        if self.classes is None:
            return [
                target.from_quantities(columns[0], target.prediction_type(self.dtype, self.task))
            ]
        return [self.classes[columns[0].cast(pl.UInt32)], columns[1]]

    def leave_one_out(self, ks: list[int], predict: bool) -> tuple[int, Vector, Matrix]:
        """The best k, each k's accuracy or R², and on request the best one's results."""
        targets = self.targets if self.kept is None else self.targets[self.kept]
        total = len(targets) * (np.var(targets - targets[0]) if self.classes is None else 1.0)
        del targets
        with kept_threads():
            losses, results = self.predictor.leave_one_out(ks, predict)
        return ks[losses.argmin()], 1 - losses / (total or np.nan), results

    def rows_table(self) -> pl.DataFrame:
        """The `knn_rows` table, of rows that are one copy. It shares their memory if it can."""
        rows = self.rows.blocks[0].T
        features = pl.Series(rows.ravel()).cast(REAL).reshape(rows.shape).arr.to_list()
        index, value = (pl.Series(dtype=dtype).clear(len(features)) for dtype in (INDEX, REAL))
        given = pl.Series(self.targets)
        columns = [features, index, given] if self.classes is None else [features, given, value]
        return pl.DataFrame(dict(zip(KNN_ROWS, columns, strict=True)))

    def target_tables(self, name: str) -> dict[str, pl.DataFrame]:
        """The tables that describe the target, which has this name."""
        dtype = target.type_as_text(self.dtype)
        tables = {
            "knn_target": table(KNN_TARGET, column_name=[name], task=[self.task], dtype=[dtype])
        }
        if self.classes is not None:
            label, stored = target.classes_as_text(self.classes)
            tables["knn_classes"] = table(
                KNN_CLASSES,
                class_index=np.arange(len(label)),
                label=label,
                stored=stored,
                n_rows=class_sizes(self.targets, len(label)),
            )
        return tables

    @classmethod
    def of(cls, fitted: Fitted) -> "Training":
        """The training rows of a fitted KNN."""
        if isinstance(fitted.tables, HeldTables):
            return fitted.tables.training
        rows, stored = fitted.tables["knn_rows"], fitted.tables["knn_classes"]["stored"]
        dtype = target.type_from_text(fitted.tables["knn_target"]["dtype"][0])
        return cls(
            Strided([rows["features"].explode().to_numpy().reshape(rows.height, -1).T]),
            None,
            Scaling.of(fitted).factor,
            rows["class_index" if len(stored) else "value"].to_numpy(),
            target.classes_from_text(stored, dtype) if len(stored) else None,
            dtype,
            int(fitted.metric("k") or 0),
        )


class HeldTables(Mapping[str, pl.DataFrame]):
    """A fresh fit's tables. `knn_rows` takes more room than its rows, so waits until it is read."""

    def __init__(self, tables: Tables, training: Training) -> None:
        self._tables, self.training = tables, training

    @cached_property
    def _rows(self) -> pl.DataFrame:
        return self.training.rows_table()

    def __getitem__(self, name: str) -> pl.DataFrame:
        return self._rows if name == "knn_rows" else self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel as plain tables: the search tree holds addresses in this process."""
        return dict, (dict(self),)
