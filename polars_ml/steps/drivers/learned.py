"""The model-based methods: train on some rows, and measure importance on the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.progress import track
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.kernels.training import SMALL_SAMPLE, Examples, folds_of
from polars_ml.steps.drivers.methods import BASELINE, METHODS, MODELS, of_model
from polars_ml.steps.drivers.models import Trained, train_built_in, train_estimator
from polars_ml.threads import parallel_map

if TYPE_CHECKING:
    from polars_ml.steps.drivers.step import KeyDrivers

_FOLDS = 5
_SCORED_ROWS = 10_000  # Folds are held out in turn until this many rows have been.
# A small sample is dealt into folds again and again (repeated cross-validation), until the
# shares' standard error between deals is small, or a model has scored its most rows.
_SHARE_ERROR = 0.017
_FIRST_DEALS = {"forest": 2, "xgboost": 3, "nn": 2, BASELINE: 2}
_MOST_SCORED_ROWS = {"forest": 1500, "xgboost": 5000, "nn": 2000, BASELINE: 0}
_MOST_DEALS = 20
_REPEATED_STUDIES = 4  # With more segments than this, each gets fewer deals.
_SHUFFLES = 500_000  # Rows × drivers × repeats.
_MOST_REPEATS = 10
# On fewer rows, XGBoost and the network are mostly Python, and threads that pass the GIL back and
# forth take up to twice as long as one.
_THREADED_MIN_ROWS = 3000


@dataclass
class Finding:
    """One model's sums over the scored rows of one segment."""

    error: float = 0.0
    sums: dict[str | None, Vector] = field(default_factory=dict)  # For each driver, by probe.

    def add(self, other: "Finding") -> None:
        """Include another fold, or deal."""
        self.error += other.error
        for probe, sums in other.sums.items():
            self.sums[probe] = self.sums.get(probe, 0) + sums


