"""The KNN step."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.data.arguments import one_of, whole_numbers
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema
from polars_ml.errors import InputError
from polars_ml.kernels.arrays import Mask
from polars_ml.kernels.moments import Moments, reciprocal
from polars_ml.steps.base import Applier, Fitted, Transformer
from polars_ml.steps.knn import target
from polars_ml.steps.knn.tables import KNN_CLASSES, KNN_ROWS, KNN_SELECTION, KNN_TARGET
from polars_ml.steps.knn.training import Training, ranked_classes, read_rows
from polars_ml.steps.labels import as_labels, encode, restricted
from polars_ml.steps.tables import (
    FEATURE_SCALING,
    REAL,
    Tables,
    features_table,
    metrics_table,
    scaling_table,
    table,
)

_SCORES = {target.CLASSIFICATION: "loo_accuracy", target.REGRESSION: "loo_r2"}


@dataclass(frozen=True, eq=False, repr=False)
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

    TABLES: ClassVar = {
        "feature_scaling": FEATURE_SCALING,
        "knn_selection": KNN_SELECTION,
        "knn_target": KNN_TARGET,
        "knn_classes": KNN_CLASSES,
        "knn_rows": KNN_ROWS,
    }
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
        return whole_numbers("k", self.k)

    def cannot_stream(self, features: Features) -> str | None:
        return "the model is its training rows"

    def learn(self, data: Dataset) -> Tables:
        selects, ks = not isinstance(self.k, int), self._ks
        training, moments, _ = self._read(data, data.frame(), leave_one_out=selects)
        spread = moments.complete
        tables, figures = dict(training.tables(self.target)), {"k": float(ks[0])}
        if selects:
            losses, _ = training.predictor.leave_one_out(ks, predict=False)
            best, scores = int(losses.argmin()), training.scores(losses)
            figures = {"k": ks[best], _SCORES[training.task]: scores[best]}
            is_best = [k == ks[best] for k in ks]
            tables["knn_selection"] = table(KNN_SELECTION, k=ks, score=scores, is_best=is_best)
        if self.standardize:
            tables["feature_scaling"] = scaling_table(data.features, spread.mean, spread.std())
        tables["model_features"] = features_table(data.features, moments, spread)
        tables["model_metrics"] = metrics_table(moments.n_rows, moments.n_seen, **figures)
        return tables

    def _read(
        self, data: Dataset, frame: pl.DataFrame, *, leave_one_out: bool
    ) -> tuple[Training, Moments, Mask | None]:
        """The training rows, their moments, and which of the frame's rows they are."""
        column, k = as_labels(frame[self.target]), self._ks[-1]
        task, labelled = (
            target.task_of(self.target, column, self.task),
            column.is_not_null().to_numpy(),
        )
        data = restricted(data, frame, labelled, self.target)
        purpose = f"leave-one-out with k={k}" if leave_one_out else f"KNN with k={k}"
        moments = data.require_rows(k + leave_one_out, purpose)
        if not self.standardize:
            data.warn_if_unscaled()
        rows, kept = read_rows(frame, data.features, labelled)
        column = column if kept is None else column.filter(pl.Series(kept))
        to_z = reciprocal(moments.complete.std())
        if task == target.REGRESSION:
            targets, classes = target.quantities(self.target, column), None
        else:
            codes, distinct = encode(column)
            order = ranked_classes(codes, rows, moments.complete.mean, to_z)
            targets, classes = np.argsort(order).astype(np.float64)[codes], distinct.gather(order)
        factor = to_z if self.standardize else np.ones(len(to_z))
        return Training(rows, factor, targets, classes, column.dtype, k), moments, kept

    def outputs(self, features: Features, schema: Schema) -> Schema:
        """A target whose values must settle the task counts as classes until they have."""
        dtype = schema[self.target]
        task = target.task_of_type(self.target, dtype, self.task)
        return self._schema(dtype, task or target.CLASSIFICATION)

    def check_promise(self, promised: Schema, columns: list[pl.Series]) -> None:
        if len(columns) < len(promised):
            raise InputError(
                f"target column {self.target!r} has more than {target.MOST_WHOLE_CLASSES} distinct "
                "values, but a lazy verb had to name its columns before seeing them",
                'pass `task="regression"`, or `task="classification"` if they are classes.',
            )

    def fitted_outputs(self, fitted: Fitted) -> Schema:
        _, task, dtype = fitted.tables["knn_target"].row(0)
        return self._schema(target.type_from_text(dtype), task)

    def _schema(self, dtype: pl.DataType, task: str) -> Schema:
        schema = {self.prefix + "knn_prediction": target.prediction_type(dtype, task)}
        if task == target.CLASSIFICATION:
            schema[self.prefix + "knn_probability"] = REAL
        return schema

    def _named(self, training: Training, columns: list[pl.Series]) -> list[pl.Series]:
        names = self._schema(training.dtype, training.task)
        return [column.alias(name) for name, column in zip(names, columns, strict=True)]

    def applier(self, fitted: Fitted) -> Applier:
        training, features = Training.from_tables(fitted), fitted.features

        def apply(frame: pl.DataFrame) -> list[pl.Series]:
            results, kept = training.predict(frame, features, training.k)
            return self._named(training, training.columns(results, kept))

        return apply

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        """Predict each training row from the others, and a row without a target from them all."""
        frame = data.frame()
        training, _, kept = self._read(data, frame, leave_one_out=True)
        losses, results = training.predictor.leave_one_out(self._ks, predict=True)
        if kept is None:
            return self._named(training, training.columns(results, None))
        rest, k = np.flatnonzero(~kept), self._ks[losses.argmin()]
        more, complete = training.predict(frame[rest], data.features, k)
        rest = rest if complete is None else rest[complete]
        everyone = np.empty((len(results), len(frame)))
        everyone[:, kept], everyone[:, rest] = results, more
        kept[rest] = True
        return self._named(training, training.columns(everyone[:, kept], kept))

    def headline(self, fitted: Fitted) -> str:
        n_classes, task = len(fitted.tables["knn_classes"]), fitted.tables["knn_target"]["task"][0]
        text = f"{n_classes:,} classes" if n_classes else "regression"
        text += f", k={fitted.metric('k'):.0f}"
        if (score := fitted.metric(_SCORES[task])) is None:
            return text
        return f"{text}, leave-one-out {'accuracy' if n_classes else 'R²'} {score:.3f}"
