"""The step contract: what a step declares, and what a fitted step is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import polars as pl

from polars_ml.core.baseline import BASELINE_TABLES, baseline_tables
from polars_ml.core.feature_tables import FEATURE_TABLES, feature_tables, features_from
from polars_ml.core.hooks import InputHooks, OutputHooks
from polars_ml.core.options import Options
from polars_ml.core.tables import MODEL_METRICS, Table, Tables, metrics_table, table
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.intake import Doubt, Intake
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError, quoted
from polars_ml.numerics.arrays import Vector

# From a frame that has the step's features to its output columns.
Applier: TypeAlias = Callable[[pl.DataFrame], list[pl.Series]]


class Step(Options, InputHooks, ABC):
    """The options of one analysis. Fitting gives a `Fitted`, and never changes the step."""

    # The step's own tables. Every step also has `model_metrics` and `model_features`.
    TABLES: ClassVar[tuple[Table, ...]] = ()
    # The options that name a column with a role, such as "weights" or "target", or a list of them.
    ROLES: ClassVar[tuple[str, ...]] = ()
    # What it adds to `model.plot`.
    CHARTS: ClassVar[tuple[Any, ...]] = ()
    # Its methods that a model offers as its own. Each takes the `Chain` up to the step, first.
    METHODS: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:

        @property
        def columns(self) -> Columns | None:
            """Each step declares this field, as its last positional argument."""

    @abstractmethod
    def learn(self, data: Dataset) -> Tables:
        """Compute the step's tables, by name. Those left out get their defaults, or are empty."""

    def headline(self, fitted: "Fitted") -> str:
        """The figures that a reader wants first, in a line."""
        return ""

    def cannot_stream(self, features: Features) -> str | None:
        """Why this step needs all its rows in memory, if it does."""
        return None

    # The rest of the class is for the library to call.

    def roles(self) -> dict[str, str]:
        """The columns with a role, by option. Those of a list are `by`, `by[1]`, `by[2]`…"""
        roles = {}
        for role in self.ROLES:
            given = getattr(self, role)
            names = given if isinstance(given, list | tuple) and role != "weights" else [given]
            for place, name in enumerate(names):
                if name is not None:
                    roles[f"{role}[{place}]" if place else role] = name
        return roles

    @classmethod
    def table_schemas(cls) -> dict[str, Table]:
        """All the step's tables, without their `step` column."""
        tables = (MODEL_METRICS, *FEATURE_TABLES, *BASELINE_TABLES, *cls.TABLES)
        return {each.name: each for each in tables}

    def fit_to(self, data: Dataset) -> "Fitted":
        """Learn the tables, and pair them with these options and the columns that were used."""
        used: dict[str, Any] = {"columns": list(data.features.columns)}
        return Fitted(replace(self, **used), self.completed(self.learn(data), data))

    def completed(self, learned: Tables, data: Dataset) -> dict[str, pl.DataFrame]:
        """The tables that were learned, with those that every step has, and the rest empty."""
        if not isinstance(learned, Mapping) or learned.keys() - self.table_schemas().keys():
            given = quoted(learned) if isinstance(learned, Mapping) else repr(learned)
            raise InputError(
                f"`{type(self).__name__}.learn` must return a dict of its declared tables, by "
                f"name, but gave {given}",
                "list each `Table` in the class's `TABLES`.",
            )
        moments = data.moments()
        n_rows = int(moments.by_column.count.max(initial=0)) if data.intake.by_column else None
        found = {
            "model_metrics": metrics_table(n_rows or moments.n_rows, moments.n_seen),
            **feature_tables(data),
            **(baseline_tables(data) if data.for_model else {}),
            **learned,
        }
        return {
            name: found[name] if name in found else table(schema)
            for name, schema in self.table_schemas().items()
        }


class Analysis(Step):
    """A step whose verb gives a table. It ends a model."""

    @abstractmethod
    def result_schema(self, features: Features) -> Schema:
        """The schema of the verb's table, known before any row is read."""

    @abstractmethod
    def result(self, data: Dataset) -> pl.DataFrame:
        """The verb's table. A lazy verb fills any column that it lacks with nulls."""


class Transformer(Step, OutputHooks):
    """A step that adds columns to a frame."""

    @abstractmethod
    def outputs(self, fitted: "Fitted") -> Schema:
        """The columns that it writes."""

    @abstractmethod
    def applier(self, fitted: "Fitted") -> Applier:
        """A function that computes the outputs from the fitted tables. It is thread-safe."""

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        """The verb's columns, if they are not simply what the fitted step gives on its rows."""
        return self.applier(self.fit_to(data))(data.frame())


class Rewriter(Transformer):
    """A step that prepares columns for the steps after it. Its outputs replace its features.

    They come out of `transform` only if the model ends with such a step.
    """

    # Whether its outputs still are the user's own values, so that profiles and drift use them.
    CLEANS: ClassVar[bool] = False
    # Whether it only applies its `feature_scaling`, which a chart's axis can then undo.
    RESCALES: ClassVar[bool] = False

    @property
    def intake(self) -> Intake:
        return Intake(by_column=True, doubts=Doubt.KEY | Doubt.CODE | Doubt.TOTALS)

    def consumes(self, features: Features) -> tuple[str, ...]:
        return features.columns

    def passes_on(
        self, features: Features, outputs: Schema, inherited: list[str] | None
    ) -> list[str] | None:
        """It does not narrow the next step's choice."""
        if inherited is None:
            return None
        gone = set(features.columns) - outputs.keys()
        added = [name for name in outputs if name not in features.columns]
        return [name for name in inherited if name not in gone] + added


@dataclass(frozen=True, eq=False)
class Fitted:
    """A step's options and its tables. Everything else about it is derived from those."""

    step: Step
    tables: Tables
    absorbed: "Fitted | None" = None  # Only while being applied: see `Chain`.

    @cached_property
    def features(self) -> Features:
        """The features that it was fitted on."""
        return features_from(self.tables["model_features"])

    @cached_property
    def outputs(self) -> Schema:
        """The columns that the step writes."""
        return self.step.outputs(self) if isinstance(self.step, Transformer) else {}

    @cached_property
    def consumed(self) -> tuple[str, ...]:
        """The columns that those replace."""
        return self.step.consumes(self.features) if isinstance(self.step, Transformer) else ()

    @cached_property
    def compute(self) -> Applier:
        """The function from a frame to the output columns."""
        if not isinstance(self.step, Transformer):
            raise TypeError(f"{type(self.step).__name__} adds no columns")
        return self.step.applier(self)

    def vector(self, table: str, column: str) -> Vector:
        """A column of one of its tables, as floats with NaN for null."""
        return np.array(self.tables[table].get_column(column).to_numpy(), dtype=np.float64)

    def metric(self, name: str, segment: str | None = None) -> float | None:
        """One figure from `model_metrics`."""
        rows = self.tables["model_metrics"].iter_rows()
        return next((value for part, key, value in rows if (part, key) == (segment, name)), None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel to a worker as options and tables, without what was derived from them."""
        return Fitted, (self.step, self.tables, self.absorbed)
