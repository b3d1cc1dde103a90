"""The z-score of one numeric column, as a native Polars expression."""

from collections.abc import Callable

import polars as pl


def z_score(column: pl.Expr, dtype: pl.DataType, ddof: int) -> pl.Expr:
    """What `frame.ml.standardize` gives for this column, with no Python in the query."""
    values = column.cast(pl.Float64)
    if dtype.is_float():
        values = values.fill_nan(None)
    # Under `over`, the reshape gathers each group once. Each statistic would otherwise chase
    # the group's scattered rows again.
    z = _with_value(values.reshape((-1,)), lambda x: (x - x.mean()) * _factor(x, ddof))
    # Adding a zero removes negative zeros. On the left, it also lends the column's name.
    return column.head(0).cast(pl.Float64).sum() + z


def _factor(x: pl.Expr, ddof: int) -> pl.Expr:
    factor = _with_value(x.std(ddof), lambda std: _refusing_infinity(std) / std)
    # Rounding gives a constant column a tiny spread, so compare its values instead.
    return pl.when(x.min() < x.max()).then(factor).otherwise(0.0)


def _refusing_infinity(std: pl.Expr) -> pl.Expr:
    """1, or an error if the spread is not finite. A failing cast is how an expression raises."""
    message = pl.lit("standardize: the column holds infinity")
    return pl.when(~std.is_finite()).then(message).otherwise(pl.lit("1")).cast(pl.Float64)


def _with_value(value: pl.Expr, use: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """`use(value)`, computing the value once however often it is used."""
    packed = pl.struct(value=value).struct.with_fields(value=use(pl.field("value")))
    return packed.struct.field("value")
