"""K-nearest neighbours."""

from polars_ml.steps.knn.step import KNN

__all__ = ["KNN"]
