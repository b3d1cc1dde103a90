"""The tables of a fitted latent-class model."""

from polars_ml.data.features import Schema
from polars_ml.steps.tables import FLAG, INDEX, REAL, TEXT

CLASS_COEFFICIENTS: Schema = {
    "cluster": INDEX,
    "feature": TEXT,
    "coef": REAL,
    "se": REAL,
    "p_value": REAL,
}
CLASS_SHARES: Schema = {
    "cluster": INDEX,
    "share": REAL,
    "se": REAL,
    "logit": REAL,
    "logit_se": REAL,
}
CLASS_SELECTION: Schema = {
    "n_classes": INDEX,
    "loglik": REAL,
    "aic": REAL,
    "bic": REAL,
    "n_params": INDEX,
    "converged": FLAG,
    "is_best": FLAG,
}
