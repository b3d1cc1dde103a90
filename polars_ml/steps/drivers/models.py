"""The three learned models: the built-in ones, or the user's own estimators."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polars_ml import config
from polars_ml.errors import InputError, PolarsMLError, quoted
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.steps.drivers.cautions import Cautions
from polars_ml.steps.drivers.kernels.training import Examples
from polars_ml.steps.drivers.methods import BASELINE, METHODS, of_model
from polars_ml.steps.drivers.outcome import Outcome
from polars_ml.threads import stop_if_cancelled

if TYPE_CHECKING:
    from polars_ml.steps.drivers.step import KeyDrivers

Terms: TypeAlias = NDArray[np.floating]  # (p, n)

_RIDGE = 1e-2
_SETTLED = 1e-2  # Twice the rise in the log-likelihood.
_XGBOOST_HINT = (
    "install its OpenMP library: `brew install libomp` on a Mac, `apt install libgomp1` on Debian "
    "or Ubuntu. If the package itself is missing, run `pip install xgboost`."
)


@dataclass(frozen=True)
class Trained:
    """What the methods ask of a model."""

    predict: Callable[[Terms], Vector]
    # Each term's gain from splits, on rows that are or are not held out. None without trees.
    gains: Callable[[Examples, bool], Vector | None] = lambda rows, held_out: None

    def predict_swapped(self, values: Terms, others: Terms, owners: Indices) -> Matrix:
        """The predictions (k, n) with each driver's terms in turn taken from `others`."""
        swapped = values.copy()
        out = []
        for driver in range(owners.max() + 1):
            stop_if_cancelled()
            own = owners == driver
            swapped[own] = others[own]
            out.append(self.predict(swapped))
            swapped[own] = values[own]
        return np.array(out)


def runnable(step: "KeyDrivers", notes: Cautions) -> list[str]:
    """The step's learned methods, less any that "all" asks for but this machine cannot run."""
    for name, estimator in (step.estimators or {}).items():
        _check_estimator(name, estimator, step.outcome)
    names = [name for name in step.method_names if METHODS[name].model is not None]
    boosted = of_model("xgboost", names)
    if not boosted or "xgboost" in (step.estimators or {}):
        return names
    try:
        with config.gc_paused():
            import xgboost  # noqa: F401
    except (ImportError, OSError, ValueError) as error:  # Its own error is a ValueError.
        first_line = str(error).strip().partition("\n")[0]
        problem = f"XGBoost cannot be loaded ({first_line})"
        if step.methods != "all" or step.rank_by in boosted:
            raise PolarsMLError(problem, _XGBOOST_HINT) from error
        notes.add(f"{problem}, so {quoted(boosted)} is null. To have it, {_XGBOOST_HINT}")
        return [name for name in names if name not in boosted]
    return names


def _check_estimator(name: str, estimator: object, outcome: Outcome) -> None:
    subject = f"`estimators[{name!r}]`"
    if isinstance(estimator, type) or not all(hasattr(estimator, a) for a in ("fit", "get_params")):
        raise InputError(
            f"{subject} must be a scikit-learn estimator, got {estimator!r}",
            "pass an instance, as in `RandomForestRegressor()`. A saved model keeps only its text.",
        )
    if not outcome.suits(estimator):
        raise InputError(
            f"{subject} is {type(estimator).__name__}, not a {outcome.estimator_kind}",
            "pass the other kind of estimator, or change `logistic`.",
        )


def _train_regression(rows: Examples) -> Trained:
    """Least squares or logistic regression by Newton's method, with just enough ridge to solve."""
    outcome = rows.outcome
    terms = np.vstack([np.ones(len(rows.target)), rows.values])
    coefs = np.append(outcome.link(rows.mean), np.zeros(len(rows.values)))
    for _ in range(outcome.newton_steps):
        predicted = outcome.inverse_link(coefs @ terms)
        information = (terms * (rows.weights * outcome.curvature(predicted))) @ terms.T
        gradient = terms @ (rows.weights * (rows.target - predicted)) - _RIDGE * coefs
        step = np.linalg.solve(information + _RIDGE * np.eye(len(coefs)), gradient)
        coefs += step
        if step @ gradient < _SETTLED:
            break
    return Trained(lambda values: outcome.inverse_link(coefs[0] + coefs[1:] @ values))


