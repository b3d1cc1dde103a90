"""Compare new rows with those that a model was fitted on."""

from polars_ml.model.drift.comparing import drift_table
from polars_ml.model.drift.table import DRIFT

__all__ = ["DRIFT", "drift_table"]
