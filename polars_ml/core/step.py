"""What a step provides, and what a fitted step is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
import polars as pl

from polars_ml.core.tables import (
    MODEL_FEATURES,
    MODEL_METRICS,
    Table,
    Tables,
    features_from,
    features_table,
    table,
)
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features, Schema, frame_of
from polars_ml.errors import InputError
from polars_ml.numerics.arrays import Indices, Mask, Vector
from polars_ml.numerics.moments import Moments, Spread

# From a frame that has the step's features to its output columns.
Applier: TypeAlias = Callable[[pl.DataFrame], list[pl.Series]]
GroupOutputs: TypeAlias = tuple[list[pl.Series], Mask]


@dataclass(frozen=True, eq=False, repr=False)
class Step(ABC):
    """The options of one analysis. Fitting gives a `Fitted`, and never changes the step."""

    # The step's own tables. Every step also has `model_metrics` and `model_features`.
    TABLES: ClassVar[tuple[Table, ...]] = ()
    # The options that name a column with a role, such as "weights" or "target".
    ROLES: ClassVar[tuple[str, ...]] = ()
    TAKES_CATEGORIES: ClassVar[bool] = False
    # Whether a streamed fit can save a pass if an earlier one has kept a sample of the rows.
    USES_SAMPLE: ClassVar[bool] = False
    # Every kind of step, by class name, for loading from a store.
    KINDS: ClassVar[dict[str, type["Step"]]] = {}

    if TYPE_CHECKING:

        @property
        def columns(self) -> Columns | None:
            """Each step declares this field, as its last positional argument."""

    def __init_subclass__(cls) -> None:
        Step.KINDS[cls.__name__] = cls

    def __post_init__(self) -> None:
        """Check the options that steps share. A switch such as "no" would count as on."""
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(field.default, bool) and not isinstance(value, bool | np.bool_):
                raise InputError(f"`{field.name}` must be True or False, got {value!r}")
            if field.name == "prefix" and not isinstance(value, str):
                raise InputError(f"`prefix` must be text, got {value!r}")

    @abstractmethod
    def learn(self, data: Dataset) -> Tables:
        """Compute `model_metrics` and the step's own tables. Those left out will be empty."""

    def roles(self) -> dict[str, str]:
        """The columns with a role, by the option that names them."""
        return {role: name for role in self.ROLES if (name := getattr(self, role)) is not None}

    def choose(self, columns: list[str], schema: Schema) -> list[str]:
        """The columns to use, given those named or chosen by default."""
        return columns

    def inspects(self, schema: Schema) -> list[str]:
        """Columns without a role that fitting looks at, for the sake of a warning."""
        return []

    def cannot_stream(self, features: Features) -> str | None:
        """Why this step needs all its rows in memory, if it does."""
        return None

    def needs_cross(self, features: Features) -> bool:
        """Whether it will ask for cross-products, which an earlier pass may then measure."""
        return False

    def headline(self, fitted: "Fitted") -> str:
        """The figures that a reader wants first, in a line."""
        return ""

    def spread(self, moments: Moments) -> Spread:
        """The part of the moments that describes the rows this step used."""
        return moments.complete

    @classmethod
    def table_schemas(cls) -> dict[str, Table]:
        """All the step's tables, without their `step` column."""
        return {each.name: each for each in (MODEL_METRICS, MODEL_FEATURES, *cls.TABLES)}

    def fit_to(self, data: Dataset) -> "Fitted":
        """Learn the tables, and pair them with these options and the columns that were used."""
        learned = dict(self.learn(data))
        if "model_features" not in learned:
            moments = data.moments()
            learned["model_features"] = features_table(data.features, moments, self.spread(moments))
        tables = {
            name: learned[name] if name in learned else table(schema)
            for name, schema in self.table_schemas().items()
        }
        used: dict[str, Any] = {"columns": list(data.features.columns)}
        return Fitted(replace(self, **used), tables)

    def options(self) -> dict[str, Any]:
        """The options as JSON values, which `from_options` reads back."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """The step that had these options."""
        return cls(**options)

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, skip: tuple[str, ...] = ()) -> str:
        """The call that makes this step, without the options left at their defaults."""
        options = self.options()
        shown = [
            _brief(value) if field.default is MISSING else f"{field.name}={_brief(value)}"
            for field in fields(self)
            if field.name not in skip and (value := options[field.name]) != _plain(field.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    """The value's repr, with a long run of whole numbers as a range."""
    is_long = isinstance(value, list) and len(value) > 4 and isinstance(value[0], int)
    if is_long and value == list(run := range(value[0], value[0] + len(value))):
        return repr(run)
    return repr(value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else repr(value)


class Analysis(Step):
    """A step whose result is a table. It adds no columns, and ends a model."""

    @abstractmethod
    def result_schema(self, features: Features) -> Schema:
        """The schema of the verb's table, known before any row is read."""

    @abstractmethod
    def result(self, data: Dataset) -> pl.DataFrame:
        """The verb's table."""


class Transformer(Step):
    """A step that adds columns to a frame, or rewrites them."""

    # Whether a row's outputs depend on that row alone, so that applying it can stream.
    ROW_WISE: ClassVar[bool] = True

    @abstractmethod
    def outputs(self, features: Features, schema: Schema) -> Schema:
        """The columns that a fit to a frame of this schema will write, as far as is known."""

    @abstractmethod
    def applier(self, fitted: "Fitted") -> Applier:
        """A function that computes the outputs from the fitted tables. It is thread-safe."""

    def fitted_outputs(self, fitted: "Fitted") -> Schema:
        """The columns that the applier returns."""
        return self.outputs(fitted.features, {})

    def require_known_outputs(self, schema: Schema) -> None:
        """Raise if `outputs` depends on the rows, which a lazy verb cannot wait for."""

    def check_promise(self, promised: Schema, columns: list[pl.Series]) -> None:
        """Raise if the rows gave other columns than a query's schema has promised."""

    def consumes(self, features: Features) -> tuple[str, ...]:
        """The columns that leave the frame, or that an output of the same name replaces."""
        return ()

    def also_reads(self, schema: Schema) -> list[str]:
        """The columns besides the features that the applier reads from such a frame."""
        return []

    def passes_on(self, features: Features, outputs: Schema) -> list[str]:
        """The columns that the next step takes if it names none."""
        return list(features.columns)

    def moments_after(self, fitted: "Fitted", moments: Moments) -> Moments | None:
        """The moments of the columns passed on, if they follow from those of the features."""
        return None

    def can_absorb(self, fitted: "Fitted", before: "Fitted") -> bool:
        """Whether the applier can do the work of the step before too, as `fitted.absorbed`."""
        return False

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        """The verb's columns, for data in memory. Override it to skip tables no one will read."""
        return self.applier(self.fit_to(data))(data.frame())

    def fit_apply_groups(self, data: Dataset, bounds: Indices) -> GroupOutputs | None:
        """`fit_apply` for many groups at once, if there is a quicker way than one by one.

        Group i is the rows from `bounds[i]` up to `bounds[i + 1]`, and has at least one. The mask
        tells for which groups the columns hold. The others go through `fit_apply`, so leave to
        it each group that might call for an error or a warning.
        """
        return None

    def schema_after(self, features: Features, schema: Schema, outputs: Schema) -> Schema:
        """The frame's schema once the outputs are in. They never overwrite another column."""
        consumed = set(self.consumes(features))
        for name in outputs:
            if name in schema and name not in consumed:
                raise InputError(
                    f"{type(self).__name__} would add the column {name!r}, but the frame "
                    "already has one",
                    'drop or rename that column, or pass a prefix, as in `prefix="new_"`.',
                )
        kept = {n: dtype for n, dtype in schema.items() if n not in consumed or n in outputs}
        return {**kept, **outputs}

    def attach(
        self, frame: pl.DataFrame, features: Features, outputs: list[pl.Series]
    ) -> pl.DataFrame:
        """The frame with the outputs in, as `schema_after` describes it."""
        consumed = set(self.consumes(features))
        if not consumed:
            return frame.hstack(outputs)
        new = {series.name: series for series in outputs}
        if not consumed & new.keys():
            kept = [name for name in frame.columns if name not in consumed]
            return frame[kept].hstack(outputs) if kept else frame_of(outputs)
        kept_columns = [
            new.pop(series.name, series)
            for series in frame.get_columns()
            if series.name not in consumed or series.name in new
        ]
        return frame_of([*kept_columns, *new.values()])


@dataclass(frozen=True, eq=False)
class Fitted:
    """A step's options and its tables. Everything else about it is derived from those."""

    step: Step
    tables: Tables
    absorbed: "Fitted | None" = None  # Only while being applied: see `chain.shortened`.

    @cached_property
    def features(self) -> Features:
        """The features that it was fitted on."""
        return features_from(self.tables["model_features"])

    @cached_property
    def outputs(self) -> Schema:
        """The columns that it writes."""
        return self.step.fitted_outputs(self) if isinstance(self.step, Transformer) else {}

    @cached_property
    def compute(self) -> Applier:
        """The function from a frame to the output columns."""
        if not isinstance(self.step, Transformer):
            raise TypeError(f"{type(self.step).__name__} adds no columns")
        return self.step.applier(self)

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame after this step. The caller has checked its schema."""
        if not isinstance(self.step, Transformer):
            return frame
        return self.step.attach(frame, self.features, self.compute(frame))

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