def train_built_in(model: str, rows: Examples, rng: np.random.Generator) -> Trained:
    """Train one of our own on standardized float32 terms."""
    if model == BASELINE:
        return _train_regression(rows)
    if model == "nn":
        from polars_ml.steps.drivers.kernels.network import train_network

        return Trained(train_network(rows, rng).predict)
    if model == "xgboost":
        from polars_ml.steps.drivers.kernels.boosting import boost, booster_gains

        booster = boost(rows, rng)
        return Trained(lambda x: booster.inplace_predict(x.T), partial(booster_gains, booster))
    from polars_ml.steps.drivers.kernels.forest import grow_forest

    forest = grow_forest(rows, rng)
    return Trained(forest.average, forest.gains)


def train_estimator(template: Any, rows: Examples, rng: np.random.Generator) -> Trained:
    """Train a copy of a scikit-learn estimator on the terms in their own units."""
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    estimator = clone(template)
    unset = [name for name, value in estimator.get_params().items() if value is None]
    seeds = [name for name in unset if name.endswith("random_state")]
    jobs = [name for name in unset if name.endswith("n_jobs")]
    # XGBoost's sums depend on its threads, as do those of a scikit-learn forest's predictions.
    threads = config.thread_count() if _is_forest(estimator) else 1
    estimator.set_params(**dict.fromkeys(seeds, int(rng.integers(1 << 31))))
    estimator.set_params(**dict.fromkeys(jobs, threads))
    inputs = rows.values.T
    target = rows.target
    if np.ptp(rows.weights) == 0:
        estimator.fit(inputs, target)
    elif has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(inputs, target, sample_weight=rows.weights)
    else:
        drawn = rng.choice(len(target), len(target), p=rows.weights / rows.weights.sum())
        estimator.fit(inputs[drawn], target[drawn])
    estimator.set_params(**dict.fromkeys(jobs, 1))
    return Trained(
        lambda values: rows.outcome.predict(estimator, values.T),
        partial(_estimator_gains, estimator),
    )


def _is_forest(estimator: Any) -> bool:
    from sklearn import ensemble

    return isinstance(
        estimator,
        ensemble.RandomForestRegressor
        | ensemble.RandomForestClassifier
        | ensemble.ExtraTreesRegressor
        | ensemble.ExtraTreesClassifier,
    )


def _estimator_gains(estimator: Any, rows: Examples, held_out: bool) -> Vector | None:
    if hasattr(estimator, "get_booster"):
        from polars_ml.steps.drivers.kernels.boosting import booster_gains

        return booster_gains(estimator.get_booster(), rows, held_out)
    if not held_out:
        return getattr(estimator, "feature_importances_", None)
    if not (_is_forest(estimator) or hasattr(estimator, "tree_")):
        return None
    from polars_ml.steps.drivers.kernels.trees import Trees

    members = getattr(estimator, "estimators_", [estimator])
    return Trees.join([_tree_arrays(each.tree_) for each in members]).forest_gains(rows)


def _tree_arrays(tree: Any) -> list[NDArray[Any]]:
    # It compares float32 values with float64 thresholds, so those are rounded down.
    threshold = tree.threshold.astype(np.float32)
    threshold = np.where(threshold > tree.threshold, np.nextafter(threshold, -np.inf), threshold)
    children = tree.children_left, tree.children_right
    return [tree.feature, threshold, *children, tree.weighted_n_node_samples, tree.value[:, 0, -1]]
