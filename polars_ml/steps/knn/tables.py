"""The tables of a fitted KNN."""

import polars as pl

from polars_ml.data.features import Schema
from polars_ml.steps.tables import COUNT, FLAG, INDEX, REAL, TEXT

KNN_SELECTION: Schema = {"k": INDEX, "score": REAL, "is_best": FLAG}
KNN_TARGET: Schema = {"column_name": TEXT, "task": TEXT, "dtype": TEXT}
KNN_CLASSES: Schema = {"class_index": INDEX, "label": TEXT, "stored": TEXT, "n_rows": COUNT}
KNN_ROWS: Schema = {"features": pl.List(REAL), "class_index": INDEX, "value": REAL}
