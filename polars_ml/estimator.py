"""Steps as a scikit-learn estimator."""

from dataclasses import fields, replace
from typing import Any, Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.metrics import accuracy_score, r2_score, silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer
from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Step
from polars_ml.data.features import Features
from polars_ml.data.foreign import as_frame
from polars_ml.data.schema import frame_of, is_category
from polars_ml.errors import InputError, quoted
from polars_ml.namespace import ml

_TARGET_ROLES = ("target", "chosen")
_SILHOUETTE_ROWS = 10_000


def _predicts(estimator: "Estimator") -> bool:
    return isinstance(estimator.steps[-1], Clusterer) or _target_of(estimator.steps) is not None


class Estimator(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Steps as a scikit-learn estimator, for `Pipeline`, `cross_val_score` and `GridSearchCV`.

    `X` is any frame that `pml.ml` takes, or an array, whose columns are then `x0`, `x1`… `y`
    becomes the column that a step names as its target. Parameters are named like `kmeans__k`.
    After `fit`, `model_` is the `Model`.

    Examples
    --------
    >>> estimator = pml.Estimator(pml.Standardize(), pml.KNN("size", 1))
    >>> estimator.fit([[1], [2], [9]], ["small", "small", "large"]).predict([[8]]).tolist()
    ['large']
    """

    def __init__(self, *steps: Step) -> None:
        if not steps or not all(isinstance(step, Step) for step in steps):
            raise InputError(
                f"an Estimator takes one or more steps, got {steps!r}",
                "pass them one by one, as in `pml.Estimator(pml.Standardize(), pml.KMeans(3))`.",
            )
        self.steps = steps

    def __repr__(self, *_: object, **__: object) -> str:
        return f"Estimator({', '.join(map(repr, self.steps))})"

    def __sklearn_clone__(self) -> Self:
        clone = type(self)(*self.steps)  # Steps never change, so they can be shared.
        if hasattr(self, "_sklearn_output_config"):
            clone.set_output(**self._sklearn_output_config)
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = self._estimator_type
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _estimator_type(self) -> str | None:
        """A step whose `task` is open counts as a classifier until it is fitted.

        scikit-learn then stratifies its folds if `y` holds classes, and not otherwise.
        """
        if isinstance(self.steps[-1], Clusterer):
            return "clusterer"
        if not _predicts(self):
            return None
        if hasattr(self, "model_"):
            has_classes = self._output("probability") or self._output("predicted_class")
            return "classifier" if has_classes or self._outcomes is not None else "regressor"
        if _is_logistic(self.steps[-1]):
            return "classifier"
        task = getattr(self.steps[-1], "task", "regress")
        return "regressor" if str(task).startswith("regress") else "classifier"

    def _named_steps(self) -> dict[str, Step]:
        """Named as `make_pipeline` names them: `kmeans`, or `kmeans-1` and `kmeans-2`."""
        return dict(make_pipeline(*self.steps).steps)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The steps by name, and if `deep`, their options as `<step>__<option>`."""
        steps = self._named_steps()
        options = {
            f"{name}__{field.name}": getattr(step, field.name)
            for name, step in steps.items()
            for field in fields(step)
        }
        return {**steps, **options} if deep else steps

    def set_params(self, **params: Any) -> Self:
        """Replace steps, or some of their options."""
        steps = self._named_steps()
        steps.update((name, params.pop(name)) for name in steps.keys() & params.keys())
        changes: dict[str, dict[str, Any]] = {name: {} for name in steps}
        for parameter, value in params.items():
            name, _, option = parameter.partition("__")
            if name not in steps or option not in (field.name for field in fields(steps[name])):
                raise InputError(
                    f"{self!r} has no parameter {parameter!r}",
                    f"its parameters are {quoted(self.get_params(), 60)}.",
                )
            changes[name][option] = value
        self.steps = tuple(replace(step, **changes[name]) for name, step in steps.items())
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the steps in order. `y` is ignored unless one of them has a target."""
        frame = _frame(X)
        columns = frame.columns
        target = _target_of(self.steps)
        if target is not None and y is not None:
            values = _column(y)
            if len(values) != frame.height:
                raise InputError(f"`y` has {len(values):,} values, but `X` {frame.height:,} rows")
            frame = frame.with_columns(values.alias(target))
        self.model_ = ml(frame).fit(*self.steps)
        self._columns = columns
        self.n_features_in_ = len(columns)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(columns, dtype=object)
        self._outcomes: NDArray[Any] | None = None
        if target is not None:
            if target not in frame.columns:  # An earlier step makes it.
                frame = Chain(self.model_.steps[:-1]).apply(frame)
            known = frame.select(target).fill_nan(None).to_series().drop_nulls()
            self._outcomes = self._two_outcomes(known)
            if self._estimator_type == "classifier":
                self.classes_ = np.unique(known.to_numpy())
        return self

    def _two_outcomes(self, target: pl.Series) -> NDArray[Any] | None:
        """The classes coded 0 and 1, if the step's `prediction` is the probability of the 1."""
        last = self.model_.steps[-1]
        is_coded = is_category(target.dtype) or _is_logistic(last.step)
        if not is_coded or list(last.outputs) != ["prediction"]:
            return None
        values = target.unique().sort()
        return values.to_numpy() if len(values) == 2 else None

    def transform(self, X: Any) -> pl.DataFrame:
        """The last step's outputs, as a Polars frame. An Array gives a column per element."""
        outputs = self._outputs(X)
        return frame_of(
            column
            for series in outputs
            for column in (_elements(series) if series.dtype.is_nested() else [series])
        )

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """The columns that `transform` gives."""
        check_is_fitted(self, "model_")
        last = self.model_.steps[-1]
        known = Features(tuple(last.outputs), last.features.widths)
        return np.array(known.names, dtype=object)

    @available_if(_predicts)  # type: ignore[untyped-decorator]
    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's cluster or prediction. A row that gets none has NaN or None."""
        outputs = self._outputs(X)
        if self._outcomes is not None:
            places = (outputs["prediction"] > 0.5).cast(pl.UInt32)
            return _column(self._outcomes).gather(places).to_numpy(writable=True)
        is_clusterer = isinstance(self.steps[-1], Clusterer)
        name = "" if is_clusterer else self._output("predicted_class") or self._output("prediction")
        return outputs[name or outputs.columns[0]].to_numpy(writable=True)

    @available_if(_predicts)  # type: ignore[untyped-decorator]
    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """`fit`, then `predict` on the same rows."""
        return self.fit(X, y).predict(X)

    @available_if(lambda self: self._has_probabilities())  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability of each of two classes, in the order of `classes_`."""
        outputs = self._outputs(X)
        if self._outcomes is None:
            label = outputs[self._output("prediction")].to_numpy()
            probability = outputs[self._output("probability")].to_numpy()
        else:
            label = self._outcomes[1]
            probability = outputs["prediction"].clip(0, 1).to_numpy()  # A linear fit overshoots.
        second = np.where(label == self.classes_[1], probability, 1 - probability)
        return np.column_stack([1 - second, second])

    def _has_probabilities(self) -> bool:
        """A step gives the probability of the class that it predicts, which settles two."""
        is_classifier = self._estimator_type == "classifier"
        return is_classifier and (not hasattr(self, "classes_") or len(self.classes_) == 2)

    @available_if(_predicts)  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any = None) -> float:
        """Accuracy for classes, R² for numbers, and the mean silhouette for clusters.

        Rows that get no result are left out. The silhouette is of the features as the last step
        sees them, on at most 10,000 rows.
        """
        predicted = _column(self.predict(X))
        known = predicted.is_not_null()
        if self._estimator_type == "clusterer":
            return self._silhouette(self._given(X).filter(known), predicted.drop_nulls())
        truth = self._given(X)[str(_target_of(self.steps))] if y is None else _column(y)
        known &= truth.is_not_null()
        metric = accuracy_score if self._estimator_type == "classifier" else r2_score
        return float(metric(truth.filter(known).to_numpy(), predicted.filter(known).to_numpy()))

    def _silhouette(self, frame: pl.DataFrame, clusters: pl.Series) -> float:
        if not 1 < clusters.n_unique() < frame.height:
            return 0.0
        *before, last = self.model_.steps
        values = np.asarray(last.features.read(Chain(before).apply(frame))).T
        values = values * Scaling.of(last).factor
        size = _SILHOUETTE_ROWS if frame.height > _SILHOUETTE_ROWS else None
        return float(
            silhouette_score(values, clusters.to_numpy(), sample_size=size, random_state=0)
        )

    def _output(self, ending: str) -> str:
        """The name of the last step's output that ends so, or "" if it has none."""
        return next((name for name in self.model_.steps[-1].outputs if name.endswith(ending)), "")

    def _given(self, X: Any) -> pl.DataFrame:
        check_is_fitted(self, "model_")
        return _frame(X, self._columns)

    def _outputs(self, X: Any) -> pl.DataFrame:
        frame = self._given(X)
        return self.model_.transform(frame)[list(self.model_.steps[-1].outputs)]


def _target_of(steps: tuple[Step, ...]) -> str | None:
    roles = steps[-1].roles()
    return next((roles[role] for role in _TARGET_ROLES if role in roles), None)


def _is_logistic(step: Step) -> bool:
    """Whether the step fits the classes of its target as they are, without a cut-off."""
    return bool(getattr(step, "logistic", False)) and getattr(step, "at_least", None) is None


def _frame(X: Any, names: list[str] | None = None) -> pl.DataFrame:
    """An array's columns take these names, which are those of the fit."""
    if isinstance(X, pl.LazyFrame) or hasattr(X, "__arrow_c_stream__") or hasattr(X, "iloc"):
        frame = as_frame(X)
        return frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    array = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
    if array.ndim != 2 or (names is not None and array.shape[1] != len(names)):
        wanted = "columns" if names is None else len(names)
        raise InputError(f"`X` must have the shape (rows, {wanted}), got {array.shape}")
    names = names or [f"x{place}" for place in range(array.shape[1])]
    return frame_of(_column(array[:, place]).alias(name) for place, name in enumerate(names))


def _column(values: Any) -> pl.Series:
    """A vector of any library, with null for NaN."""
    if isinstance(values, pl.Series):
        return values
    if hasattr(values, "iloc"):
        return (
            as_frame(values.to_frame() if values.ndim == 1 else values).lazy().collect().to_series()
        )
    array = np.asarray(values).reshape(-1)
    if array.dtype == object:
        return pl.Series([None if item != item else item for item in array], strict=False)
    return pl.Series(array, nan_to_null=True)


def _elements(series: pl.Series) -> list[pl.Series]:
    width = getattr(series.dtype, "size", None) or series.list.len().max()
    features = Features((series.name,), {series.name: cast(int, width)})
    values = features.read(series.to_frame())
    return [pl.Series(name, each) for name, each in zip(features.names, values, strict=True)]
