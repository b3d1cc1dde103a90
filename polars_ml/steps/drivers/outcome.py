"""The two kinds of outcome: a number, or the probability of an event."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.steps.drivers.methods import MAX_EXACT_DRIVERS


def sigmoid(log_odds: NDArray[Any]) -> NDArray[Any]:
    """The logistic function."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * log_odds))


class Outcome:
    """A number, fitted by least squares and by regressors."""

    r2_name = "R²"
    always_exact = MAX_EXACT_DRIVERS  # Up to so many drivers, LMG is never sampled.
    objective = "reg:squarederror"  # XGBoost's name for the loss.
    estimator_kind = "regressor"
    newton_steps = 1

    def link(self, mean: float) -> float:
        """The score at which a model predicts this value."""
        return mean

    def inverse_link(self, score: NDArray[Any]) -> NDArray[Any]:
        """What a model predicts at these scores."""
        return score

    def curvature(self, mean: Any) -> Any:
        """The loss's second derivative in the score, where this value is predicted."""
        return 1.0

    def coded(self, target: Vector, mean: float) -> Vector:
        """The target as an estimator takes it."""
        return target

    def scaled(self, target: Vector) -> Vector:
        """The coded target as the built-in models take it."""
        return np.asarray((target - target.mean()) * reciprocal(target.std(keepdims=True)))

    def suits(self, estimator: object) -> bool:
        """Whether a scikit-learn estimator is of the `estimator_kind`."""
        return not hasattr(estimator, "predict_proba")

    def predict(self, estimator: Any, inputs: NDArray[Any]) -> Vector:
        """A fitted estimator's predictions."""
        return np.asarray(estimator.predict(inputs)).ravel()


class Binary(Outcome):
    """The greater of two values, fitted by logistic regression and by classifiers."""

    r2_name = "McFadden's R²"
    always_exact = 10
    objective = "binary:logistic"
    estimator_kind = "classifier with `predict_proba`"
    newton_steps = 25

    def link(self, mean: float) -> float:
        return float(np.log(mean / (1 - mean)))

    def inverse_link(self, score: NDArray[Any]) -> NDArray[Any]:
        return sigmoid(score)

    def curvature(self, mean: Any) -> Any:
        return mean * (1 - mean)

    def coded(self, target: Vector, mean: float) -> Vector:
        return (target > mean).astype(np.float64)

    def scaled(self, target: Vector) -> Vector:
        return target

    def suits(self, estimator: object) -> bool:
        return hasattr(estimator, "predict_proba")

    def predict(self, estimator: Any, inputs: NDArray[Any]) -> Vector:
        return np.asarray(estimator.predict_proba(inputs)[:, -1])
