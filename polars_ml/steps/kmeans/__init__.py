"""K-means clustering."""

from polars_ml.steps.kmeans.step import KMeans

__all__ = ["KMeans"]
