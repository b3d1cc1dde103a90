"""One key-driver analysis: every class and segment, every method, and the choice among them."""

from typing import TYPE_CHECKING

import polars as pl

from polars_ml.core.tables import Tables
from polars_ml.data.dataset import Dataset
from polars_ml.data.schema import Schema
from polars_ml.errors import quoted
from polars_ml.steps.drivers import cautions, effects, learned, ranking, refusals, tables
from polars_ml.steps.drivers.differences import MAX_DIFFERENCES, differences_table
from polars_ml.steps.drivers.labels import find_labels
from polars_ml.steps.drivers.learned import Study
from polars_ml.steps.drivers.models import runnable
from polars_ml.steps.drivers.regressions import Regressions
from polars_ml.steps.drivers.report import Report, Segment
from polars_ml.steps.drivers.rows import Reader
from polars_ml.steps.drivers.sampling import LEAST_UNITS
from polars_ml.steps.drivers.targets import targets_of

if TYPE_CHECKING:
    from polars_ml.steps.drivers.step import KeyDrivers


class DriverAnalysis:
    """Runs the analysis when made, and then gives its tables."""

    def __init__(self, step: "KeyDrivers", data: Dataset) -> None:
        self._step = step
        self._data = data
        self._notes = cautions.Cautions()
        grouping = step.grouping(data.features, data.schema)
        refusals.refuse_unknown_labels(step, data, grouping)
        methods = runnable(step, self._notes)
        targets = targets_of(step, data)
        segments, levels = find_labels(data, step.by_columns, self._notes)
        is_partial = step.missing == "partial"
        readers = [
            Reader(data.features, levels, segments, each, step.weights, step.respondent, is_partial)
            for each in targets
        ]
        self._parts = [Regressions(step, data, each, grouping, self._notes) for each in readers]
        refusals.doubt_target(step, data, self._parts, grouping)
        for part in self._parts:
            part.fit()
            if methods:
                self._learn(part, methods)
        by_class = (part.segments for part in self._parts)
        every = [segment for own in zip(*by_class, strict=True) for segment in own]
        cautions.check_signal(every, step.target, self._notes)
        ranked_by = ranking.choose(step, every, self._notes)
        self._report = Report(every, grouping, step.labels, ranked_by)
        n_differences = len(every) * (len(every) - 1) // 2 * len(grouping.drivers)
        self._compares = bool(step.bootstrap and data.for_model and n_differences)
        if self._compares and n_differences > MAX_DIFFERENCES:
            self._compares = False
            self._notes.add(
                f"`driver_differences` is empty: it would have {n_differences:,} rows, and the "
                f"limit is {MAX_DIFFERENCES:,}. Compare fewer segments."
            )
        self._notes.issue()

    def rankings(self, schema: Schema) -> pl.DataFrame:
        """These columns of `driver_rankings`, less `segment` if it is null throughout."""
        if self._report.segments[0].design.segment is None:
            schema = {name: dtype for name, dtype in schema.items() if name != "segment"}
        return self._report.rankings(schema)

    def tables(self) -> Tables:
        """All the step's tables."""
        report = self._report
        readers = [part.reader for part in self._parts]
        return {
            "model_metrics": report.metrics(self._counts()),
            "driver_rankings": report.rankings(tables.DRIVER_RANKINGS),
            "driver_importance": report.importance(self._step.method_names),
            "driver_coefficients": report.coefficients(),
            "driver_segments": effects.segments_table(readers, self._data.schema),
            "driver_effects": effects.effects_table(report, readers[0]),
            **({"driver_differences": differences_table(report)} if self._compares else {}),
        }

    def _counts(self) -> list[tuple[str | None, str, float]]:
        """Rows are counted once, not for each class. Those without a segment have a null one."""
        summary = self._parts[0].summary
        counts: list[tuple[str | None, str, float]] = []
        for number, (used, seen) in enumerate(zip(summary.n_rows, summary.n_seen, strict=True)):
            label = self._parts[0].reader.segments.label(number)
            counts += [(label, "n_rows", used), (label, "n_dropped", seen - used)]
        if unplaced := summary.moments.n_seen - summary.n_seen.sum():
            counts.append((None, "n_dropped", unplaced))
        return counts

    def _learn(self, part: Regressions, methods: list[str]) -> None:
        studies = {}
        outcome = self._step.outcome
        for number, design in part.designs.items():
            rows = part.samples.examples(number, design, part.imputers.get(number), outcome)
            if rows is None:
                self._notes.add(
                    f"the learned models need {LEAST_UNITS} respondents or rows, so "
                    f"{quoted(methods)} are null.",
                    design.segment,
                )
            else:
                n_studies = len(part.designs) * len(self._parts)
                studies[number] = Study(self._step, design, rows, methods, n_studies)
                part.segments[number].metrics["n_rows_learned"] = len(rows.target)
        learned.run_studies(list(studies.values()))
        for number, study in studies.items():
            for model in study.findings:
                self._record(part.segments[number], study, model)

    def _record(self, segment: Segment, study: Study, model: str) -> None:
        holdout = self._step.holdout
        r2, values = study.results(model)
        segment.metrics[f"{'holdout' if holdout else 'train'}_r2_{model}"] = r2
        if values and not r2 > 0:
            self._notes.add(
                f"the {model} model predicts {'held-out' if holdout else 'its'} rows no better "
                f"than their mean does, which leaves {quoted(values)} null.",
                segment.design.segment,
                f"an R² of {r2:.3f}",
            )
            return
        for method, found in values.items():
            if found is not None:
                segment.values[method] = segment.design.reported(found)
            else:
                self._notes.add(
                    f"{method!r} is null, since it needs a scikit-learn forest or an XGBoost "
                    f"model as the {model!r} estimator."
                )
