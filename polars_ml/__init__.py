"""Machine learning on Polars frames, with results that DuckDB can query.

Importing this package adds the `ml` namespace to DataFrame, LazyFrame and Expr.
"""

from polars_ml.config import Config
from polars_ml.errors import (
    InputError,
    LimitError,
    PolarsMLError,
    PolarsMLWarning,
    StoreError,
    TooFewRowsError,
)
from polars_ml.fitting import fit_distributed
from polars_ml.model import Model
from polars_ml.namespace import ml
from polars_ml.steps.pca import PCA
from polars_ml.steps.standardize import Standardize
from polars_ml.version import __version__

__all__ = [
    "PCA",
    "Config",
    "InputError",
    "LimitError",
    "Model",
    "PolarsMLError",
    "PolarsMLWarning",
    "Standardize",
    "StoreError",
    "TooFewRowsError",
    "__version__",
    "fit_distributed",
    "ml",
]
