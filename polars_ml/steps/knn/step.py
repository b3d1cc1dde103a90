"""The KNN step."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl

from polars_ml.core.registry import step
from polars_ml.core.scaling import FEATURE_SCALING
from polars_ml.core.step import Applier, Fitted, Transformer
from polars_ml.core.tables import REAL, metrics_table
from polars_ml.data.arguments import one_of, whole_numbers
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.doubts import check_target
from polars_ml.data.features import Features
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Matrix
from polars_ml.steps.knn import charts, target
from polars_ml.steps.knn.tables import KNN_CLASSES, KNN_ROWS, KNN_SELECTION, KNN_TARGET

if TYPE_CHECKING:
    from polars_ml.steps.knn.reading import Labelled
    from polars_ml.steps.knn.training import HeldTables, Training


@step("KNN")
class KNN(Transformer):
    """The step of `frame.ml.knn`, which describes the options.

    A fitted KNN holds its training rows. `transform` treats every row as new, so a training
    row is among its own neighbours there.
    """

    target: str
    k: int | Sequence[int] = 5
    columns: Columns | None = None
    _: KW_ONLY
    standardize: bool = False
    task: str | None = None
    prefix: str = ""

    TABLES: ClassVar = (FEATURE_SCALING, KNN_SELECTION, KNN_TARGET, KNN_CLASSES, KNN_ROWS)
    ROLES: ClassVar = ("target",)
    CHARTS: ClassVar = charts.CHARTS

    def __post_init__(self) -> None:
        super().__post_init__()
        ks = whole_numbers("k", self.k)
        object.__setattr__(self, "k", ks if isinstance(self.k, Iterable) else ks[0])
        if self.task is not None:
            one_of("task", self.task, (target.CLASSIFICATION, target.REGRESSION))

    def roles(self) -> dict[str, str]:
        return {"target": self.target}

    @property
    def _ks(self) -> list[int]:
        return [self.k] if isinstance(self.k, int) else list(self.k)

    def cannot_stream(self, features: Features) -> str | None:
        return "the model is its training rows"

    def learn(self, data: Dataset) -> "HeldTables":
        from polars_ml.steps.knn.training import HeldTables

        labelled, training = self._read(data, leave_one_out=not isinstance(self.k, int))
        tables = labelled.scaling.tables(data.features) | training.target_tables(self.target)
        if isinstance(self.k, int):
            figures: dict[str, float] = {"k": self.k}
        else:
            tables["knn_selection"], figures = training.select(self._ks)
            training = replace(training, k=int(figures["k"]))
        moments = labelled.data.moments()
        tables["model_metrics"] = metrics_table(moments.n_rows, moments.n_seen, **figures)
        return HeldTables(self.completed(tables, replace(data, known=moments)), training)

    def fit_to(self, data: Dataset) -> Fitted:
        """The tables are kept as `learn` gives them, since one is built only if it is read."""
        return Fitted(replace(self, columns=list(data.features.columns)), self.learn(data))

    def _read(self, data: Dataset, *, leave_one_out: bool) -> tuple["Labelled", "Training"]:
        from polars_ml.steps.knn.reading import Labelled
        from polars_ml.steps.knn.training import Training

        k = self._ks[-1]
        target.task_of_type(self.target, data.schema[self.target], self.task)
        purpose = f"leave-one-out with k={k}" if leave_one_out else f"KNN with k={k}"
        labelled = Labelled.of(data, self.target, self.standardize, k + leave_one_out, purpose)
        training = Training.read(labelled, self.target, self.task, k, copy=data.for_model)
        if training.task == target.REGRESSION and labelled.column.dtype.is_numeric():
            check_target(data, self.target, training.targets.min(), training.targets.max())
        return labelled, training

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        """A target whose values must settle the task counts as classes until they have."""
        dtype = schema[self.target]
        task = target.task_of_type(self.target, dtype, self.task)
        return self._schema(dtype, task or target.CLASSIFICATION)

    def as_expected(self, expected: Schema, columns: list[pl.Series]) -> list[pl.Series]:
        if len(columns) < len(expected):
            raise InputError(
                f"target column {self.target!r} has more than {target.MOST_WHOLE_CLASSES} distinct "
                "values, but a lazy verb had to name its columns before seeing them",
                'pass `task="regression"`, or `task="classification"` if they are classes.',
            )
        return columns

    def outputs(self, fitted: Fitted) -> Schema:
        _, task, dtype = fitted.tables["knn_target"].row(0)
        return self._schema(target.type_from_text(dtype), task)

    def _schema(self, dtype: pl.DataType, task: str) -> Schema:
        schema = {self.prefix + "knn_prediction": target.prediction_type(dtype, task)}
        if task == target.CLASSIFICATION:
            schema[self.prefix + "knn_probability"] = REAL
        return schema

    def _named(self, training: "Training", results: Matrix) -> list[pl.Series]:
        names = self._schema(training.dtype, training.task)
        return list(map(pl.Series.alias, training.columns(results), names))

    def applier(self, fitted: Fitted) -> Applier:
        from polars_ml.steps.knn.training import Training

        training = Training.of(fitted)
        features = fitted.features
        return lambda frame: self._named(training, training.predict(frame, features, training.k))

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        """Predict each training row from the others, and a row without a target from them all."""
        labelled, training = self._read(data, leave_one_out=True)
        k = self.k if isinstance(self.k, int) else int(training.select(self._ks)[1]["k"])
        results = training.predictor.leave_one_out(k)
        if labelled.kept is None:
            return self._named(training, results)
        whole = np.empty((len(results), len(labelled.frame)))
        whole[:, labelled.kept] = results
        rest = np.flatnonzero(~labelled.kept)
        whole[:, rest] = training.predict(labelled.frame[rest], data.features, k)
        return self._named(training, whole)

    def headline(self, fitted: Fitted) -> str:
        n_classes = len(fitted.tables["knn_classes"])
        text = f"{n_classes:,} classes" if n_classes else "regression"
        text += f", k={fitted.metric('k'):.0f}"
        if (r2 := fitted.metric("loo_r2")) is not None:
            text += f", leave-one-out R² {r2:.3f}"
        if (accuracy := fitted.metric("loo_accuracy")) is not None:
            text += f", leave-one-out accuracy {accuracy:.3f}"
        if (brier := fitted.metric("loo_brier")) is not None:
            text += (
                f" (majority baseline {fitted.metric('majority_accuracy'):.3f}), "
                f"Brier score {brier:.4f} (baseline {fitted.metric('majority_brier'):.4f})"
            )
        return text
