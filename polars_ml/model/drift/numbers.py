"""Compare numeric inputs: their means, spreads, gaps and distributions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl

from polars_ml.core.baseline import PROBABILITIES, split_inputs
from polars_ml.core.step import Fitted, Rewriter
from polars_ml.data import checks
from polars_ml.data.features import Features, as_floats
from polars_ml.model.drift.monitor import Monitor, cautious_t_test
from polars_ml.model.drift.table import Figures
from polars_ml.numerics.arrays import ColumnViews, Matrix, Vector
from polars_ml.numerics.distribution import SortedColumn, WeightSums, cuts_around
from polars_ml.numerics.moments import FUSED_MIN_VALUES, Moments
from polars_ml.numerics.significance import share_test

_Columns: TypeAlias = tuple[ColumnViews, int]


class _NumberSums(NamedTuple):
    moments: Moments
    fourth_powers: Vector  # Of the gaps from each batch's own mean.
    at_most: Matrix  # (d, cuts): the weight up to each cut.


@dataclass(frozen=True)
class _Training:
    """Each feature in the training rows."""

    mean: Vector
    std: Vector
    kurtosis: Vector
    missing_share: Vector
    n_rows: Vector  # Effective, with or without the feature.


@dataclass
class NumberMonitor(Monitor[_Columns, _NumberSums]):
    """The numeric inputs that one step was the first to take."""

    fitted: Fitted
    features: Features

    @classmethod
    def of(cls, fitted: Fitted, inputs: Features) -> list[Self]:
        """A monitor for the numbers among these inputs, if there are any."""
        numbers, _ = split_inputs(inputs)
        return [cls(fitted, numbers)] if numbers.columns else []

    def read(self, raw: pl.DataFrame, cleaned: pl.DataFrame, weights: Vector | None) -> _Columns:
        _ = self._cuts  # Made here, since that uses Polars.
        return self.features.read(cleaned), len(cleaned)

    @np.errstate(over="ignore", invalid="ignore")
    def summarize(self, arrays: _Columns, weights: Vector | None) -> _NumberSums:
        columns, n = arrays
        moments = checks.measured(self.features.names, False, (columns, n, weights))
        means = moments.by_column.mean
        fourth_powers = np.empty(len(columns))
        for j, column in enumerate(columns):
            squares = column - means[j]
            np.square(squares, out=squares)
            if moments.by_column.count[j] < n:
                np.fmax(squares, 0.0, out=squares)
            fourth_powers[j] = squares @ (squares if weights is None else squares * weights)
        return _NumberSums(moments, fourth_powers, self._at_most(columns, n, weights))

    def _at_most(self, columns: ColumnViews, n: int, weights: Vector | None) -> Matrix:
        if not self._cuts.size:
            return self._cuts
        if n * len(columns) >= FUSED_MIN_VALUES:
            from polars_ml.numerics.counting import weights_at_most

            return weights_at_most(columns, n, weights, self._cuts)
        pairs = zip(columns, self._cuts, strict=True)
        return np.array([SortedColumn(x, weights).weight_at_most(cuts) for x, cuts in pairs])

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def compare(self, weights: WeightSums, summary: _NumberSums) -> list[Figures]:
        names = self.features.names
        before = self._training(weights)
        own = summary.moments.by_column
        # Without a baseline, the step's figures are from the rows that it used.
        is_by_column = self._has_baseline or isinstance(self.fitted.step, Rewriter)
        now = own if is_by_column else summary.moments.complete
        m = before.n_rows * (1 - before.missing_share if self._has_baseline else 1.0)
        n = now.count * self.efficiency(weights)
        std = np.where(now.count > 1, now.std(), np.nan)

        # A feature that was constant has no scale: any move is an infinite shift.
        moved = np.where(now.mean == before.mean, 0.0, (now.mean - before.mean) / before.std)
        mean_p = cautious_t_test(now.mean - before.mean, [before.std**2, std**2], m, n)

        # Variances are means too, of squared gaps, whose own variance follows from the kurtosis.
        widened = np.where(std == before.std, 0.0, std / before.std - 1)
        of_squares = [
            np.fmax(before.kurtosis - 1, 1.0) * before.std**4,  # It is 0 for an even yes and no.
            np.maximum(summary.fourth_powers / own.weight - own.variance(0) ** 2, 0.0),
        ]
        std_p = cautious_t_test(std**2 - before.std**2, of_squares, m, n)

        missing = 1 - own.count / weights.count
        n_all = np.array(weights.count * self.efficiency(weights))
        missing_p = share_test(before.missing_share, before.n_rows, missing, n_all)
        gone = missing - before.missing_share
        figures = [
            Figures("mean", before.mean, now.mean, moved, mean_p, names),
            Figures("std", before.std, std, widened, std_p, names),
            Figures("missing_share", before.missing_share, missing, gone, missing_p, names),
        ]
        if self._has_baseline:
            sampled = as_floats(self._rows("input_summary")["n_sampled"]) * self.efficiency(weights)
            figures.append(
                self._distribution(summary.at_most, sampled * (1 - before.missing_share), n)
            )
        return figures

    def _distribution(self, at_most: Matrix, m: Vector, n: Vector) -> Figures:
        """The two-sample Kolmogorov-Smirnov statistic, on the stored quantiles and either side.

        Each cut is a test of two shares. Bonferroni's bound on the one that differs most holds
        with ties too, and is near Kolmogorov's when the cuts are so few.
        """
        quantiles = self._quantiles("value")
        training = np.hstack([self._quantiles("share_below"), self._quantiles("share_at_most")])
        current = at_most[:, :-1] / at_most[:, -1:]
        widest = np.nan_to_num(np.abs(current - training)).argmax(axis=1)
        rows = np.arange(len(widest))
        first = training[rows, widest]
        second = current[rows, widest]
        n_cuts = 2 + np.count_nonzero(np.diff(quantiles), axis=1)
        p_values = np.minimum(share_test(first, m, second, n) * n_cuts, 1.0)
        where = quantiles[rows, widest % len(PROBABILITIES)]
        names = self.features.names
        return Figures(
            "distribution", first, second, second - first, p_values, names, quantile=where
        )

    def _training(self, weights: WeightSums) -> _Training:
        described = self._rows("model_features")
        source = self._rows("input_summary") if self._has_baseline else described
        mean, std, missing = (as_floats(source[name]) for name in ("mean", "std", "missing_share"))
        if not self._has_baseline:
            # No kurtosis exceeds the number of rows, so a narrower spread is never marked.
            n_rows = np.full(len(mean), self.rows_used * self.efficiency(weights))
            return _Training(mean, std, n_rows, missing, n_rows)
        n_rows = as_floats(source["n_rows"]) * self.efficiency(weights)
        # The sample may have missed the few rows that make most of the variance.
        furthest = np.fmax(as_floats(described["max"]) - mean, mean - as_floats(described["min"]))
        kurtosis = np.fmax(as_floats(source["kurtosis"]), (furthest / std) ** 4 / n_rows)
        return _Training(mean, std, kurtosis, missing, n_rows)

    @property
    def _has_baseline(self) -> bool:
        """A model from a format 1 store has none."""
        return len(self.fitted.tables["input_summary"]) > 0

    @cached_property
    def _cuts(self) -> Matrix:
        if not self._has_baseline:
            return np.empty((len(self.features.names), 0))
        return cuts_around(self._quantiles("value"))

    def _quantiles(self, column: str) -> Matrix:
        return as_floats(self._rows("input_quantiles")[column]).reshape(-1, len(PROBABILITIES))

    def _rows(self, name: str) -> pl.DataFrame:
        rows = self.fitted.tables[name]
        return rows.filter(rows["feature"].is_in(self.features.names))
