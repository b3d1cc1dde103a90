"""The linear methods in every segment, from the passes over the data to their results."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from polars_ml.data.dataset import Dataset
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Matrix, Vector
from polars_ml.progress import track
from polars_ml.steps.drivers import bootstrap, cautions, missing, refusals
from polars_ml.steps.drivers.all_rows import AllRows
from polars_ml.steps.drivers.coefficients import (
    Influence,
    coefficients,
    directions,
    sandwich_sums,
    undecided,
)
from polars_ml.steps.drivers.design import designs_of, totals_by_segment
from polars_ml.steps.drivers.design_effect import design_effects
from polars_ml.steps.drivers.grouping import Grouping
from polars_ml.steps.drivers.kernels.cases import Cases, Respondents
from polars_ml.steps.drivers.kernels.gaps import Information
from polars_ml.steps.drivers.linear import Draw, LinearFit
from polars_ml.steps.drivers.logistic import LogisticFit
from polars_ml.steps.drivers.methods import METHODS, of_model
from polars_ml.steps.drivers.report import Segment
from polars_ml.steps.drivers.rows import Reader
from polars_ml.steps.drivers.sampling import Samples
from polars_ml.steps.drivers.summary import summarize

if TYPE_CHECKING:
    from polars_ml.steps.drivers.step import KeyDrivers

# Each segment draws all the respondents if they are shared, so many segments draw their own.
_MOST_JOINT_SEGMENTS = 100


class Regressions:
    """The linear methods for one target, or one of its classes, in every segment.

    Making it measures the moments. `fit` then fills in the segments.
    """

    def __init__(
        self,
        step: "KeyDrivers",
        data: Dataset,
        reader: Reader,
        grouping: Grouping,
        notes: cautions.Cautions,
    ) -> None:
        self._step = step
        self._data = data
        self._notes = notes
        self._methods = of_model(None, step.method_names)
        self.reader = reader
        self.summary = summarize(data, reader)
        designs = designs_of(self.summary, reader, grouping)
        refusals.refuse_unusable(data, reader, self.summary, designs)
        refusals.refuse_long_work(step, reader, designs)
        cautions.check_losses(data, reader, self.summary, notes)
        # The segments that allow a fit.
        self.designs = {
            number: design
            for number, design in enumerate(designs)
            if cautions.can_fit(design, reader.target.name, notes)
        }
        self.imputers = self._fit_imputers()
        self.designs |= {number: each.design for number, each in self.imputers.items()}
        self.segments = [Segment(self.designs.get(n, own)) for n, own in enumerate(designs)]
        self.samples = Samples(data, reader, self.summary, step.seed)
        for number, segment in enumerate(self.segments):
            segment.resampled_with = number
            if reader.weights is not None and segment.design.n_rows:
                segment.metrics["n_effective"] = segment.design.n_effective
            if number in self.imputers:
                segment.metrics["n_complete"] = self.summary.n_complete[number]

    def _fit_imputers(self) -> dict[int, missing.Imputer]:
        gappy = {number: design for number, design in self.designs.items() if design.has_gaps}
        few = cautions.FEW_ANSWERS
        doubtful = {n: design for n, design in gappy.items() if self.summary.n_complete[n] < few}
        counts = missing.answered_together(self._data, self.reader, doubtful)
        apart = {
            number: pair
            for number, own in counts.items()
            if (pair := cautions.never_together(gappy[number], own, self._notes))
        }
        if apart and len(apart) == len(self.designs):
            first, second = next(iter(apart.values()))
            raise InputError(
                f"drivers {first!r} and {second!r} are never answered together, or by under three "
                "rows, so nothing tells how much they overlap",
                "leave one of them out, or pass `by=` the column that tells who was asked which.",
            )
        for number in apart:
            del gappy[number], self.designs[number]
        imputers = missing.fit_imputers(self._data, self.reader, gappy)
        for imputer in imputers.values():
            if not imputer.has_converged:
                self._notes.add(
                    "so much is missing that the estimate did not settle. Leave out the drivers "
                    "with the fewest answers.",
                    imputer.design.segment,
                )
        return imputers

    def fit(self) -> None:
        """Fill in all but the learned methods."""
        step = self._step
        if step.logistic or step.bootstrap or step.respondent is not None:
            self._fit_in_memory()
        else:
            self._fit_in_passes()
        if self._data.for_model or step.bootstrap:
            keys = [n for n in step.inspects(self._data.schema) if n in self._data.roles]
            cautions.check_keys(self.samples, self.designs, keys, self._notes)

    def _numbers(self) -> Iterable[int]:
        if len(self.designs) > 1:
            return track(self.designs, "Segments", len(self.designs))
        return self.designs

    def _fit_in_passes(self) -> None:
        """Fit from the moments, with one more pass for design-based errors."""
        with_errors: dict[int, LinearFit] = {}
        for number in self._numbers():
            fit = self._least_squares(number)
            self._estimate(self.segments[number], fit)
            if self._needs_errors(fit, fit.design.n_rows):
                with_errors[number] = fit
        sandwiches: dict[int, Matrix] = {}
        if self.reader.weights is not None:
            sums = {n: (fit.design, Influence(fit).summed) for n, fit in with_errors.items()}
            sandwiches = totals_by_segment(self._data, self.reader, sums)
        for number, fit in with_errors.items():
            information = self._information(number)
            self._add_errors(number, fit, sandwiches.get(number), fit.design.n_rows, information)

    def _fit_in_memory(self) -> None:
        """Fit under the options that need all the rows at once."""
        frame = self._data.frame()
        every = AllRows(frame, self.reader, self.summary.n_rows)
        if self._step.logistic:
            outcomes = self.reader.target.read(frame)[np.concatenate(every.chosen)]
            refusals.require_two_outcomes(self._step.target, outcomes, self.summary)
            del outcomes  # The fits need the memory.
        is_joint = self._step.bootstrap and len(self.designs) <= _MOST_JOINT_SEGMENTS
        shared = every.shared_units() if is_joint else None
        for number in self._numbers():
            self._fit_from_rows(number, every, shared)

    def _fit_from_rows(self, number: int, every: AllRows, shared: Respondents | None) -> None:
        """One segment. Its fit may hold rows, so only the results are kept."""
        step = self._step
        segment = self.segments[number]
        design = segment.design
        chosen = every.chosen[number]
        units = every.units(chosen)
        n_units = design.n_rows if units is None else units.total
        if units is not None:
            segment.metrics["n_respondents"] = n_units
        cases = every.cases(chosen, design)
        if step.logistic or step.bootstrap:  # These make many passes.
            cases = cases.cached()
        weights = design.scaled_weights(every.weights, chosen)
        fit = (
            self._logistic(number, cases, weights) if step.logistic else self._least_squares(number)
        )
        self._estimate(segment, fit)
        if units is not None and fit.extra_terms.any():
            excess = design_effects(self._least_squares(number), cases, units) - 1
            for name in segment.chance:  # It concerns the errors, which a last entrant gains from.
                last = fit.chance(replace(METHODS[name], position=1.0))
                segment.chance[name] = segment.chance[name] + excess * last
        needs_errors = self._needs_errors(fit, n_units)
        information = self._information(number) if needs_errors or step.bootstrap else None
        if needs_errors:
            is_plain = weights is None and units is None
            sums = None if is_plain else sandwich_sums(fit, *fit.independent(cases, weights, units))
            self._add_errors(number, fit, sums, n_units, information)
        if not step.bootstrap:
            return
        if n_units < 2:  # Its resamples would all be the same, and claim perfect certainty.
            message = "one respondent cannot be resampled, so intervals are null."
            self._notes.add(message, design.segment)
            return
        shape = (cases.width, len(cases))
        if shared is not None:
            units = Respondents(shared.numbers[chosen], shared.total)
            shape = (self.summary.spread.count.shape[1] + 1, len(shared.numbers))
            segment.resampled_with = -1
        draw = Draw(cases, weights, units, segment.values.get("lmg"), information)
        draws = bootstrap.scored(
            bootstrap.resample(fit, draw, step.bootstrap, shape), segment.chance
        )
        segment.intervals = {name: bootstrap.intervals(own) for name, own in draws.items()}
        if self._data.for_model and step.first_choice in draws:
            segment.share_draws = draws[step.first_choice][1].astype(np.float32)

    def _least_squares(self, number: int) -> LinearFit:
        imputer = self.imputers.get(number)
        return LinearFit(self.designs[number], self._methods, self._step.seed, imputer)

    def _logistic(self, number: int, cases: Cases, weights: Vector | None) -> LinearFit:
        step = self._step
        design = self.designs[number]
        imputer = self.imputers.get(number)
        fit = LogisticFit(design, self._methods, step.seed, imputer, cases, weights, step.bootstrap)
        if fit.is_separated:
            self._notes.add(
                f"the drivers separate some outcomes of {step.target!r} perfectly, so "
                "coefficients, `std_coef` and `johnson` mean little. `lmg` still holds.",
                design.segment,
            )
        return fit

    def _estimate(self, segment: Segment, fit: LinearFit) -> None:
        design = fit.design
        values, error = fit.estimate()
        segment.values = {name: design.reported(own) for name, own in values.items()}
        segment.chance = {name: fit.chance(METHODS[name]) for name in values}
        segment.metrics |= fit.metrics()
        if "lmg" in values:
            segment.values["lmg_error"] = design.reported(error)
            segment.metrics["lmg_error"] = error.max()
        segment.directions = directions(fit, design.n_rows, None)
        segment.is_clear = cautions.beats_chance(fit)
        cautions.check_base(design, segment.metrics, self._notes)
        cautions.check_events(design, self.summary, self._step.target, self._notes)
        cautions.check_terms(fit, self._notes)

    def _needs_errors(self, fit: LinearFit, n_units: int) -> bool:
        return self._data.for_model or bool(undecided(fit, n_units).any())

    def _information(self, number: int) -> Information | None:
        if (imputer := self.imputers.get(number)) is None:
            return None
        rows = self.samples.rows
        chosen = self.samples.chosen(number, missing.INFORMATION_ROWS)
        weights = np.ones(len(chosen)) if rows.weights is None else rows.weights[chosen]
        return imputer.information(imputer.design.standardized(rows, chosen), weights)

    def _add_errors(
        self,
        number: int,
        fit: LinearFit,
        sandwich: Matrix | None,
        n_units: int,
        information: Information | None,
    ) -> None:
        segment = self.segments[number]
        offset, factor = fit.target_scale
        segment.at_means = offset + factor * fit.coefs[0]
        segment.coefficients = coefficients(fit, sandwich, n_units, information)
        segment.directions = directions(fit, n_units, segment.coefficients["p_value"])
