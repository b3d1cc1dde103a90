"""Choose a step's columns from the schema, before any row is read."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from polars_ml.core.chain import Chain
from polars_ml.core.step import Step
from polars_ml.data.choice import (
    check_feature_names,
    check_types,
    default_columns,
    named_columns,
)
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import (
    Features,
    Schema,
    is_number,
    no_columns_error,
    require_columns,
    unique,
)
from polars_ml.data.mends import has_title, title_hint
from polars_ml.data.settling import check_text, settled
from polars_ml.data.sources import FrameSource, Source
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

    @property
    def reads(self) -> list[str]:
        """The columns that fitting reads."""
        return unique([*self.features.columns, *self._others])

    @cached_property
    def _others(self) -> list[str]:
        return unique([*self.step.roles().values(), *self.step.inspects(self.schema)])

    def unsettled(self, source: Source) -> Dataset:
        """The step's view of a source, with the features as planned."""
        return Dataset(
            source,
            self.schema,
            self.features,
            weights=self.step.roles().get("weights"),
            roles=self._others,
            label=type(self.step).__name__,
            intake=self.step.intake,
            named=self.named,
        )

    def dataset(self, source: Source, before: Chain, raw_schema: Schema) -> Dataset:
        """The view of a model's step, behind the steps before it. Its text is checked already."""
        data = replace(self.unsettled(source), for_model=True, raw_schema=raw_schema)
        if before.steps:
            data.upstream = before
            data.features = replace(self.features, dummies=before.dummies)
        return settled(data)

    def dataset_of(self, frame: pl.DataFrame) -> Dataset:
        """A verb's view of a frame in memory."""
        data = self.unsettled(FrameSource(frame))
        check_text(data, self.suspects)
        return settled(data)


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
    try:
        return _plan(step, schema, source, roles, inherited)
    except InputError as error:
        # Where the rows can tell how long the title is, that beats any other explanation.
        is_titled = has_title(list(schema))
        if source is not None and is_titled and (hint := title_hint(source.peek(list(schema)))):
            raise InputError(str(error).partition("\n")[0], hint) from None
        raise


def _plan(
    step: Step,
    schema: Schema,
    source: Source | None,
    roles: Collection[str],
    inherited: list[str] | None,
) -> Plan:
    own = _checked_roles(step, schema)
    roles = {*roles, *own.values()}
    guessed: list[str] = []
    passed_over: list[str] = []
    if step.columns is not None:
        columns = named_columns(step.columns, schema, roles)
    elif inherited is not None:
        columns = [name for name in inherited if name not in own.values()]
    else:
        guessed, passed_over = default_columns(schema, roles, step.intake.text_by_default)
        columns = guessed
    features = step.choose(columns, schema)
    for role, name in own.items():
        if name in features.columns:
            raise InputError(f"column {name!r} is given both as `{role}` and as a feature")
    weights = [own["weights"]] if "weights" in own else []
    examined = [*([] if step.intake.any_text else features.columns), *weights]
    suspects = unique([*passed_over, *(n for n in examined if type(schema[n]) is pl.String)])
    planned = Plan(step, schema, features, set(features.columns).difference(guessed), suspects)
    try:
        if not features.columns:
            raise no_columns_error(list(schema))
        check_types(features.columns, schema, categories=step.intake.takes_categories)
        if weights and not is_number(schema[weights[0]]):
            raise InputError(f"weights column {weights[0]!r} is {schema[weights[0]]}, not numeric")
    except InputError:
        if source is not None:
            check_text(planned.unsettled(source), suspects)
        raise
    check_feature_names(features)
    return planned


def _checked_roles(step: Step, schema: Schema) -> dict[str, str]:
    roles = step.roles()
    for role, name in roles.items():
        if not isinstance(name, str):
            raise InputError(f"`{role}` must be the name of one column, got {type(name).__name__}")
        require_columns(schema, [name], role)
    return roles
