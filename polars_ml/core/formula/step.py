"""The step that is applied by its formula."""

from abc import abstractmethod

from polars_ml.core.formula.evaluation import Evaluator
from polars_ml.core.formula.row import Outputs, Row
from polars_ml.core.step import Applier, Fitted, Transformer


class FormulaStep(Transformer):
    """A step whose outputs are a formula of the row. It scores in Polars and in SQL."""

    @abstractmethod
    def formula(self, fitted: Fitted, row: Row) -> Outputs:
        """The term of each output, by name. Any that is not in `fitted.outputs` is ignored."""

    def applier(self, fitted: Fitted) -> Applier:
        """The formula, in Polars. Override it only with a kernel that is several times faster."""
        return Evaluator(self.formula(fitted, Row(fitted.features)), fitted.outputs)
