"""The KNN step."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import polars as pl

from polars_ml.core.registry import step
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Applier, Fitted, Transformer
from polars_ml.core.tables import REAL, metrics_table, table
from polars_ml.data.arguments import one_of, whole_numbers
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Matrix
from polars_ml.steps.knn import target
from polars_ml.steps.knn.tables import KNN_CLASSES, KNN_ROWS, KNN_SELECTION, KNN_TARGET
from polars_ml.threads import kept_threads

if TYPE_CHECKING:
    from polars_ml.steps.knn.reading import Labelled
    from polars_ml.steps.knn.training import HeldTables, Training

_SCORES = {target.CLASSIFICATION: "loo_accuracy", target.REGRESSION: "loo_r2"}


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

    def __post_init__(self) -> None:
        super().__post_init__()
        ks = whole_numbers("k", self.k)
        object.__setattr__(self, "k", ks if isinstance(self.k, Iterable) else ks[0])
        if self.task is not None:
            one_of("task", self.task, _SCORES)

    def roles(self) -> dict[str, str]:
        return {"target": self.target}

    @property
    def _ks(self) -> list[int]:
        return [self.k] if isinstance(self.k, int) else list(self.k)

    def cannot_stream(self, features: Features) -> str | None:
        return "the model is its training rows"

    def learn(self, data: Dataset) -> "HeldTables":
        from polars_ml.steps.knn.training import HeldTables

        selects, ks = not isinstance(self.k, int), self._ks
        labelled = self._read(data, leave_one_out=selects)
        moments, k, figures = labelled.data.moments(), ks[0], {}
        tables: dict[str, pl.DataFrame] = {}
        if selects:
            k, scores, _ = labelled.in_place(ks[-1]).leave_one_out(ks, predict=False)
            figures[_SCORES[labelled.task]] = scores[ks.index(k)]
            is_best = [each == k for each in ks]
            tables["knn_selection"] = table(KNN_SELECTION, k=ks, score=scores, is_best=is_best)
        training = labelled.copied(k)
        if self.standardize:
            tables |= Scaling.fit(labelled.data, standardize=True).tables(data.features)
        tables["model_metrics"] = metrics_table(moments.n_rows, moments.n_seen, k=k, **figures)
        tables |= training.target_tables(self.target)
        return HeldTables(self.completed(tables, labelled.data), training)

    def fit_to(self, data: Dataset) -> Fitted:
        """The tables are kept as `learn` gives them, since one is built only if it is read."""
        return Fitted(replace(self, columns=list(data.features.columns)), self.learn(data))

    def _read(self, data: Dataset, *, leave_one_out: bool) -> "Labelled":
        from polars_ml.steps.knn.reading import Labelled

        labelled, k = Labelled.of(data, self.target, self.task, self.standardize), self._ks[-1]
        purpose = f"leave-one-out with k={k}" if leave_one_out else f"KNN with k={k}"
        labelled.data.require_rows(k + leave_one_out, purpose)
        if not self.standardize:
            labelled.data.warn_if_unscaled()
        return labelled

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
        names, columns = self._schema(training.dtype, training.task), training.columns(results)
        return [column.alias(name) for name, column in zip(names, columns, strict=True)]

    def applier(self, fitted: Fitted) -> Applier:
        from polars_ml.steps.knn.training import Training

        training, features = Training.of(fitted), fitted.features
        return lambda frame: self._named(training, training.predict(frame, features, training.k))

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        """Predict each training row from the others, and a row without a target from them all."""
        labelled, ks = self._read(data, leave_one_out=True), self._ks
        training = labelled.in_place(ks[-1])
        k, _, results = training.leave_one_out(ks, predict=True)
        if training.kept is not None:
            rest = np.flatnonzero(~training.kept)
            results[:, rest] = training.predict(labelled.frame[rest], data.features, k)
        return self._named(training, results)

    def fit_apply_to(self, data: Dataset, frame: pl.DataFrame) -> list[pl.Series]:
        """The columns for another frame, with no copy of the training rows and no tables."""
        selects, ks = not isinstance(self.k, int), self._ks
        with kept_threads():
            training = self._read(data, leave_one_out=selects).in_place(ks[-1])
            k = training.leave_one_out(ks, predict=False)[0] if selects else ks[0]
            return self._named(training, training.predict(frame, data.features, k))

    def headline(self, fitted: Fitted) -> str:
        n_classes, task = len(fitted.tables["knn_classes"]), fitted.tables["knn_target"]["task"][0]
        text = f"{n_classes:,} classes" if n_classes else "regression"
        text += f", k={fitted.metric('k'):.0f}"
        if (score := fitted.metric(_SCORES[task])) is None:
            return text
        return f"{text}, leave-one-out {'accuracy' if n_classes else 'R²'} {score:.3f}"
