"""Evaluate a formula in Polars."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import polars as pl

from polars_ml.core.formula.functions import SPELLED_OUT
from polars_ml.core.formula.graph import layered, ordered, rewritten
from polars_ml.core.formula.row import Elements, Input, Outputs
from polars_ml.core.formula.terms import Kind, Term
from polars_ml.data.blocks import refuse_infinity
from polars_ml.data.features import Schema, array_rows
from polars_ml.errors import InputError

DTYPES: dict[Kind, pl.DataType] = {
    "real": pl.Float64(),
    "whole": pl.Int32(),
    "flag": pl.Boolean(),
    "text": pl.String(),
}
_INPUTS = ("number", "text", "absent")


class Evaluator:
    """A formula as a function from a frame to the columns of `schema`. It is thread-safe."""

    def __init__(self, outputs: Outputs, schema: Schema) -> None:
        results = [_as_term(outputs[name]) for name in schema]
        checks = [term for term in ordered(results) if term.op == "check"]
        self._complaints = [check.value for check in checks]
        results += [check.args[1] for check in checks]
        results = rewritten(results, {**SPELLED_OUT, "check": lambda term: term.args[0]})
        inputs = [term for term in ordered(results) if term.op in _INPUTS]
        self._inputs = {term: f"input_{place}" for place, term in enumerate(inputs)}
        self._layers, found = layered(results, self._write, pl.col, free=("constant", *_INPUTS))
        dtypes = [*schema.values(), *[pl.String()] * len(checks)]
        self._results = {
            f"result_{place}": expr.cast(dtype)
            for place, (expr, dtype) in enumerate(zip(found, dtypes, strict=True))
        }
        self._names = list(schema)

    def __call__(self, frame: pl.DataFrame) -> list[pl.Series]:
        arrays: dict[str, pl.Series] = {}
        read = {name: _read(frame, term, arrays) for term, name in self._inputs.items()}
        work = pl.DataFrame(read) if read else pl.DataFrame(height=frame.height)
        for layer in self._layers:
            work = work.with_columns(**layer)
        columns = work.with_columns(**self._results).get_columns()[work.width :]
        offenders = columns[len(self._names) :]
        for (message, hint), found in zip(self._complaints, offenders, strict=True):
            if found.null_count() < len(found):
                raise InputError(f"{message} {found.drop_nulls()[0]!r}", hint)
        return [column.alias(name) for name, column in zip(self._names, columns, strict=False)]

    def _write(self, term: Term, args: list[pl.Expr]) -> pl.Expr:
        if term.op in _INPUTS:
            return pl.col(self._inputs[term])
        if term.op == "constant":
            return pl.lit(term.value, DTYPES[term.kind])
        if term.op == "clip":
            return args[0].clip(*term.value)
        if term.op == "lookup":
            pairs, default = term.value
            return args[0].replace_strict(pairs, default=default, return_dtype=DTYPES[term.kind])
        return _OPERATIONS[term.op](*args)


def _as_term(output: Term | Elements) -> Term:
    return (
        Term("array", (output.is_null, *output.terms)) if isinstance(output, Elements) else output
    )


def _read(frame: pl.DataFrame, term: Term, arrays: dict[str, pl.Series]) -> pl.Series:
    """One input. `arrays` keeps each Array column's elements, one after another."""
    what: Input = term.value
    series = frame.get_column(what.column)
    if term.op == "absent":
        return series.is_null()
    if term.op == "text":
        return series.cast(pl.String)
    if what.element is None or what.width is None:
        return _finite(series, what.column)
    if what.column not in arrays:
        values = pl.Series(array_rows(series, what.width).T.ravel(), nan_to_null=True)
        arrays[what.column] = _finite(values, what.column)
    return arrays[what.column].slice(what.element * frame.height, frame.height)


def _finite(series: pl.Series, name: str) -> pl.Series:
    """The numbers as Float64, with null for NaN. Infinity is an error."""
    values = series.cast(pl.Float64)
    if not series.dtype.is_float() or math.isfinite(values.sum()):
        return values
    refuse_infinity([values.to_numpy()], [name])
    return values.fill_nan(None)


def _case(*args: pl.Expr) -> pl.Expr:
    result = args[-1]
    for at in reversed(range(0, len(args) - 1, 2)):
        result = pl.when(args[at]).then(args[at + 1]).otherwise(result)
    return result


def _add(*args: pl.Expr) -> pl.Expr:
    """Long sums go by halves, to keep the expression shallow."""
    half = len(args) // 2
    return reduce(operator.add, args) if half <= 16 else _add(*args[:half]) + _add(*args[half:])


_OPERATIONS: dict[str, Callable[..., pl.Expr]] = {
    "add": _add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "square": lambda x: x.pow(2),
    "abs": pl.Expr.abs,
    "sign": pl.Expr.sign,
    "sqrt": pl.Expr.sqrt,
    "log": pl.Expr.log,
    "log1p": pl.Expr.log1p,
    "exp": pl.Expr.exp,
    "least": pl.min_horizontal,
    "greatest": pl.max_horizontal,
    "less": operator.lt,
    "at_most": operator.le,
    "equal": operator.eq,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "is_null": pl.Expr.is_null,
    "coalesce": pl.Expr.fill_null,
    "case": _case,
    "as_real": lambda x: x.cast(pl.Float64),
    # By way of a byte, the cast is six times as fast.
    "flag_as_real": lambda x: x.cast(pl.UInt8).cast(pl.Float64),
    "as_text": lambda x: x.cast(pl.String),
    "array": lambda is_null, *elements: pl.when(~is_null).then(pl.concat_arr(list(elements))),
}
