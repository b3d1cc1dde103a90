"""All that a step of your own needs. `docs/architecture.md` has an example."""

from polars_ml.core.chain import Chain
from polars_ml.core.clusters import Clusterer
from polars_ml.core.formula import (
    Elements,
    FormulaStep,
    Outputs,
    Row,
    Term,
    argmax,
    argmin,
    constant,
    dot,
    greatest,
    least,
    nearest,
    sigmoid,
    softmax,
    total,
    when,
)
from polars_ml.core.registry import step
from polars_ml.core.scaling import FEATURE_SCALING, Scaling
from polars_ml.core.step import Analysis, Applier, Fitted, Rewriter, Step, Transformer
from polars_ml.core.tables import COUNT, FLAG, INDEX, REAL, TEXT, Table, metrics_table, table
from polars_ml.data.blocks import Block, score_rows
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.intake import Doubt, Intake
from polars_ml.data.schema import Schema
from polars_ml.plotting import Stage, chart

__all__ = [
    "COUNT",
    "FEATURE_SCALING",
    "FLAG",
    "INDEX",
    "REAL",
    "TEXT",
    "Analysis",
    "Applier",
    "Block",
    "Chain",
    "Clusterer",
    "Columns",
    "Dataset",
    "Doubt",
    "Elements",
    "Features",
    "Fitted",
    "FormulaStep",
    "Intake",
    "Outputs",
    "Rewriter",
    "Row",
    "Scaling",
    "Schema",
    "Stage",
    "Step",
    "Table",
    "Term",
    "Transformer",
    "argmax",
    "argmin",
    "chart",
    "constant",
    "dot",
    "greatest",
    "least",
    "metrics_table",
    "nearest",
    "score_rows",
    "sigmoid",
    "softmax",
    "step",
    "table",
    "total",
    "when",
]
