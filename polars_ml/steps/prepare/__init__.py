"""Steps that prepare raw columns for an analysis."""

from polars_ml.steps.prepare.clip import Clip
from polars_ml.steps.prepare.encode import Encode
from polars_ml.steps.prepare.impute import Impute
from polars_ml.steps.prepare.log import Log
from polars_ml.steps.prepare.normalize import Normalize
from polars_ml.steps.prepare.recode import Recode
from polars_ml.steps.prepare.standardize import Standardize

__all__ = ["Clip", "Encode", "Impute", "Log", "Normalize", "Recode", "Standardize"]
