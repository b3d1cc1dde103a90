"""The columns that a key-driver model adds to a frame: by `transform`, and by `explain`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from polars_ml.core.formula import Row, Term, sigmoid
from polars_ml.core.formula.evaluation import Evaluator
from polars_ml.core.step import Applier, Fitted, Transformer
from polars_ml.core.tables import REAL, TEXT, Tables
from polars_ml.data.dataset import Dataset
from polars_ml.data.schema import Schema, frame_of
from polars_ml.errors import InputError
from polars_ml.steps.drivers.prediction import Prediction, classes_in, contributors_in

if TYPE_CHECKING:
    from polars_ml.steps.drivers.step import KeyDrivers


def predicted_columns(step: "KeyDrivers", fitted: Fitted) -> Schema:
    """What `transform` adds. A model without effects, as one from a format 1 store, adds none."""
    if fitted.tables["driver_effects"].is_empty():
        return {}
    has_classes = len(classes_in(fitted, step.target)) > 1
    likeliest = {"predicted_class": TEXT} if has_classes else {}
    return {"prediction": REAL, **likeliest}


def predicted_terms(step: "KeyDrivers", fitted: Fitted, row: Row) -> dict[str, Term]:
    """The formula of those columns."""
    return _terms(step, Prediction(fitted, row, step.target))


def _terms(step: "KeyDrivers", prediction: Prediction) -> dict[str, Term]:
    score = prediction.score
    terms = {"prediction": sigmoid(score) if step.logistic else score}
    if prediction.likeliest is not None:
        terms["predicted_class"] = prediction.likeliest
    return terms


def explained(step: "KeyDrivers", fitted: Fitted) -> Fitted:
    """A stand-in for the fitted step, which writes the columns of `explain`."""
    if not fitted.outputs:
        raise InputError(
            "this key-driver model cannot predict: it was saved by polars_ml 0.1, which kept no "
            "effects, or none of its segments could be fitted",
            "fit it again. Its tables and charts work as they are.",
        )
    return Fitted(_Explainer(step), fitted.tables)


@dataclass(frozen=True, eq=False, repr=False)
class _Explainer(Transformer):
    step: "KeyDrivers"

    def learn(self, data: Dataset) -> Tables:
        return self.step.learn(data)

    def also_reads(self, schema: Schema) -> list[str]:
        return self.step.also_reads(schema)

    def outputs(self, fitted: Fitted) -> Schema:
        return {
            **predicted_columns(self.step, fitted),
            "baseline": REAL,
            "contributions": pl.Struct(dict.fromkeys(contributors_in(fitted), REAL)),
        }

    def applier(self, fitted: Fitted) -> Applier:
        prediction = Prediction(fitted, Row(fitted.features), self.step.target)
        terms = _terms(self.step, prediction) | {"baseline": prediction.baseline}
        fields = {f"field_{i}": term for i, term in enumerate(prediction.contributions.values())}
        plain = {name: fitted.outputs[name] for name in terms}
        evaluate = Evaluator(terms | fields, plain | dict.fromkeys(fields, REAL))

        def apply(frame: pl.DataFrame) -> list[pl.Series]:
            columns = evaluate(frame)
            named = map(pl.Series.alias, columns[len(plain) :], prediction.contributions)
            return [*columns[: len(plain)], frame_of(named).to_struct("contributions")]

        return apply
