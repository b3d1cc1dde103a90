"""Choose a step's columns from the schema, before any row is read."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.step import Step
from polars_ml.data.choice import check_feature_names, check_types, default_columns, named_columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.mends import has_title, title_hint
from polars_ml.data.schema import (
    Schema,
    is_number,
    no_columns_error,
    require_columns,
    schema_of,
    unique,
)
from polars_ml.data.settling import settled
from polars_ml.data.sources import FrameSource, Source
from polars_ml.data.text import check_text
from polars_ml.errors import InputError


@dataclass(frozen=True)
class Plan:
    """A step, and the columns that it will use of a frame with this schema.

    The rows may still rule out a text or List column of the default choice.
    """

    step: Step
    schema: Schema
    features: Features
    named: Collection[str]  # The features that were not chosen by default.
    suspects: list[str]  # String columns that may turn out to hold numbers.
    by_default: bool  # Whether this very step made a default choice.

    @property
    def reads(self) -> list[str]:
        """The columns that fitting reads."""
        return unique([*self.features.columns, *self._others])

    @cached_property
    def _others(self) -> list[str]:
        return unique([*self.step.roles().values(), *self.step.inspects(self.schema)])

    def check_text(self, source: Source, raw_schema: Schema, suspects: list[str]) -> None:
        """Refuse any of these suspects that holds numbers in the source."""
        optional = [name for name in suspects if name not in self.named]
        units_as_levels = self.step.intake.text_by_default
        check_text(source, raw_schema, suspects, optional=optional, units_as_levels=units_as_levels)

    def _unsettled(self, source: Source) -> Dataset:
        return Dataset(
            source,
            self.schema,
            self.features,
            weights=self.step.roles().get("weights"),
            roles=self._others,
            label=type(self.step).__name__,
            intake=self.step.intake,
            named=self.named,
            by_default=self.by_default,
        )

    def dataset(self, source: Source, before: Chain, raw_schema: Schema) -> Dataset:
        """The view of a model's step, behind the steps before it. Its text is checked already."""
        data = replace(self._unsettled(source), for_model=True, raw_schema=raw_schema)
        if before.steps:
            data.upstream = before
            data.features = replace(self.features, dummies=before.dummies)
        return settled(data)

    def dataset_of(self, frame: pl.DataFrame) -> Dataset:
        """A verb's view of a frame in memory."""
        source = FrameSource(frame)
        self.check_text(source, schema_of(frame) if self.suspects else {}, self.suspects)
        return settled(self._unsettled(source))


def plan(
    step: Step,
    schema: Schema,
    *,
    source: Source | None = None,
    roles: Collection[str] = (),
    inherited: list[str] | None = None,
    unnamed: Collection[str] = (),
) -> Plan:
    """Choose and check a step's columns.

    `roles` are the columns with a role in any step of the model, and `inherited` those that
    the step before passed on, of which nobody named the `unnamed`. `source` is read only to
    explain an error better.
    """
    suspects: list[str] = []
    guessed: list[str] = []
    try:
        own = _checked_roles(step, schema)
        roles = {*roles, *own.values()}
        if step.columns is not None:
            columns = named_columns(step.columns, schema, roles)
        elif inherited is not None:
            columns = [name for name in inherited if name not in own.values()]
            guessed = [name for name in columns if name in unnamed]
        else:
            guessed, suspects = default_columns(schema, roles, step.intake.text_by_default)
            columns = guessed
        features = step.choose(columns, schema)
        examined = [] if step.intake.any_text else [*features.columns]
        examined += [own["weights"]] if "weights" in own else []
        suspects = unique([*suspects, *(n for n in examined if type(schema[n]) is pl.String)])
        _check_features(step, features, own, schema)
    except InputError as error:
        if source is not None:
            _blame_the_file(error, source, schema, suspects, optional=step.columns is None)
        raise
    named = set(features.columns).difference(guessed)
    return Plan(step, schema, features, named, suspects, step.columns is None and inherited is None)


def _check_features(step: Step, features: Features, roles: dict[str, str], schema: Schema) -> None:
    for role, name in roles.items():
        if name in features.columns:
            raise InputError(f"column {name!r} is given both as `{role}` and as a feature")
    if not features.columns:
        raise no_columns_error(list(schema))
    check_types(features.columns, schema, categories=step.intake.takes_categories)
    if "weights" in roles and not is_number(schema[name := roles["weights"]]):
        raise InputError(f"weights column {name!r} is {schema[name]}, not numeric")
    check_feature_names(features)


def _blame_the_file(
    error: InputError, source: Source, schema: Schema, suspects: list[str], *, optional: bool
) -> None:
    """Raise a better error, if a title or numbers read as text are why the columns are wrong."""
    if has_title(list(schema)) and (hint := title_hint(source.peek(list(schema)))):
        raise InputError(str(error).partition("\n")[0], hint) from None
    check_text(source, schema, suspects, optional=suspects if optional else ())


def _checked_roles(step: Step, schema: Schema) -> dict[str, str]:
    roles = step.roles()
    for role, name in roles.items():
        if not isinstance(name, str):
            raise InputError(f"`{role}` must be the name of one column, got {type(name).__name__}")
        require_columns(schema, [name], role)
    return roles
