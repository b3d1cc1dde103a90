"""Each segment's results, and the tables that they make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from polars_ml.core.tables import MODEL_METRICS, TEXT, table
from polars_ml.data.schema import Schema
from polars_ml.numerics.arrays import Indices, Matrix, Vector
from polars_ml.steps.drivers import tables
from polars_ml.steps.drivers.design import Design
from polars_ml.steps.drivers.grouping import Grouping
from polars_ml.steps.drivers.linear import Values
from polars_ml.steps.drivers.methods import METHODS

# The columns that an interval is widened to hold.
_ESTIMATES = {"value": "", "share": "share_", "rank": "rank_"}


@dataclass
class Segment:
    """What is known of one segment. Whatever is absent becomes null."""

    design: Design
    metrics: dict[str, float] = field(default_factory=dict)
    directions: Vector | None = None
    is_clear: bool = True  # False if its regression does no better than chance.
    values: Values = field(default_factory=dict)  # By method, and "lmg_error".
    chance: Values = field(default_factory=dict)  # By method: what extra terms gain by chance.
    intervals: dict[str, Values] = field(default_factory=dict)  # By method, then column.
    coefficients: Values = field(default_factory=dict)
    at_means: float = np.nan  # The score at the means of the design's terms.
    share_draws: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    resampled_with: int = 0  # The same for segments whose resamples draw the same units.


@dataclass(frozen=True)
class Report:
    """The segments in order, and what it takes to name and rank their drivers."""

    segments: Sequence[Segment]
    grouping: Grouping
    labels: Mapping[str, str] | None
    ranked_by: str

    @property
    def drivers(self) -> list[str]:
        """The names of those that get a share."""
        return self.grouping.drivers

    def named(self, numbers: Indices) -> dict[str, pl.Series]:
        """The columns `driver` and `label`, for drivers given by number."""
        labels = [None if self.labels is None else self.labels.get(n, n) for n in self.drivers]
        return {
            "driver": pl.Series(self.drivers).gather(numbers),
            "label": pl.Series(labels, dtype=TEXT).gather(numbers),
        }

    def rankings(self, schema: Schema) -> pl.DataFrame:
        """`driver_rankings`, or the columns of it that are in the schema."""
        segments = self.segments
        columns = self._with_intervals(self.ranked_by)
        for name in METHODS.keys() & schema.keys():
            values = self._stacked([each.values.get(name) for each in segments])
            columns[name] = METHODS[name].reported(values)
        columns["lmg_error"] = self._stacked([each.values.get("lmg_error") for each in segments])
        columns["direction"] = self._stacked([each.directions for each in segments])
        columns["mean"] = self._stacked([_means(each.design) for each in segments])
        figures = {
            "r2": [each.metrics.get("r2", np.nan) for each in segments],
            "n_rows": [each.design.n_rows for each in segments],
            "n_respondents": [each.metrics.get("n_respondents", np.nan) for each in segments],
        }
        for name, own in figures.items():
            columns[name] = np.repeat(np.array(own, dtype=np.float64), len(self.drivers))
        ranked_by = pl.Series([self.ranked_by] * columns["rank"].size)
        return self._by_rank(schema, columns, ranked_by=ranked_by)

    def importance(self, methods: Sequence[str]) -> pl.DataFrame:
        """`driver_importance`: by segment, then method, then rank."""
        parts = [self._with_intervals(method) for method in methods]
        columns = {name: np.stack([part[name] for part in parts], axis=1) for name in parts[0]}
        numbers = np.tile(np.arange(len(methods)).repeat(len(self.drivers)), len(self.segments))
        method = pl.Series(methods).gather(numbers)
        return self._by_rank(tables.DRIVER_IMPORTANCE, columns, method=method)

    def coefficients(self) -> pl.DataFrame:
        """`driver_coefficients`, for the segments that could be fitted."""
        fitted = [each for each in self.segments if each.coefficients]
        owners = dict(enumerate(self.drivers))
        columns: dict[str, Any] = {"segment": [], "term": [], "driver": []}
        for design in (each.design for each in fitted):
            columns["segment"] += [design.segment] * (1 + len(design.terms))
            columns["term"] += ["intercept", *design.terms]
            columns["driver"] += [None, *map(owners.get, design.runs.owners.tolist())]
        for name in fitted[0].coefficients if fitted else ():
            columns[name] = np.concatenate([each.coefficients[name] for each in fitted])
        return table(tables.DRIVER_COEFFICIENTS, **columns)

    def metrics(self, counts: Sequence[tuple[str | None, str, float]]) -> pl.DataFrame:
        """`model_metrics`: the counts of rows, and then each segment's figures."""
        own = ((s.design.segment, *item) for s in self.segments for item in s.metrics.items())
        columns = map(list, zip(*counts, *own, strict=True))
        return table(MODEL_METRICS, **dict(zip(MODEL_METRICS, columns, strict=True)))

    def scored(self, method: str) -> Values:
        """A method's `value`, `share` and `rank` (segments, k)."""
        values = self._stacked([each.values.get(method) for each in self.segments])
        chance = np.nan_to_num(self._stacked([each.chance.get(method) for each in self.segments]))
        return dict(zip(_ESTIMATES, METHODS[method].score(values, chance), strict=True))

    def _with_intervals(self, method: str) -> Values:
        columns = self.scored(method)
        for name in ("low", "high", *tables.INTERVALS):
            found = [each.intervals.get(method, {}).get(name) for each in self.segments]
            columns[name] = self._stacked(found)
        for name, prefix in _ESTIMATES.items():
            columns[f"{prefix}low"] = np.minimum(columns[f"{prefix}low"], columns[name])
            columns[f"{prefix}high"] = np.maximum(columns[f"{prefix}high"], columns[name])
        return columns

    def _stacked(self, rows: Sequence[Matrix | None]) -> Matrix:
        unknown = np.full(len(self.drivers), np.nan)
        return np.array([unknown if row is None else row for row in rows])

    def _by_rank(self, schema: Schema, columns: Values, **texts: pl.Series) -> pl.DataFrame:
        """A table from arrays (segments, …, drivers), with each run of drivers in order of rank."""
        order = np.argsort(columns["rank"], axis=-1, kind="stable")
        cells = order.ravel() + np.arange(0, order.size, order.shape[-1]).repeat(order.shape[-1])
        labels = pl.Series([each.design.segment for each in self.segments], dtype=TEXT)
        texts["segment"] = labels.gather(cells // order[0].size)
        texts |= self.named(order.ravel())
        return pl.DataFrame(
            texts[name].alias(name)
            if name in texts
            else pl.Series(name, columns[name].take(cells), nan_to_null=True).cast(dtype)
            for name, dtype in schema.items()
        )


def _means(design: Design) -> Matrix:
    is_numeric = design.is_numeric[: design.n_drivers]
    return np.where(is_numeric, design.topline[design.drivers.starts], np.nan)
