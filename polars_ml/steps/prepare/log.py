"""Log: the signed logarithm, which tames a skewed column."""

from polars_ml.core.formula import Outputs, Row
from polars_ml.core.registry import step
from polars_ml.core.step import Fitted
from polars_ml.data.choice import Columns
from polars_ml.steps.prepare.base import Stateless


@step("Log")
class Log(Stateless):
    """The step of `frame.ml.log`: the log-modulus transformation (John and Draper 1980)."""

    columns: Columns | None = None

    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        return row.rewrite(lambda x: x.sign() * abs(x).log1p())
