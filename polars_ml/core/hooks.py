"""What few steps need to override: unusual input, lazy verbs, and short cuts that save time.

A simple step can ignore this module. Every default suits a step that fits on complete rows of
numbers and adds columns row by row.
"""

from typing import TYPE_CHECKING, ClassVar, TypeAlias

import polars as pl

from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.intake import Intake
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError, quoted
from polars_ml.numerics.arrays import Indices, Mask
from polars_ml.numerics.moments import Moments

if TYPE_CHECKING:
    from polars_ml.core.step import Fitted

GroupOutputs: TypeAlias = tuple[list[pl.Series], Mask]


class UnknownOutputsError(InputError):
    """A step's columns depend on the rows. Only a lazy verb or an expression minds."""


class InputHooks:
    """How any step takes its columns."""

    @property
    def intake(self) -> Intake:
        """How it reads text, and which doubts apply to it."""
        return Intake()

    def choose(self, columns: list[str], schema: Schema) -> Features:
        """The features to use, given the columns that were named or chosen by default."""
        return Features.of(columns, schema)

    def inspects(self, schema: Schema) -> list[str]:
        """Columns without a role that fitting looks at, for the sake of a warning."""
        return []

    def needs_cross(self, features: Features) -> bool:
        """Whether it will ask for cross-products, which an earlier pass may then measure."""
        return False


class OutputHooks:
    """How a transformer's outputs join a frame, and how they can be had sooner."""

    # Whether a row's outputs depend on that row alone, so that applying it can stream.
    ROW_WISE: ClassVar[bool] = True

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        """The columns that a fit will write, told before any row is read.

        A lazy verb needs them, and with them `fit` finds a mistake in a later step at once.
        """
        raise UnknownOutputsError(
            f"the columns of {type(self).__name__} are not known until it is fitted, but a lazy "
            "verb or an expression must name them first",
            "use `frame.ml.fit(step).transform(frame)`.",
        )

    def as_expected(self, expected: Schema, columns: list[pl.Series]) -> list[pl.Series]:
        """A fit's columns, for a query whose schema has promised the expected ones."""
        if (names := [series.name for series in columns]) != list(expected):
            raise InputError(
                f"{type(self).__name__} gave the columns {quoted(names)}, but a lazy verb or an "
                f"expression had to promise {quoted(expected)} before it saw the rows",
                "name the columns to use, or use `frame.ml.fit(step).transform(frame)`.",
            )
        return columns

    def output_titles(self, fitted: "Fitted") -> dict[str, str]:
        """Axis titles for outputs that are a view of the features, the leading ones first."""
        return {}

    def consumes(self, features: Features) -> tuple[str, ...]:
        """The columns that leave the frame, or that an output of the same name replaces."""
        return ()

    def also_reads(self, schema: Schema) -> list[str]:
        """The columns besides the features that the applier reads from such a frame."""
        return []

    def passes_on(
        self, features: Features, outputs: Schema, inherited: list[str] | None
    ) -> list[str] | None:
        """The columns for a next step that names none; None leaves it the default choice.

        `inherited` is what the step before passed on to this one.
        """
        return list(features.columns)

    def moments_after(self, fitted: "Fitted", moments: Moments) -> Moments | None:
        """The moments of the columns passed on, if they follow from those of the features."""
        return None

    def can_absorb(self, fitted: "Fitted", before: "Fitted") -> bool:
        """Whether the applier can do the work of the step before too, as `fitted.absorbed`."""
        return False

    def fit_apply_groups(self, data: Dataset, bounds: Indices) -> GroupOutputs | None:
        """The verb's columns for many groups at once, if there is a quicker way than one by one.

        Group i is the rows from `bounds[i]` up to `bounds[i + 1]`, and has at least one. The mask
        tells for which groups the columns hold. The others are fitted one by one, so leave out
        each group that might call for an error or a warning.
        """
        return None
