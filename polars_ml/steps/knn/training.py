"""The training rows of a KNN: read from a frame, kept in tables, and used to predict."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Fitted
from polars_ml.core.tables import INDEX, REAL, Tables, table
from polars_ml.data.features import Features
from polars_ml.data.in_place import complete_in_place, read_in_place
from polars_ml.data.labels import encode, recode
from polars_ml.numerics.arrays import Indices, Labels, Matrix, Vector
from polars_ml.numerics.moments import Spread, reciprocal
from polars_ml.numerics.strided import Strided
from polars_ml.steps.knn import target
from polars_ml.steps.knn.kernels.predictor import Classifier, Predictor, Regressor
from polars_ml.steps.knn.kernels.search import Index
from polars_ml.steps.knn.reading import Labelled
from polars_ml.steps.knn.tables import KNN_CLASSES, KNN_ROWS, KNN_SELECTION, KNN_TARGET

_BATCH_VALUES = 1 << 17


@dataclass(frozen=True)
class Training:
    """n complete rows with their targets, perhaps in the memory of the frame they came from."""

    rows: Strided  # In the units given.
    factor: Vector
    targets: NDArray[Any]  # (n): quantities, or places among the classes.
    classes: pl.Series | None  # In the order in which they win a vote that nothing else settles.
    dtype: pl.DataType  # Of the target column.
    k: int  # The largest that will be asked for.

    @classmethod
    def read(cls, labelled: Labelled, name: str, asked: str | None, k: int, *, copy: bool) -> Self:
        """The rows that have the target of this name. `asked` is the option `task`."""
        task = target.task_of(name, labelled.column, asked)
        rows = labelled.rows(copy=copy)
        factor = labelled.scaling.factor
        labels = labelled.labels
        if task == target.REGRESSION:
            if asked is None and labels.dtype.is_integer():
                target.doubt_codes(name, labels, rows)
            values = target.quantities(name, labels)
            return cls(rows, factor, values.copy() if copy else values, None, labels.dtype, k)
        codes, classes = encode(labels, np.int32)
        order = _ranked_classes(codes, rows, labelled.data.moments().complete)
        recode(codes, order.argsort())
        return cls(rows, factor, codes, classes.gather(order), labels.dtype, k)

    @classmethod
    def of(cls, fitted: Fitted) -> "Training":
        """The training rows of a fitted KNN."""
        if isinstance(fitted.tables, HeldTables):
            return fitted.tables.training
        rows = fitted.tables["knn_rows"]
        stored = fitted.tables["knn_classes"]["stored"]
        dtype = target.type_from_text(fitted.tables["knn_target"]["dtype"][0])
        return cls(
            Strided([rows["features"].explode().to_numpy().reshape(rows.height, -1).T]),
            Scaling.of(fitted).factor,
            rows["class_index" if len(stored) else "value"].to_numpy(),
            target.classes_from_text(stored, dtype) if len(stored) else None,
            dtype,
            int(fitted.metric("k") or 0),
        )

    @property
    def task(self) -> str:
        """Classification or regression."""
        return target.REGRESSION if self.classes is None else target.CLASSIFICATION

    @cached_property
    def predictor(self) -> Predictor:
        """The search tree with the targets, built on first use."""
        index = Index(self.rows, self.factor, self.k)
        if self.classes is None:
            return Regressor(index, self.targets)
        return Classifier(index, self.targets, len(self.classes))

    def predict(self, frame: pl.DataFrame, features: Features, k: int) -> Matrix:
        """The predictor's results for a frame's rows."""
        queries = read_in_place(frame, features)
        return self.predictor.predict(queries, complete_in_place(queries, features), k)

    def columns(self, results: Matrix) -> list[pl.Series]:
        """The predictor's results as the prediction, and for classes its probability."""
        columns = [pl.Series(values, nan_to_null=True) for values in results]
        if self.classes is None:
            return [
                target.from_quantities(columns[0], target.prediction_type(self.dtype, self.task))
            ]
        return [self.classes[columns[0].cast(pl.UInt32)], columns[1]]

    def select(self, ks: list[int]) -> tuple[pl.DataFrame, dict[str, float]]:
        """The `knn_selection` table, and the best k with its figures."""
        losses = self.predictor.losses(ks)
        best = int((losses[0] <= losses[0].min() * (1 + 1e-12)).argmax())
        if self.classes is None:
            scores = {"score": 1 - losses[0] / (np.var(self.targets - self.targets[0]) or np.nan)}
            figures = {"loo_r2": scores["score"][best]}
        else:
            scores = {"score": 1 - losses[1], "brier": losses[0]}
            shares = _class_sizes(self.targets) / len(self.targets)
            figures = {
                "loo_accuracy": scores["score"][best],
                "loo_brier": scores["brier"][best],
                "majority_accuracy": shares.max(),
                "majority_brier": 1 - shares @ shares,
            }
        selection = table(KNN_SELECTION, k=ks, is_best=[k == ks[best] for k in ks], **scores)
        return selection, {"k": ks[best], **figures}

    def rows_table(self) -> pl.DataFrame:
        """The `knn_rows` table."""
        rows = np.empty((self.rows.n, len(self.factor)))
        np.concatenate(self.rows.blocks, out=rows.T)
        features = pl.Series(rows.ravel()).reshape(rows.shape).arr.to_list()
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
                n_rows=_class_sizes(self.targets),
            )
        return tables


def _class_sizes(codes: Labels) -> Indices:
    sizes = np.zeros(codes.max() + 1, np.int64)
    np.add.at(sizes, codes, 1)  # `bincount` would first widen all the codes.
    return sizes


def _ranked_classes(codes: Labels, rows: Strided, spread: Spread) -> Indices:
    """The codes, the commonest first, in an order free of row order and spelling."""
    counts = _class_sizes(codes)
    marks = np.zeros(len(counts))
    if len(np.unique(counts)) < len(counts):
        # An arbitrary smooth function of a class's z-scores tells equally large classes apart.
        d = len(spread.count)
        mix = reciprocal(spread.std()) * np.log(np.arange(2, d + 2) + math.e)
        step = max(_BATCH_VALUES // d, len(rows.blocks))
        for part in (slice(start, start + step) for start in range(0, rows.n, step)):
            values = np.concatenate([block[:, part] for block in rows.blocks]).T
            np.add.at(marks, codes[part], np.sin((values - spread.mean) @ mix + 1))
    return np.lexsort(((marks / counts).round(9), -counts))


class HeldTables(Mapping[str, pl.DataFrame]):
    """A fresh fit's tables. `knn_rows` takes more room than its rows, so waits until it is read."""

    def __init__(self, tables: Tables, training: Training) -> None:
        self._tables = tables
        self.training = training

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
