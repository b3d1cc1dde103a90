"""The z-score of one numeric column, as a native Polars expression."""

import polars as pl

_REFUSAL = "standardize: the column holds infinity, or values too extreme to square"


def z_score(column: pl.Expr, dtype: pl.DataType, ddof: int) -> pl.Expr:
    """What `frame.ml.standardize` gives for this column, with no Python in the query."""
    values = column.cast(pl.Float64)
    if dtype.is_float():
        values = values.fill_nan(None)
    # As a field, the values are computed once. Under `over`, the reshape gathers each group once:
    # each statistic would otherwise chase the group's scattered rows again.
    packed, x = pl.struct(x=values.reshape((-1,))), pl.field("x")
    z = packed.struct.with_fields(x=(x - x.mean()) * _factor(x, ddof)).struct.field("x")
    # Adding a zero removes negative zeros. On the left, it also lends the column's name.
    return column.head(0).cast(pl.Float64).sum() + z


def _factor(x: pl.Expr, ddof: int) -> pl.Expr:
    """1 / std, or 0 for a constant. It names each statistic once, as each is a pass."""
    # Rounding gives a constant column a tiny spread, so compare its values instead. Its mark is
    # -1, or NaN if the constant is infinity.
    mark = x.first(ignore_nulls=True) * 0 - 1
    std = pl.when(x.min() < x.max()).then(x.std(ddof)).otherwise(mark)
    # A failing cast is how an expression raises an error. Text keeps every bit of a float.
    checked = std.cast(pl.String).str.replace(r"^(NaN|inf|0\.0)$", _REFUSAL).cast(pl.Float64)
    return (1 / checked).clip(lower_bound=0)
