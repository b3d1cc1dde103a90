"""Row-wise formulas, which are written once and run in Polars and in SQL."""

from polars_ml.core.formula.functions import (
    argmax,
    argmin,
    dot,
    greatest,
    least,
    nearest,
    sigmoid,
    softmax,
    total,
)
from polars_ml.core.formula.row import Elements, Outputs, Row
from polars_ml.core.formula.step import FormulaStep
from polars_ml.core.formula.terms import Term, constant, when

__all__ = [
    "Elements",
    "FormulaStep",
    "Outputs",
    "Row",
    "Term",
    "argmax",
    "argmin",
    "constant",
    "dot",
    "greatest",
    "least",
    "nearest",
    "sigmoid",
    "softmax",
    "total",
    "when",
]
