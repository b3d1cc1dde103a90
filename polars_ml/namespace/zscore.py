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
    """1 / std, or 0 for a constant. Each `* 0` turns an infinity into NaN, to be refused."""
    inverse = _with_value(x.std(ddof), lambda std: 1 / std + std * 0)
    # Rounding gives a constant column a tiny spread, so compare its values instead.
    factor = pl.when(x.min() < x.max()).then(inverse).otherwise(x.first(ignore_nulls=True) * 0)
    return _with_value(factor, _refusing_non_finite)


def _refusing_non_finite(factor: pl.Expr) -> pl.Expr:
    """The factor, or an error. A failing cast is how an expression raises one."""
    message = pl.lit("standardize: the column holds infinity, or values too extreme to square")
    check = pl.when(~factor.is_finite()).then(message).otherwise(pl.lit("1"))
    return factor * check.cast(pl.Float64)


def _with_value(value: pl.Expr, use: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """`use(value)`, computing the value once however often it is used."""
    packed = pl.struct(value=value).struct.with_fields(value=use(pl.field("value")))
    return packed.struct.field("value")
