"""What the steps that prepare columns share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml import config
from polars_ml.core.formula import FormulaStep, Outputs, Row
from polars_ml.core.formula.evaluation import Evaluator
from polars_ml.core.formula.terms import Operand
from polars_ml.core.hooks import GroupOutputs
from polars_ml.core.step import Fitted, Rewriter
from polars_ml.core.tables import REAL, Table, Tables, table
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.intake import Intake
from polars_ml.data.schema import Schema, frame_of
from polars_ml.errors import quoted, warn
from polars_ml.numerics.arrays import ColumnViews, Indices, Matrix, Vector
from polars_ml.numerics.grouped import labels_of

SAMPLE_ROWS = 1 << 20
_MEASURED_VALUES = 1 << 21


class Preparation(Rewriter, FormulaStep):
    """A step that gives its columns back as Float64, under their own names and in their shape."""

    @property
    def intake(self) -> Intake:
        return replace(super().intake, takes_categories=False)

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        if features.categories and self.intake.one_hot:
            return super().expected_outputs(features, schema)
        outputs: dict[str, pl.DataType] = {}
        for name in features.columns:
            if name in features.lists:
                outputs[name] = pl.List(REAL)
            elif name in features.widths:
                outputs[name] = pl.Array(REAL, features.widths[name])
            else:
                outputs |= dict.fromkeys(features.names_in(name), REAL)
        return outputs

    def outputs(self, fitted: Fitted) -> Schema:
        return self.expected_outputs(fitted.features, {})


class Stateless(Preparation):
    """A preparation that learns nothing from the rows."""

    def learn(self, data: Dataset) -> Tables:
        return {}

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        if data.n_seen == 0:  # There is nothing to learn, so no rows are no obstacle.
            return pl.DataFrame(schema=self.expected_outputs(data.features, {})).get_columns()
        return super().fit_apply(data)

    def fit_apply_groups(self, data: Dataset, bounds: Indices) -> GroupOutputs:
        return self.fit_apply(data), np.ones(len(bounds) - 1, dtype=bool)


class ByStatistics(Preparation):
    """A preparation that learns a few statistics of each feature, as the columns of one table."""

    TABLES: ClassVar[tuple[Table]]

    @abstractmethod
    def statistics(self, values: pl.Expr) -> dict[str, pl.Expr]:
        """Each statistic of a feature's unweighted values, by its column in the table."""

    @abstractmethod
    def rewritten(self, row: Row, *statistics: list[Operand]) -> Outputs:
        """The formula, given each statistic of each feature."""

    def measure(self, data: Dataset) -> dict[str, Vector]:
        """The statistics: exact in memory, and from the dataset's sample in a stream."""
        rows = known_rows(data)
        columns = data.features.numeric
        wanted = self.statistics(pl.all())
        # A few columns at a time, since reading them may copy them.
        step = max(_MEASURED_VALUES // max(rows.height, 1), config.thread_count())
        parts = []
        for start in range(0, len(columns), step):
            floats = _nullable(data.features.subset(columns[start : start + step]).read(rows))
            parts.append([floats.select(each).to_numpy()[0] for each in wanted.values()])
        return dict(zip(wanted, np.hstack(parts), strict=True))

    def learn(self, data: Dataset) -> Tables:
        data.moments()  # The checks of the input come first.
        found = self.measure(data)
        names = data.features.names
        is_empty = np.asarray(np.isnan(list(found.values())).any(axis=0))
        if empty := list(compress(names, is_empty)):
            warn(f"column {quoted(empty)} has no values for {type(self).__name__} to learn from.")
        [learned] = self.TABLES
        return {learned.name: table(learned, feature=names, **found)}

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        learned = fitted.tables[self.TABLES[0].name].drop("feature")
        return self.rewritten(row, *(series.to_list() for series in learned))

    def fit_apply_groups(self, data: Dataset, bounds: Indices) -> GroupOutputs | None:
        if data.weights is not None or data.features.widths:
            return None
        floats = _nullable(data.whole[0])
        groups = floats.group_by(
            pl.Series("group", labels_of(bounds)).set_sorted(), maintain_order=True
        )
        wanted = self.statistics(pl.exclude("group")).values()
        found = [groups.agg(each).drop("group").to_numpy() for each in wanted]
        has_values = np.asarray(~np.isnan(found).any(axis=(0, 2)))
        return in_groups(self.rewritten, data, bounds, found), has_values


def in_groups(
    formula: Callable[..., Outputs], data: Dataset, bounds: Indices, statistics: list[Matrix]
) -> list[pl.Series]:
    """`formula(row, *statistics)`, where each row takes its own group's statistics (groups, d)."""
    sizes = np.diff(bounds)
    repeated = (each.repeat(sizes) for matrix in statistics for each in matrix.T)
    frame = _nullable([*data.whole[0], *repeated])
    own, *others = np.reshape(frame.columns, (1 + len(statistics), -1)).tolist()
    row = Row(Features(tuple(own), {}))
    outputs = formula(row, *([row[name] for name in names] for names in others))
    columns = Evaluator(outputs, dict.fromkeys(own, REAL))(frame)
    return [column.alias(name) for column, name in zip(columns, data.features.names, strict=True)]


def known_rows(data: Dataset) -> pl.DataFrame:
    """All the rows if they are in memory, and else the sample that a stream has kept."""
    return data.frame() if data.in_memory else data.sample_frame(SAMPLE_ROWS)


def _nullable(columns: ColumnViews) -> pl.DataFrame:
    return frame_of(pl.Series(str(j), x, nan_to_null=True) for j, x in enumerate(columns))
