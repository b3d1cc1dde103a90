"""The z-score of one numeric column, as a native Polars expression.

No statistic here depends on another: the streaming engine would then take time quadratic in the
number of columns.
"""

import polars as pl

_REFUSAL = (
    "standardize: the column holds infinity, values too extreme to square, or integers so large "
    "and so close that a start must be subtracted first"
)
_LEAST_STEPS = 1000  # Of Float64, in one standard deviation of numbers that it must round.


def z_score(column: pl.Expr, dtype: pl.DataType, ddof: int) -> pl.Expr:
    """What `frame.ml.standardize` gives for this column, with no Python in the query."""
    if dtype.is_float():
        column = pl.when(column.is_not_nan()).then(column)
    x = column.cast(pl.Float64)
    low = column.min().cast(pl.Float64)
    high = column.max().cast(pl.Float64)
    std = x.std(ddof)
    if not dtype.is_float():
        size = high.abs()
        std = (
            pl.when((size > 2.0**53) & (std < _LEAST_STEPS * size / 2.0**53))
            .then(0.0)
            .otherwise(std)
        )
    # Rounding gives a constant column a tiny spread and a mean beside its value, so compare its
    # values instead. It is divided by 1, or by NaN if the constant is infinity.
    std = pl.when(column.min() != column.max()).then(std).otherwise(low * 0 + 1)
    # A failing cast is how an expression raises an error. Text keeps every bit of a float.
    std = std.cast(pl.String).str.replace(r"^(NaN|inf|0\.0)$", _REFUSAL).cast(pl.Float64)
    return (x - x.mean().clip(low, high)) / std