class Study:
    """The learned models of one segment, which is one of `n_studies`."""

    def __init__(
        self,
        step: "KeyDrivers",
        design: Design,
        rows: Examples,
        methods: Sequence[str],
        n_studies: int,
    ) -> None:
        self._step = step
        self._design = design
        self._methods = methods
        self._estimators = step.estimators or {}
        self._raw = rows
        self._owners = np.append(design.runs.owners, design.column_owners[design.base_columns])
        n = len(rows.target)
        self._n_folds = min(_FOLDS, -(-_FOLDS * _SCORED_ROWS // n)) if step.holdout else 1
        self._rng = np.random.default_rng([step.seed, 0])
        self._folds: list[Indices] = []  # For each deal.
        self._budget = min(1, _REPEATED_STUDIES / n_studies)
        models = [model for model in MODELS if of_model(model, methods)]
        self.findings: dict[str, list[Finding]] = {
            model: [] for model in [*models, *([BASELINE] if step.holdout else [])]
        }

    @cached_property
    def _scaled(self) -> Examples:
        """Centred on the median, so that float32 loses nothing to an offset or an outlier."""
        values = np.empty(self._raw.values.shape, dtype=np.float32)
        for column, out in zip(self._raw.values, values, strict=True):
            deviations = column - np.median(column[:: max(1, len(column) // 1000)])
            out[:] = deviations * reciprocal(deviations.std(keepdims=True))
        return replace(self._raw, values=values, target=self._step.outcome.scaled(self._raw.target))

    def _rows(self, model: str) -> Examples:
        return self._raw if model in self._estimators else self._scaled

    def tasks(self) -> Iterator[tuple["Study", str, int]]:
        """The models and turns that are still to run. A turn holds out one fold of one deal."""
        for model, deals in self.findings.items():
            for deal in range(len(deals), self._deals_wanted(model)):
                deals.append(Finding())
                if deal == len(self._folds):
                    count = _FOLDS if self._step.holdout else 1
                    self._folds.append(folds_of(self._raw.units, count, self._rng))
                yield from ((self, model, deal * self._n_folds + i) for i in range(self._n_folds))

    def _deals_wanted(self, model: str) -> int:
        n = len(self._raw.target)
        if n >= SMALL_SAMPLE or not self._step.holdout or model in self._estimators:
            return 1
        deals = self.findings[model]
        if not deals:
            return max(round(_FIRST_DEALS[model] * self._budget), 1)
        error = max(
            (
                _spread_of_shares([each.sums.get(probe) for each in deals])
                for probe in deals[0].sums
            ),
            default=0.0,
        )
        most = min(_MOST_SCORED_ROWS[model] / n, _MOST_DEALS) * self._budget
        return int(min(np.ceil((error / _SHARE_ERROR) ** 2), most))

    def add(self, model: str, turn: int, finding: Finding) -> None:
        """Include a turn's result."""
        self.findings[model][turn // self._n_folds].add(finding)

    def runs_alone(self, model: str) -> bool:
        """Whether a model gets the calling thread, and with it Ctrl-C and all the others."""
        if model in self._estimators:
            return True
        if model == "forest":
            return self._n_folds < _FOLDS
        return len(self._raw.target) < _THREADED_MIN_ROWS

    def run(self, model: str, turn: int) -> Finding:
        """Train one model without a fold, and score it on that fold."""
        train = test = self._rows(model)
        if self._step.holdout:
            deal, fold = divmod(turn, self._n_folds)
            train = train.where(self._folds[deal] != fold)
            test = test.where(self._folds[deal] == fold)
        if np.ptp(train.target) == 0:
            return Finding(test.squared_error(train.mean))
        rng = np.random.default_rng([self._step.seed, 1 + [*MODELS, BASELINE].index(model), turn])
        if model in self._estimators:
            trained = train_estimator(self._estimators[model], train, rng)
        else:
            trained = train_built_in(model, train, rng)
        finding = Finding(test.squared_error(trained.predict(test.values)))
        probes = {METHODS[name].probe for name in of_model(model, self._methods)}
        if "gain" in probes and (gains := trained.gains(test, self._step.holdout)) is not None:
            finding.sums["gain"] = np.asarray(np.bincount(self._owners, gains), float)
        if "permutation" in probes:
            finding.sums["permutation"] = self._shuffled_errors(trained, test, rng) - finding.error
        return finding

    def _shuffled_errors(
        self, trained: Trained, test: Examples, rng: np.random.Generator
    ) -> Vector:
        """The squared error with each driver's terms shuffled together (Breiman 2001)."""
        n = len(test.target)
        k = len(self._design.runs.widths)
        n_scored = n * self._n_folds
        repeats = 1
        if n_scored < 0.9 * _SCORED_ROWS:  # Few rows make one shuffle noisy, and many cheap.
            repeats = int(np.clip(round(_SHUFFLES / max(k, 20) / n_scored), 1, _MOST_REPEATS))
        # Over the repeats a row meets values from across the driver's range, not merely random
        # ones, which cuts the noise severalfold. Without weights, one repeat is a permutation.
        quantiles = (
            ((rng.permutation(n) + 0.5) / n + np.arange(repeats)[:, None]) / repeats
        ).ravel()
        others = np.empty((len(test.values), n * repeats), dtype=test.values.dtype)
        for driver in range(k):
            own = self._owners == driver
            others[own] = _at_quantiles(test.values[own], test.weights, quantiles)
        repeated = np.tile(test.values, repeats)
        predicted = trained.predict_swapped(repeated, others, self._owners)
        squares = (predicted.reshape(k, repeats, n) - test.target) ** 2
        return np.asarray(squares.mean(axis=1) @ test.weights)

    def results(self, model: str) -> tuple[float, dict[str, Vector | None]]:
        """A model's R² on the scored rows, and its methods' values."""
        scored = self._rows(model).where(self._folds[0] < self._n_folds)
        finding = Finding()
        for deal in self.findings[model]:
            finding.add(deal)
        total = scored.squared_error(scored.mean) if np.ptp(scored.target) else np.nan
        total *= len(self.findings[model])
        k = self._design.n_drivers
        values = {probe: sums[:k] / total for probe, sums in finding.sums.items()}
        names = of_model(model, self._methods)
        return 1 - finding.error / total, {name: values.get(METHODS[name].probe) for name in names}


def _at_quantiles(values: NDArray[Any], weights: Vector, quantiles: Vector) -> NDArray[Any]:
    """The rows of values (terms, n) that stand at these quantiles of the weighted population."""
    order = np.lexsort(values) if len(values) > 1 else values[0].argsort()
    reached = weights[order].cumsum()
    return np.asarray(values.take(order[reached.searchsorted(quantiles * reached[-1])], axis=1))


def _spread_of_shares(deals: Sequence[Vector | None]) -> float:
    """The largest standard deviation of a driver's share between deals, by the delta method."""
    sums = np.array([each for each in deals if each is not None])
    mean = np.maximum(sums.mean(axis=0), 0)
    if len(sums) < 2 or not mean.any():
        return 0.0
    deviations = sums - np.outer(sums @ (mean > 0), mean / mean.sum())
    return float(deviations.std(axis=0, ddof=1).max() / mean.sum())


def run_studies(studies: Sequence[Study]) -> None:
    """Fill in the findings."""

    def run(task: tuple[Study, str, int]) -> Finding:
        study, model, turn = task
        return study.run(model, turn)

    while tasks := [task for study in studies for task in study.tasks()]:
        together = [task for task in tasks if not task[0].runs_alone(task[1])]
        alone = [task for task in tasks if task[0].runs_alone(task[1])]
        found = track(
            chain(parallel_map(run, together), map(run, alone)), "Learned models", len(tasks)
        )
        for (study, model, turn), finding in zip(together + alone, found, strict=True):
            study.add(model, turn, finding)
