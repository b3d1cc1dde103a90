"""The tables of a fitted KNN."""

import polars as pl

from polars_ml.core.tables import COUNT, FLAG, INDEX, REAL, TEXT, Table

KNN_SELECTION = Table(
    "knn_selection",
    "One row per number of neighbours, when a list was tried.",
    k=(INDEX, "The number of neighbours."),
    score=(REAL, "The leave-one-out accuracy for classes, or R² for numbers."),
    is_best=(FLAG, "Whether the model keeps this k."),
    brier=(REAL, "The leave-one-out Brier score, which picks k for classes. Lower is better."),
)
KNN_TARGET = Table(
    "knn_target",
    "One row per KNN step.",
    column_name=(TEXT, "The target column."),
    task=(TEXT, "Whether it predicts classes or numbers."),
    dtype=(TEXT, "The Polars type of the predictions."),
)
KNN_CLASSES = Table(
    "knn_classes",
    "One row per class of a KNN target.",
    class_index=(INDEX, "The class, numbered from 0."),
    label=(TEXT, "The class as text."),
    stored=(TEXT, "The text from which the label is restored in its own type."),
    n_rows=(COUNT, "The training rows of the class."),
)
KNN_ROWS = Table(
    "knn_rows",
    "One row per training row of a KNN step.",
    features=(pl.List(REAL), "Its features, in the order of model_features."),
    class_index=(INDEX, "Its class in knn_classes. NULL for a numeric target."),
    value=(REAL, "Its target. NULL for classes."),
)
