"""The model-based methods: train on some rows, and measure importance on the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.numerics.moments import reciprocal
from polars_ml.numerics.repeats import originals
from polars_ml.progress import Progress
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.kernels.cases import RowNumbers
from polars_ml.steps.drivers.kernels.training import Examples, folds_of
from polars_ml.steps.drivers.methods import METHODS, MODELS, of_model
from polars_ml.steps.drivers.models import Trained, train_built_in, train_estimator
from polars_ml.steps.drivers.outcome import Outcome
from polars_ml.steps.drivers.rows import Rows
from polars_ml.threads import parallel_map

MAX_SEGMENTS = 1_000
LEAST_UNITS = 15
_FOLDS = 5
_SCORED_ROWS = 10_000  # Folds are held out in turn until this many rows have been.
_SHUFFLES = 500_000  # Rows × drivers × repeats.
_MOST_REPEATS = 10


def sample_size(n_segments: int, n_terms: int) -> int:
    """About how many rows of each segment the models see, at most."""
    rows = int(np.clip(4_000_000 // n_terms, 10_000, 100_000))
    return min(rows, 10 * rows // n_segments)


@dataclass(frozen=True)
class Sample:
    """Some of a segment's rows, with an indicator for every level, and the target last."""

    values: Matrix
    weights: Vector
    units: Indices | None

    @staticmethod
    def of(
        design: Design, rows: Rows, chosen: RowNumbers | slice, units: Indices | None
    ) -> "Sample":
        """The chosen rows."""
        places = np.concatenate([design.places[:-1], design.base_levels, design.places[-1:]])
        values = rows.take(chosen, places)
        weights = np.ones(values.shape[1]) if rows.weights is None else rows.weights[chosen]
        return Sample(values, weights, units)

    @property
    def n_units(self) -> int:
        """The number of respondents, or else of rows."""
        return len(self.weights if self.units is None else np.unique(self.units))


@dataclass
class Finding:
    """One model's sums over the scored rows of one segment."""

    error: float = 0.0
    sums: dict[str | None, Vector] = field(default_factory=dict)  # For each driver, by probe.

    def add(self, other: "Finding") -> None:
        """Include another fold."""
        self.error += other.error
        for probe, sums in other.sums.items():
            self.sums[probe] = self.sums.get(probe, 0) + sums


@dataclass
class Study:
    """The learned models of one segment."""

    design: Design
    sample: Sample
    methods: Sequence[str]
    estimators: Mapping[str, Any]
    outcome: Outcome
    holdout: bool
    seed: int
    findings: dict[str, Finding] = field(default_factory=dict)

    def __post_init__(self) -> None:
        target, weights, units = self.sample.values[-1], self.sample.weights, self.sample.units
        target = self.outcome.coded(target, self.design.mean[-1])
        values = self.sample.values[:-1]
        units = originals(values, target).astype(np.int64) if units is None else units
        self._raw = Examples(values, target, weights / weights.mean(), units, self.outcome)
        self._owners = np.concatenate([self.design.drivers.owners, self.design.base_drivers])
        self._n_folds = min(_FOLDS, -(-_FOLDS * _SCORED_ROWS // len(target))) if self.holdout else 1
        count = _FOLDS if self.holdout else 1
        self._folds = folds_of(units, count, np.random.default_rng([self.seed, 0]))

    @cached_property
    def _scaled(self) -> Examples:
        """Centred on the median, so that float32 loses nothing to an offset or an outlier."""
        values = np.empty(self._raw.values.shape, dtype=np.float32)
        for column, out in zip(self._raw.values, values, strict=True):
            deviations = column - np.median(column[:: max(1, len(column) // 1000)])
            out[:] = deviations * reciprocal(deviations.std(keepdims=True))
        return replace(self._raw, values=values, target=self.outcome.scaled(self._raw.target))

    def _rows(self, model: str) -> Examples:
        return self._raw if model in self.estimators else self._scaled

    def tasks(self) -> Iterator[tuple["Study", str, int]]:
        """Each model and fold to run."""
        wanted = [model for model in MODELS if of_model(model, self.methods)]
        return ((self, model, fold) for model in wanted for fold in range(self._n_folds))

    def runs_alone(self, model: str) -> bool:
        """Whether a model gets the calling thread, and with it Ctrl-C and all the others."""
        return model in self.estimators or (model == "forest" and self._n_folds < _FOLDS)

    def run(self, model: str, fold: int) -> Finding:
        """Train one model without a fold, and score it on that fold."""
        train = test = self._rows(model)
        if self.holdout:
            train, test = train.where(self._folds != fold), test.where(self._folds == fold)
        if np.ptp(train.target) == 0:
            return Finding(test.squared_error(train.mean))
        rng = np.random.default_rng([self.seed, 1 + MODELS.index(model), fold])
        if model in self.estimators:
            trained = train_estimator(self.estimators[model], train, rng)
        else:
            trained = train_built_in(model, train, rng)
        finding = Finding(test.squared_error(trained.predict(test.values)))
        probes = {METHODS[name].probe for name in of_model(model, self.methods)}
        if "gain" in probes and (gains := trained.gains(test, self.holdout)) is not None:
            finding.sums["gain"] = np.asarray(np.bincount(self._owners, gains), float)
        if "permutation" in probes:
            finding.sums["permutation"] = self._shuffled_errors(trained, test, rng) - finding.error
        return finding

    def _shuffled_errors(
        self, trained: Trained, test: Examples, rng: np.random.Generator
    ) -> Vector:
        """The squared error with each driver's terms shuffled together, averaged over repeats."""
        n, k = len(test.target), len(self.design.drivers.widths)
        n_scored, repeats = n * self._n_folds, 1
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
        scored, finding = self._rows(model).where(self._folds < self._n_folds), self.findings[model]
        total = scored.squared_error(scored.mean) if np.ptp(scored.target) else np.nan
        values = {probe: sums / total for probe, sums in finding.sums.items()}
        names = of_model(model, self.methods)
        return 1 - finding.error / total, {name: values.get(METHODS[name].probe) for name in names}


def _at_quantiles(values: NDArray[Any], weights: Vector, quantiles: Vector) -> NDArray[Any]:
    """The rows of values (terms, n) that stand at these quantiles of the weighted population."""
    order = np.lexsort(values) if len(values) > 1 else values[0].argsort()
    reached = weights[order].cumsum()
    return np.asarray(values.take(order[reached.searchsorted(quantiles * reached[-1])], axis=1))


def run_studies(studies: Sequence[Study]) -> None:
    """Fill in the findings."""
    tasks = [task for study in studies for task in study.tasks()]
    together = [task for task in tasks if not task[0].runs_alone(task[1])]
    alone = [task for task in tasks if task[0].runs_alone(task[1])]
    with Progress("Learned models", len(tasks)) as progress:

        def run(task: tuple[Study, str, int]) -> Finding:
            return task[0].run(task[1], task[2])

        found = chain(parallel_map(run, together), map(run, alone))
        for (study, model, _), finding in zip(together + alone, found, strict=True):
            study.findings.setdefault(model, Finding()).add(finding)
            progress.advance()
