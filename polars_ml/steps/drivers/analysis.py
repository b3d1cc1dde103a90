"""One key-driver analysis, from the passes over the data to each segment's results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Schema
from polars_ml.data.labels import encode
from polars_ml.errors import LimitError, quoted
from polars_ml.numerics.arrays import Vector
from polars_ml.progress import track
from polars_ml.steps.drivers import bootstrap, cautions, learned, report
from polars_ml.steps.drivers.all_rows import AllRows
from polars_ml.steps.drivers.coefficients import Scores, coefficients, scores_of
from polars_ml.steps.drivers.design import Design, designs_of
from polars_ml.steps.drivers.grouping import Drivers
from polars_ml.steps.drivers.learned import Sample, Study
from polars_ml.steps.drivers.linear import Draw, LinearFit
from polars_ml.steps.drivers.logistic import LogisticFit
from polars_ml.steps.drivers.methods import METHODS, of_model
from polars_ml.steps.drivers.outcome import Outcome
from polars_ml.steps.drivers.report import Segment
from polars_ml.steps.drivers.rows import Reader, Rows
from polars_ml.steps.drivers.summary import summarize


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
        self.summary = summarize(data, reader)
        self.segments = self._open_segments(designs_of(self.summary.spread, reader, drivers))
        if settings.logistic or settings.bootstrap or reader.respondent is not None:
            self._fit_in_memory()
        else:
            self._fit_in_passes()
        if self._learned:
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
        n_placed = int(self.summary.n_seen.sum())
        return report.metrics_table(self.segments, self.summary.moments.n_seen - n_placed)

    def _open_segments(self, designs: list[Design]) -> list[Segment]:
        summary, reader = self.summary, self._reader
        cautions.refuse_unusable(summary, reader, designs)
        cautions.check_losses(summary, reader, designs, self._cautions)
        n_terms = summary.spread.count.shape[1]
        bootstrap.refuse_long_bootstrap(self._settings.bootstrap, summary.moments.n_rows, n_terms)
        if self._learned and len(designs) > learned.MAX_SEGMENTS:
            raise LimitError(
                f"`by` column {quoted(reader.segments.columns)} has {len(designs):,} values, but the learned models "
                f"take at most {learned.MAX_SEGMENTS:,} segments",
                'pass `methods="linear"`, or merge some segments.',
            )
        segments = []
        for design, n_seen, squares in zip(
            designs, summary.n_seen, summary.squared_weights, strict=True
        ):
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
            if cautions.can_fit(segment.design, self._reader.target.name, self._cautions)
        ]
        return track(numbers, "Segments", len(numbers)) if len(self.segments) > 1 else numbers

    def _fit_in_passes(self) -> None:
        """Fit from the summary, with a second pass for design-based errors or the learned models."""
        settings, fits, scores = self._settings, {}, dict[int, Scores]()
        for number in self._fittable():
            fits[number] = LinearFit(self.segments[number].design, self._linear, settings.seed)
            self._estimate(self.segments[number], fits[number])
        if fits and settings.with_coefficients and self._reader.weights is not None:
            scores = self._data.reduce_frames(self._reader, partial(_scores_in, fits), _merged)
        for number, fit in fits.items() if settings.with_coefficients else ():
            self.segments[number].coefficients = coefficients(fit, scores.get(number))

    def _fit_in_memory(self) -> None:
        """Fit under the options that need all the rows at once."""
        every = AllRows(
            self._data.frame(), self._reader, self.summary.spread.count[:, 0].astype(int)
        )
        if self._settings.logistic:
            cautions.require_two_outcomes(self.summary, self._data, self._reader)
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
        cases = design.cases(chosen, every.read, self.summary.moments.n_seen)
        if settings.logistic or settings.bootstrap:  # These make many passes.
            cases = cases.at_hand()
        weights = design.scaled_weights(every.weights, chosen)
        fit = LinearFit(design, self._linear, settings.seed)
        if settings.logistic:
            fit = LogisticFit(
                design, self._linear, settings.seed, cases, weights, settings.bootstrap
            )
            cautions.check_separation(fit, self._reader.target.name, self._cautions)
        self._estimate(segment, fit)
        if settings.with_coefficients:
            is_plain = weights is None and units is None
            scores = None if is_plain else scores_of(fit, cases, weights, units)
            segment.coefficients = coefficients(fit, scores)
        if settings.bootstrap and cautions.can_resample(design, units, self._cautions):
            draw = Draw(cases, weights, units, segment.values.get("lmg"))
            segment.intervals = bootstrap.intervals(fit, draw, settings.bootstrap)
            cautions.check_keys(
                design,
                [
                    k
                    for k in settings.keys
                    if self._data.frame()[k].gather(chosen).drop_nulls().is_duplicated().any()
                ],
                self._cautions,
            )

    def _learn(self) -> None:
        settings, studies = self._settings, {}
        size = learned.sample_size(len(self.segments), self.summary.spread.count.shape[1])
        frame = self._data.sample_frame(size * len(self.segments), settings.seed)
        rows, respondent = self._reader(frame), self._reader.respondent
        units = None if respondent is None else encode(frame[respondent])[0]
        for number, chosen in rows.by_segment():
            if not self.segments[number].values and self.segments[number].slopes is None:
                continue
            design = self.segments[number].design
            sample = Sample.of(design, rows, chosen, None if units is None else units[chosen])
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


def _scores_in(fits: dict[int, LinearFit], rows: Rows) -> dict[int, Scores]:
    scores = {}
    for number, chosen in rows.by_segment():
        if number in fits:
            design = fits[number].design
            cases = design.cases(chosen, lambda some: (rows, some), len(rows))
            weights = design.scaled_weights(rows.weights, chosen)
            scores[number] = scores_of(fits[number], cases, weights, None)
    return scores


def _merged(first: dict[int, Scores], second: dict[int, Scores]) -> dict[int, Scores]:
    return first | second | {n: first[n].merge(second[n]) for n in first.keys() & second.keys()}
