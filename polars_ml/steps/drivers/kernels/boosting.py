"""XGBoost (Chen and Guestrin 2016) with early stopping, and any booster read into flat trees."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost

from polars_ml.numerics.arrays import Vector
from polars_ml.steps.drivers.kernels.training import SMALL_SAMPLE, Examples
from polars_ml.steps.drivers.kernels.trees import Trees
from polars_ml.steps.drivers.outcome import Binary, Outcome
from polars_ml.threads import stop_if_cancelled

_MOST_ROUNDS = 400
_PATIENCE = 20
_LEAST_PROGRESS = 2e-4  # In R².


def boost(rows: Examples, rng: np.random.Generator) -> Any:
    """A booster, cut back to the round that did best on rows set aside."""
    train, check = rows.with_validation(rng)
    n = len(train.target)
    variance = rows.squared_error(rows.mean) / rows.weights.sum()
    curvature = rows.outcome.curvature(rows.mean)  # What one row adds to a leaf's weight.
    options = {
        "objective": rows.outcome.objective,
        "base_score": rows.mean,
        "max_depth": int(np.clip(np.log2(n) / 1.5 - 3, 3, 6)),
        "learning_rate": 0.15,
        "min_child_weight": curvature * np.clip(n / 100, 2, 10),
        "lambda": curvature * 10,
        "seed": int(rng.integers(1 << 31)),
        "nthread": 1,  # Its threads would change the order of sums. Ours run models side by side.
    }
    if len(rows.target) < 0.8 * SMALL_SAMPLE:
        # Few rows cannot tell correlated terms apart, and a greedy choice among them is chance.
        options |= {"colsample_bynode": 0.4, "learning_rate": 0.1}
    data = xgboost.QuantileDMatrix(train.values.T, train.target, weight=train.weights, nthread=1)
    aside = xgboost.DMatrix(check.values.T, nthread=1)
    booster = xgboost.Booster(options, [data, aside])
    best = 0
    lowest = np.inf
    progressed = 0
    mark = np.inf
    for number in range(_MOST_ROUNDS):
        stop_if_cancelled()
        booster.update(data, number)
        if number % 4 < 3:
            continue
        error = check.squared_error(booster.predict(aside)) / (check.weights.sum() * variance)
        if error < lowest:
            best = number
            lowest = error
        if error < mark - _LEAST_PROGRESS:
            progressed = number
            mark = error
        if number - progressed >= _PATIENCE:
            break
    return booster[: best + 1]


def booster_gains(booster: Any, rows: Examples, held_out: bool) -> Vector | None:
    """Each term's total gain, in training or on these rows; None for a booster without trees."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    model = learner["gradient_booster"]
    if model["name"] != "gbtree":
        return None
    if not held_out:
        gains = booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{term}", 0.0) for term in range(len(rows.values))])
    trees = Trees.join([_arrays(tree) for tree in model["model"]["trees"]])
    # Only leaves have values, so a split's is the mean of the leaves under it.
    covered = trees.weight * (trees.children[:, 0] == trees.children[:, 1])
    means = trees.sums_up(covered * trees.value) / np.maximum(trees.sums_up(covered), 1e-300)
    trees = replace(trees, value=np.where(covered > 0, trees.value, means))
    first = rows.values[:, :1]
    margin = booster.inplace_predict(first.T, predict_type="margin")[0]
    base = float(margin - trees.total(first)[0])
    is_logistic = "logistic" in learner["objective"]["name"]
    return trees.boosting_gains(rows, base, Binary() if is_logistic else Outcome())


def _arrays(tree: dict[str, Any]) -> list[Any]:
    condition = np.array(tree["split_conditions"], dtype=np.float32)
    return [
        np.array(tree["split_indices"]),
        np.nextafter(condition, -np.inf),  # XGBoost sends a row at the threshold to the right.
        np.array(tree["left_children"]),
        np.array(tree["right_children"]),
        np.array(tree["sum_hessian"]),
        condition,
    ]
