"""Evaluate a formula in Polars."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce

import polars as pl

from polars_ml.core.formula.functions import SPELLED_OUT
from polars_ml.core.formula.graph import Rules, layered, ordered, rewritten
from polars_ml.core.formula.row import Input, Outputs, as_term
from polars_ml.core.formula.terms import PADDING, Kind, Term, first_of
from polars_ml.data.blocks import refuse_infinity, slices
from polars_ml.data.features import Features, in_days
from polars_ml.data.levels import as_text
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError, quoted
from polars_ml.numerics.arrays import ColumnViews

DTYPES: dict[Kind, pl.DataType] = {
    "real": pl.Float64(),
    "whole": pl.Int32(),
    "flag": pl.Boolean(),
    "text": pl.String(),
}
_BATCH_VALUES = 1 << 24  # Bounds the memory of the working columns.
_BATCH_MIN_ROWS = 4096
_AS_WRITTEN = pl.QueryOptFlags.none()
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
        self._batch_rows = max(_BATCH_VALUES // max(elements, 1), _BATCH_MIN_ROWS)

    def __call__(self, frame: pl.DataFrame) -> list[pl.Series]:
        if frame.height <= self._batch_rows:
            return self._evaluate(frame)
        batches = slices(frame, self._batch_rows)
        return [pl.concat(parts) for parts in zip(*map(self._evaluate, batches), strict=True)]

    def _evaluate(self, frame: pl.DataFrame) -> list[pl.Series]:
        work = _inputs(frame, self._inputs).lazy()
        for layer in [*self._layers, self._results]:
            work = work.with_columns(**layer)
        # Streamed, long working columns are made a piece at a time, and stay in cache.
        is_long = frame.height * sum(map(len, self._layers)) > _BATCH_VALUES
        columns = (
            work.select(pl.col("^result_.*$"))
            .collect(engine="streaming" if is_long else "in-memory", optimizations=_AS_WRITTEN)
            .get_columns()
        )
        offenders = columns[len(self._names) :]
        for (message, hint), found in zip(self._complaints, offenders, strict=True):
            if found.null_count() < len(found):
                shown = quoted(found.drop_nulls().unique(maintain_order=True))
                raise InputError(f"{message} {shown}", hint)
        return [column.alias(name) for name, column in zip(self._names, columns, strict=False)]

    def _write(self, term: Term, args: list[pl.Expr]) -> pl.Expr:
        if term.op == "number":  # Cast here, so that the arithmetic can reuse the copy's memory.
            return pl.col(self._inputs[term]).cast(pl.Float64)
        if term.op in _INPUTS:
            return pl.col(self._inputs[term])
        if term.op == "constant":
            return pl.lit(term.value, DTYPES[term.kind])
        if term.op == "lookup":
            pairs, default = term.value
            return args[0].replace_strict(pairs, default=default, return_dtype=DTYPES[term.kind])
        return _OPERATIONS[term.op](*args)


def _inputs(frame: pl.DataFrame, names: Mapping[Term, str]) -> pl.DataFrame:
    """The inputs under these names. NaN becomes null, and infinity is an error."""
    arrays: dict[str, ColumnViews] = {}
    columns = {}
    for term, name in names.items():
        what: Input = term.value
        series = frame.get_column(what.column).alias(name)  # Its own name may read as a pattern.
        if term.op != "number":
            series = series.is_null() if term.op == "absent" else as_text(series)
        elif what.element is not None and what.width is not None:
            if what.column not in arrays:
                arrays[what.column] = Features((what.column,), {what.column: what.width}).read(
                    frame
                )
            series = pl.Series(arrays[what.column][what.element])
        elif isinstance(series.dtype, pl.Duration):
            series = in_days(series)
        elif isinstance(series.dtype, pl.Boolean):
            series = series.cast(pl.UInt8)  # On to Float64, that way is six times as fast.
        columns[name] = series
    work = pl.DataFrame(columns) if columns else pl.DataFrame(height=frame.height)
    numbers = {name: term.value.column for term, name in names.items() if term.op == "number"}
    floats = [name for name in numbers if columns[name].dtype.is_float()]
    if odd := [name for name in floats if not math.isfinite(work.get_column(name).sum())]:
        for name in odd:
            refuse_infinity([work.get_column(name).to_numpy()], [numbers[name]])
        work = work.with_columns(pl.col(odd).fill_nan(None))
    return work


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
    "flag_as_real": lambda x: x.cast(pl.UInt8).cast(pl.Float64),
    "as_text": lambda x: x.cast(pl.String),
    "label": lambda x: x.cast(pl.String).str.strip_suffix(".0"),
    "fold": lambda x: x.str.strip_chars(PADDING).str.to_lowercase(),
    "parse": lambda x: x.cast(pl.Float64, strict=False),
    "array": lambda is_null, *elements: pl.when(~is_null).then(pl.concat_arr(list(elements))),
}
