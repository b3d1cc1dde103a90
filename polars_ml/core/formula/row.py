"""The row that a formula reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import polars as pl

from polars_ml.core.formula.terms import Kind, Term, real, text
from polars_ml.data.features import Features


@dataclass(frozen=True)
class Elements:
    """The value of an Array column: its elements, and whether the whole of it is missing."""

    terms: tuple[Term, ...]
    is_null: Term


Outputs: TypeAlias = Mapping[str, Term | Elements]


def as_term(output: Term | Elements, dtype: pl.DataType) -> Term:
    """An output of this type as one term, which only an engine takes further."""
    if isinstance(output, Elements):
        return Term("array", (output.is_null, *output.terms), getattr(dtype, "size", None))
    if dtype.is_integer() and output.kind != "whole":
        return Term("as_whole", (output,), kind="whole")
    return real(output) if dtype.is_float() else output


class Input(NamedTuple):
    """What a term reads of the frame or the table."""

    column: str
    element: int | None = None
    width: int | None = None
    form: Literal["number", "duration", "flag"] = "number"  # What the column was when fitted.


class Row:
    """One row as a step sees it: the raw columns, and what earlier steps have written."""

    def __init__(
        self,
        features: Features,
        written: Outputs | None = None,
        inputs: dict[tuple[str, Input], Term] | None = None,
    ) -> None:
        """The rows of one model share `inputs`, so that each raw column is read once."""
        self._features = features
        self._written = written or {}
        self._inputs = {} if inputs is None else inputs

    @cached_property
    def features(self) -> list[Term]:
        """The step's numeric features, in the order of `fitted.features.names`."""
        return [term for name in self._features.numeric for term in self.features_of(name)]

    def features_of(self, column: str) -> list[Term]:
        """The features that one of the step's columns holds."""
        if column in self._features.widths:
            return list(self._elements(column).terms)
        if (levels := self._features.levels.get(column)) is None:
            return [self[column]]
        places = {level: place for place, level in enumerate(levels.kept)}
        code = self.text(column).lookup({None: len(places), **places}, default=len(places))
        return [real(code.eq(place)) for place in range(len(levels))]

    def __getitem__(self, column: str) -> Term:
        """Any numeric column. NaN is missing, infinity is an error, and a Duration is in days."""
        if isinstance(earlier := self._written.get(column), Term):
            return real(earlier)
        if column in self._features.durations:
            return self._read("number", Input(column, form="duration"))
        if column in self._features.flags:
            return self._read("number", Input(column, form="flag"))
        return self._read("number", Input(column))

    def text(self, column: str) -> Term:
        """Any column as text."""
        earlier = self._written.get(column)
        if isinstance(earlier, Term):
            return text(earlier)
        return self._read("text", Input(column), "text")

    def rewrite(self, function: Callable[..., Term], *parameters: Any) -> Outputs:
        """The step's columns, with `function(x, ...)` in the place of each feature x.

        Each of `parameters` has one value to a feature, which the function gets after x.
        """
        values = map(function, self.features, *parameters)
        outputs: dict[str, Term | Elements] = {}
        for column in self._features.numeric:
            if width := self._features.widths.get(column):
                terms = tuple(next(values) for _ in range(width))
                outputs[column] = Elements(terms, self._elements(column).is_null)
            else:
                outputs |= {name: next(values) for name in self._features.names_in(column)}
        return outputs

    def _elements(self, column: str) -> Elements:
        if isinstance(earlier := self._written.get(column), Elements):
            return earlier
        width = self._features.widths[column]
        terms = tuple(self._read("number", Input(column, i, width)) for i in range(width))
        return Elements(terms, self._read("absent", Input(column), "flag"))

    def _read(self, op: str, what: Input, kind: Kind = "real") -> Term:
        return self._inputs.setdefault((op, what), Term(op, value=what, kind=kind))
