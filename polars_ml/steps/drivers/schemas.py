"""The methods of a key-driver analysis, and the schemas of its tables."""

from polars_ml.data.features import Schema
from polars_ml.steps.tables import COUNT, INDEX, REAL, TEXT

LINEAR = ("pearson", "std_coef", "usefulness", "lmg", "johnson")
LEARNED = ("rf_gini", "permutation", "xgboost", "nn_permutation")
METHODS = (*LINEAR, *LEARNED, "beta_squared")

# What the bootstrap says of a driver's share and rank.
INTERVALS: Schema = {
    "share_low": REAL,
    "share_high": REAL,
    "rank_low": INDEX,
    "rank_high": INDEX,
    "first_share": REAL,
}
DRIVER_RANKINGS: Schema = {
    "segment": TEXT,
    "rank": INDEX,
    "driver": TEXT,
    "share": REAL,
    "direction": INDEX,
    **dict.fromkeys(METHODS, REAL),
    "lmg_error": REAL,
    **INTERVALS,
    "mean": REAL,
    "r2": REAL,
    "n_rows": COUNT,
}
DRIVER_IMPORTANCE: Schema = {
    "segment": TEXT,
    "driver": TEXT,
    "method": TEXT,
    "value": REAL,
    "share": REAL,
    "rank": INDEX,
    "low": REAL,
    "high": REAL,
    **INTERVALS,
}
DRIVER_COEFFICIENTS: Schema = {
    "segment": TEXT,
    "term": TEXT,
    "driver": TEXT,
    "coef": REAL,
    "per_sd": REAL,
    "se": REAL,
    "p_value": REAL,
    "vif": REAL,
}
