"""One key-driver analysis, from the passes over the data to each segment's results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Schema
from polars_ml.errors import LimitError, quoted
from polars_ml.numerics.arrays import Vector
from polars_ml.progress import track
from polars_ml.steps.drivers import bootstrap, cautions, learned, report
from polars_ml.steps.drivers.all_rows import AllRows
from polars_ml.steps.drivers.census import take_census
from polars_ml.steps.drivers.coefficients import Scores, coefficients, scores_of
from polars_ml.steps.drivers.design import Design, designs_of
from polars_ml.steps.drivers.learned import Sample, Study
from polars_ml.steps.drivers.linear import Draw, LinearFit
from polars_ml.steps.drivers.logistic import LogisticFit
from polars_ml.steps.drivers.methods import METHODS, of_model
from polars_ml.steps.drivers.outcome import Outcome
from polars_ml.steps.drivers.report import Segment
from polars_ml.steps.drivers.rows import Labels, Reader, Rows
from polars_ml.steps.drivers.schemas import Drivers

# What the second pass brings back, by segment.
_Visit: TypeAlias = tuple[dict[int, Scores], dict[int, list[Sample]]]


@dataclass(frozen=True)
class Settings:
    """The options that say what to compute."""

    methods: Sequence[str]
    bootstrap: int
    logistic: bool
    outcome: Outcome
    holdout: bool
    estimators: Mapping[str, Any]
    seed: int
    keys: Sequence[str]  # Columns that may show that respondents repeat.
    with_coefficients: bool


class Run:
    """Runs the analysis when made, and then gives its tables."""

    def __init__(self, data: Dataset, reader: Reader, drivers: Drivers, settings: Settings) -> None:
        self._data, self._reader, self._settings = data, reader, settings
        self._drivers, self._cautions = list(drivers), cautions.Cautions()
        self._learned = [name for name in settings.methods if METHODS[name].model]
        self._linear = of_model(None, settings.methods)
        self._samples: dict[int, list[Sample]] = {}
        self.census = take_census(data, reader)
        self.segments = self._open_segments(designs_of(self.census, reader.features, drivers))
        self._sample_size = learned.sample_size(
            len(self.segments), self.census.spread.count.shape[1]
        )
        if settings.logistic or settings.bootstrap or reader.respondent is not None:
            self._fit_in_memory()
        else:
            self._fit_in_passes()
        self._learn()
        self._cautions.issue()

    def rankings(self, method: str, schema: Schema) -> pl.DataFrame:
        """These columns of `driver_rankings`, ranked by a method."""
        return report.rankings_table(self.segments, self._drivers, method, schema)

    def importance(self) -> pl.DataFrame:
        """`driver_importance`."""
        return report.importance_table(self.segments, self._drivers, self._settings.methods)

    def coefficients(self) -> pl.DataFrame:
        """`driver_coefficients`."""
        return report.coefficients_table(self.segments, self._drivers)

    def metrics(self) -> pl.DataFrame:
        """`model_metrics`."""
        n_placed = int(self.census.tallies[:, 0].sum())
        return report.metrics_table(self.segments, self.census.moments.n_seen - n_placed)

    def _open_segments(self, designs: list[Design]) -> list[Segment]:
        census, reader = self.census, self._reader
        cautions.refuse_unusable(census, reader, designs)
        cautions.check_losses(census, reader, designs, self._cautions)
        n_terms = census.spread.count.shape[1]
        bootstrap.refuse_long_bootstrap(self._settings.bootstrap, census.moments.n_rows, n_terms)
        if self._learned and len(designs) > learned.MAX_SEGMENTS:
            raise LimitError(
                f"`by` column {reader.by!r} has {len(designs):,} values, but the learned models "
                f"take at most {learned.MAX_SEGMENTS:,} segments",
                'pass `methods="linear"`, or merge some segments.',
            )
        segments = []
        for design, (n_seen, _, squares) in zip(designs, census.tallies, strict=True):
            metrics = {"n_rows": design.n_rows, "n_dropped": n_seen - design.n_rows}
            if reader.weights is not None and 0 < squares < np.inf:
                metrics["n_effective"] = (design.total_weight / squares**0.5) ** 2  # Kish's.
            segments.append(Segment(design, metrics))
        return segments

    def _fittable(self) -> Iterable[int]:
        """The numbers of the segments that allow a fit."""
        numbers = [
            number
            for number, segment in enumerate(self.segments)
            if cautions.can_fit(segment.design, self._reader.target, self._cautions)
        ]
        return track(numbers, "Segments", len(numbers)) if self._reader.by else numbers

    def _fit_in_passes(self) -> None:
        """Fit from the census, with a second pass for design-based errors or the learned models."""
        settings, fits, scores = self._settings, {}, dict[int, Scores]()
        for number in self._fittable():
            fits[number] = LinearFit(self.segments[number].design, self._linear, settings.seed)
            self._estimate(self.segments[number], fits[number])
        scoring = settings.with_coefficients and self._reader.weights is not None
        if fits and (scoring or self._learned):
            size = self._sample_size if self._learned else 0
            visit = partial(_visit, self.census.labels, fits, scoring, size, settings.seed)
            scores, self._samples = self._data.reduce_frames(self._reader, visit, _merged)
        for number, fit in fits.items() if settings.with_coefficients else ():
            self.segments[number].coefficients = coefficients(fit, scores.get(number))

    def _fit_in_memory(self) -> None:
        """Fit under the options that need all the rows at once."""
        every = AllRows(self._data.frame(), self._reader, self.census, self._settings.keys)
        if self._settings.logistic:
            every.require_two_outcomes()
        for number in self._fittable():
            self._fit_from_rows(number, every)

    def _estimate(self, segment: Segment, fit: LinearFit) -> None:
        values, error = fit.estimate()
        segment.slopes = fit.coefs[1:]
        segment.values = {name: np.where(fit.design.varies, v, 0.0) for name, v in values.items()}
        segment.metrics |= fit.metrics()
        if "lmg" in values:
            segment.values["lmg_error"] = error
            segment.metrics["lmg_error"] = error.max()
        cautions.check_base(segment.design, segment.metrics, self._cautions)
        cautions.check_terms(fit, self._cautions)
        if self._linear:
            cautions.check_chance(fit, self._drivers, self._cautions)

    def _fit_from_rows(self, number: int, every: AllRows) -> None:
        """One segment. Its fit may hold rows, so only the results are kept."""
        segment, settings = self.segments[number], self._settings
        design, chosen = segment.design, every.chosen[number]
        if (units := every.units(chosen)) is not None:
            segment.metrics["n_respondents"] = units.total
        cases = design.cases(chosen, every.read, self.census.moments.n_seen)
        if settings.logistic or settings.bootstrap:  # These make many passes.
            cases = cases.at_hand()
        weights = design.scaled_weights(every.weights, chosen)
        fit = LinearFit(design, self._linear, settings.seed)
        if settings.logistic:
            fit = LogisticFit(
                design, self._linear, settings.seed, cases, weights, settings.bootstrap
            )
            cautions.check_separation(fit, self._reader.target, self._cautions)
        self._estimate(segment, fit)
        if settings.with_coefficients:
            is_plain = weights is None and units is None
            scores = None if is_plain else scores_of(fit, cases, weights, units)
            segment.coefficients = coefficients(fit, scores)
        if settings.bootstrap and cautions.can_resample(design, units, self._cautions):
            draw = Draw(cases, weights, units, segment.values.get("lmg"))
            segment.intervals = bootstrap.intervals(fit, draw, settings.bootstrap)
            cautions.check_keys(design, every.repeating_keys(chosen), self._cautions)
        if self._learned:
            draws = np.random.default_rng([settings.seed, number]).random(design.n_rows)
            drawn = draws < self._sample_size / design.n_rows
            own = None if units is None else units.numbers[drawn].astype(np.int64)
            self._samples[number] = [Sample.of(design, *every.read(chosen[drawn]), own)]

    def _learn(self) -> None:
        settings, studies = self._settings, {}
        for number, parts in sorted(self._samples.items()):
            design, sample = self.segments[number].design, Sample.join(parts)
            parts.clear()
            if sample.n_units < learned.LEAST_UNITS:
                self._cautions.add(
                    f"the learned models need {learned.LEAST_UNITS} respondents or rows, so "
                    f"{quoted(self._learned)} are null.",
                    design.segment,
                )
                continue
            options = settings.estimators, settings.outcome, settings.holdout, settings.seed
            studies[number] = Study(design, sample, self._learned, *options)
        learned.run_studies(list(studies.values()))
        for number, study in studies.items():
            self.segments[number].metrics["n_rows_learned"] = len(study.sample.weights)
            for model in study.findings:
                self._record(self.segments[number], model, *study.results(model))

    def _record(
        self, segment: Segment, model: str, r2: float, values: dict[str, Vector | None]
    ) -> None:
        holdout, label = self._settings.holdout, segment.design.segment
        segment.metrics[f"{'holdout' if holdout else 'train'}_r2_{model}"] = r2
        if not r2 > 0:
            self._cautions.add(
                f"the {model} model predicts {'held-out' if holdout else 'its'} rows no better "
                f"than their mean does, which leaves {quoted(values)} null.",
                label,
                f"an R² of {r2:.3f}",
            )
            return
        for method, found in values.items():
            if found is not None:
                segment.values[method] = np.where(segment.design.varies, found, 0.0)
            else:
                self._cautions.add(
                    f"{method!r} is null, since it needs a scikit-learn forest or an XGBoost "
                    f"model as the {model!r} estimator."
                )


def _visit(
    labels: Labels, fits: dict[int, LinearFit], scoring: bool, size: int, seed: int, rows: Rows
) -> _Visit:
    rows, scores, samples = rows.recoded(labels), {}, {}
    draws = np.random.default_rng([seed, rows.number]).random(len(rows) if size else 0)
    for number, chosen in rows.segments():
        if number not in fits:
            continue
        design = fits[number].design
        if scoring:
            cases = design.cases(chosen, lambda some: (rows, some), len(rows))
            weights = design.scaled_weights(rows.weights, chosen)
            scores[number] = scores_of(fits[number], cases, weights, None)
        if size:
            drawn = chosen[draws[chosen] < size / design.n_rows]
            samples[number] = [Sample.of(design, rows, drawn, None)]
    return scores, samples


def _merged(first: _Visit, second: _Visit) -> _Visit:
    scores, samples = dict(first[0]), dict(first[1])
    for number, own in second[0].items():
        scores[number] = scores[number].merge(own) if number in scores else own
    for number, parts in second[1].items():
        samples[number] = samples.get(number, []) + parts
    return scores, samples
