"""The z-score of one numeric column, as a native Polars expression."""

import polars as pl

_REFUSAL = "standardize: the column holds infinity, or values too extreme to square"


def z_score(column: pl.Expr, dtype: pl.DataType, ddof: int) -> pl.Expr:
    """What `frame.ml.standardize` gives for this column, with no Python in the query."""
    if dtype.is_float():
        column = column.cast(pl.Float64).fill_nan(None)
    elif dtype == pl.Int64 or dtype == pl.Duration:
        column = column.cast(pl.Int64).cast(pl.Int128)
    elif dtype not in (pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal):
        column = column.cast(pl.Float64)
    # Subtracting the minimum makes a constant exactly 0, and keeps the differences of numbers
    # with more digits than a Float64, such as epoch nanoseconds.
    x = (column - column.min()).cast(pl.Float64)
    std = pl.when(x.max() == 0).then(1.0).otherwise(x.std(ddof=0))
    # A failing cast is how an expression raises an error. Text keeps every bit of a float.
    std = std.cast(pl.String).str.replace(r"^(NaN|inf|0\.0)$", _REFUSAL).cast(pl.Float64)
    correction = (1 - ddof / x.count()).clip(lower_bound=0).sqrt()
    return (x - x.mean()) * (correction / std)
