"""Settle a step's columns from the schema, before any row is read."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from polars_ml.core.step import Step
from polars_ml.data.choice import (
    check_feature_names,
    check_types,
    default_columns,
    named_columns,
)
from polars_ml.data.dataset import Dataset, Upstream
from polars_ml.data.features import Features, Schema, is_number, require_columns, unique
from polars_ml.data.sources import FrameSource, Source
from polars_ml.data.text import no_columns_error, refuse_numbers_as_text
from polars_ml.errors import InputError


@dataclass(frozen=True)
class Plan:
    """A step, and the columns that it will use of a frame with this schema."""

    step: Step
    schema: Schema
    features: Features
    guessed: bool  # Whether the features were chosen by default.
    suspects: list[str]  # String columns that may turn out to hold numbers.

    @property
    def reads(self) -> list[str]:
        """The columns that fitting reads."""
        return unique([*self.features.columns, *self._others])

    @cached_property
    def _others(self) -> list[str]:
        return unique([*self.step.roles().values(), *self.step.inspects(self.schema)])

    def dataset(self, source: Source, upstream: Upstream | None = None) -> Dataset:
        """The step's view of a source."""
        return Dataset(
            source,
            self.schema,
            self.features,
            weights=self.step.roles().get("weights"),
            roles=self._others,
            label=type(self.step).__name__,
            upstream=upstream,
            guessed=self.guessed,
        )

    def dataset_of(self, frame: pl.DataFrame) -> Dataset:
        """The step's view of a frame in memory, once its text columns are checked."""
        refuse_numbers_as_text(frame, self.suspects)
        return self.dataset(FrameSource(frame))


def plan(
    step: Step,
    schema: Schema,
    *,
    source: Source | None = None,
    roles: Collection[str] = (),
    inherited: list[str] | None = None,
) -> Plan:
    """Choose and check a step's columns.

    `roles` are the columns with a role in any step of the model, and `inherited` those that
    the step before passed on. `source` is read only to explain an error better.
    """
    own = _checked_roles(step, schema)
    roles, suspects = {*roles, *own.values()}, list[str]()
    if step.columns is not None:
        columns = named_columns(step.columns, schema, roles)
    elif inherited is not None:
        columns = [name for name in inherited if name not in own.values()]
    else:
        columns, suspects = default_columns(schema, roles)
    columns = step.choose(columns, schema)
    for role, name in own.items():
        if name in columns:
            raise InputError(f"column {name!r} is given both as `{role}` and as a feature")
    weights = [own["weights"]] if "weights" in own else []
    suspects = unique([*suspects, *(n for n in columns + weights if type(schema[n]) is pl.String)])
    try:
        if not columns:
            raise no_columns_error(list(schema))
        check_types(columns, schema, categories=step.TAKES_CATEGORIES)
        if weights and not is_number(schema[weights[0]]):
            raise InputError(f"weights column {weights[0]!r} is {schema[weights[0]]}, not numeric")
    except InputError:
        if source is not None and suspects:
            refuse_numbers_as_text(source.peek(suspects), suspects)
        raise
    features = Features.of(columns, schema)
    check_feature_names(features)
    return Plan(step, schema, features, step.columns is None and inherited is None, suspects)


def _checked_roles(step: Step, schema: Schema) -> dict[str, str]:
    roles = step.roles()
    for role, name in roles.items():
        if not isinstance(name, str):
            raise InputError(f"`{role}` must be the name of one column, got {type(name).__name__}")
        require_columns(schema, [name], role)
    return roles
