"""The verbs on an expression."""

import polars as pl


class ExprNamespace:
    """`expr.ml`."""

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr
