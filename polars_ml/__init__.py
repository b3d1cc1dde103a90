"""Machine learning on Polars frames, with results that DuckDB can query.

Importing this package adds the `ml` namespace to DataFrame, LazyFrame and Expr.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from polars_ml.config import Config
from polars_ml.errors import (
    InputError,
    LimitError,
    MissingExtraError,
    PolarsMLError,
    PolarsMLWarning,
    StoreError,
    TooFewRowsError,
)
from polars_ml.model import Model
from polars_ml.model.fitting import fit_distributed
from polars_ml.namespace import ml
from polars_ml.steps.drivers import KeyDrivers
from polars_ml.steps.kmeans import KMeans
from polars_ml.steps.kmeans.choose_k import ChooseK
from polars_ml.steps.knn import KNN
from polars_ml.steps.latent_class import LatentClass
from polars_ml.steps.mixture import Mixture
from polars_ml.steps.pca.step import PCA
from polars_ml.steps.prepare import Clip, Encode, Impute, Log, Normalize, Recode, Standardize
from polars_ml.steps.profile import Profile
from polars_ml.version import __version__

if TYPE_CHECKING:
    from polars_ml.estimator import Estimator
    from polars_ml.store import Store
else:

    def __getattr__(name):
        """Load these on first use, since most programs start without them."""
        modules = {"Estimator": "polars_ml.estimator", "Store": "polars_ml.store"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)


__all__ = [
    "KNN",
    "PCA",
    "ChooseK",
    "Clip",
    "Config",
    "Encode",
    "Estimator",
    "Impute",
    "InputError",
    "KMeans",
    "KeyDrivers",
    "LatentClass",
    "LimitError",
    "Log",
    "MissingExtraError",
    "Mixture",
    "Model",
    "Normalize",
    "PolarsMLError",
    "PolarsMLWarning",
    "Profile",
    "Recode",
    "Standardize",
    "Store",
    "StoreError",
    "TooFewRowsError",
    "__version__",
    "fit_distributed",
    "ml",
]
