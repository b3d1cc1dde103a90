"""Evaluate a formula in Polars."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
import polars as pl

from polars_ml.core.formula.functions import SPELLED_OUT
from polars_ml.core.formula.graph import Rules, layered, ordered, rewritten
from polars_ml.core.formula.row import Input, Outputs, as_term
from polars_ml.core.formula.terms import PADDING, Kind, Term, first_of
from polars_ml.data.blocks import refuse_infinity, slices
from polars_ml.data.features import Features, Schema, in_days
from polars_ml.data.levels import as_text
from polars_ml.errors import InputError, quoted

DTYPES: dict[Kind, pl.DataType] = {
    "real": pl.Float64(),
    "whole": pl.Int32(),
    "flag": pl.Boolean(),
    "text": pl.String(),
}
_BATCH_VALUES = 1 << 22  # Bounds the memory of the working columns.
_BATCH_MIN_ROWS = 4096
_INPUTS = ("number", "text", "absent")


class Evaluator:
    """A formula as a function from a frame to the columns of `schema`. It is thread-safe."""

    def __init__(self, outputs: Outputs, schema: Schema) -> None:
        results = [as_term(outputs[name], dtype) for name, dtype in schema.items()]
        checks = [term for term in ordered(results) if term.op == "check"]
        self._complaints = [check.value for check in checks]
        results += [check.args[1] for check in checks]
        results = rewritten(rewritten(results, SPELLED_OUT), _RULES)
        inputs = [term for term in ordered(results) if term.op in _INPUTS]
        self._inputs = {term: f"input_{place}" for place, term in enumerate(inputs)}
        self._layers, found = layered(results, self._write, pl.col, free=("constant", *_INPUTS))
        dtypes = [*schema.values(), *[pl.String()] * len(checks)]
        self._results = {
            f"result_{place}": expr.cast(dtype)
            for place, (expr, dtype) in enumerate(zip(found, dtypes, strict=True))
        }
        self._names = list(schema)
        elements = sum(term.value.element is not None for term in inputs)
        self._working_width = elements + sum(map(len, self._layers))

    def __call__(self, frame: pl.DataFrame) -> list[pl.Series]:
        if frame.height * self._working_width <= _BATCH_VALUES:
            return self._evaluate(frame)
        batches = slices(frame, max(_BATCH_VALUES // self._working_width, _BATCH_MIN_ROWS))
        return [pl.concat(parts) for parts in zip(*map(self._evaluate, batches), strict=True)]

    def _evaluate(self, frame: pl.DataFrame) -> list[pl.Series]:
        arrays: dict[str, pl.Series] = {}
        read = {name: _read(frame, term, arrays) for term, name in self._inputs.items()}
        work = pl.DataFrame(read) if read else pl.DataFrame(height=frame.height)
        for layer in self._layers:
            work = work.with_columns(**layer)
        columns = work.with_columns(**self._results).get_columns()[work.width :]
        offenders = columns[len(self._names) :]
        for (message, hint), found in zip(self._complaints, offenders, strict=True):
            if found.null_count() < len(found):
                shown = quoted(found.drop_nulls().unique(maintain_order=True))
                raise InputError(f"{message} {shown}", hint)
        return [column.alias(name) for name, column in zip(self._names, columns, strict=False)]

    def _write(self, term: Term, args: list[pl.Expr]) -> pl.Expr:
        if term.op in _INPUTS:
            return pl.col(self._inputs[term])
        if term.op == "constant":
            return pl.lit(term.value, DTYPES[term.kind])
        if term.op == "lookup":
            pairs, default = term.value
            return args[0].replace_strict(pairs, default=default, return_dtype=DTYPES[term.kind])
        return _OPERATIONS[term.op](*args)


def _read(frame: pl.DataFrame, term: Term, arrays: dict[str, pl.Series]) -> pl.Series:
    """One input. `arrays` keeps each Array column's elements, one after another."""
    what: Input = term.value
    series = frame.get_column(what.column)
    if term.op == "absent":
        return series.is_null()
    if term.op == "text":
        return as_text(series)
    if what.element is None or what.width is None:
        return _finite(series, what.column)
    if what.column not in arrays:
        elements = Features((what.column,), {what.column: what.width}).read(frame)
        values = pl.Series(np.ravel(elements), nan_to_null=True)
        arrays[what.column] = _finite(values, what.column)
    return arrays[what.column].slice(what.element * frame.height, frame.height)


def _finite(series: pl.Series, name: str) -> pl.Series:
    """The numbers as Float64, with null for NaN. Infinity is an error."""
    if isinstance(series.dtype, pl.Duration):
        return in_days(series)
    values = series.cast(pl.Float64)
    if not series.dtype.is_float() or math.isfinite(values.sum()):
        return values
    refuse_infinity([values.to_numpy()], [name])
    return values.alias("").fill_nan(None)


def _case(*args: pl.Expr) -> pl.Expr:
    result = args[-1]
    for at in reversed(range(0, len(args) - 1, 2)):
        result = pl.when(args[at]).then(args[at + 1]).otherwise(result)
    return result


def _add(*args: pl.Expr) -> pl.Expr:
    """Long sums go by halves, to keep the expression shallow."""
    half = len(args) // 2
    return reduce(operator.add, args) if half <= 16 else _add(*args[:half]) + _add(*args[half:])


def _spelled_place(term: Term) -> Term:
    value, *terms = term.args
    return first_of([(each.eq(value), place) for place, each in enumerate(terms)])


_RULES: Rules = {"place": _spelled_place, "check": lambda term: term.args[0]}
_OPERATIONS: dict[str, Callable[..., pl.Expr]] = {
    "add": _add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "square": lambda x: x.pow(2),
    "abs": pl.Expr.abs,
    "clip": pl.Expr.clip,
    "sign": pl.Expr.sign,
    "sqrt": pl.Expr.sqrt,
    "log": pl.Expr.log,
    "exp": pl.Expr.exp,
    "least": pl.min_horizontal,
    "greatest": pl.max_horizontal,
    "less": operator.lt,
    "at_most": operator.le,
    "equal": operator.eq,
    "and": pl.all_horizontal,
    "or": operator.or_,
    "not": operator.invert,
    "is_null": pl.Expr.is_null,
    "coalesce": pl.Expr.fill_null,
    "case": _case,
    "as_whole": lambda x: x.cast(pl.Int64),
    "as_real": lambda x: x.cast(pl.Float64),
    # By way of a byte, the cast is six times as fast.
    "flag_as_real": lambda x: x.cast(pl.UInt8).cast(pl.Float64),
    "as_text": lambda x: x.cast(pl.String),
    "label": lambda x: x.cast(pl.String).str.strip_suffix(".0"),
    "fold": lambda x: x.str.strip_chars(PADDING).str.to_lowercase(),
    "parse": lambda x: x.cast(pl.Float64, strict=False),
    "array": lambda is_null, *elements: pl.when(~is_null).then(pl.concat_arr(list(elements))),
}
