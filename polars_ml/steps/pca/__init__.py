"""Principal component analysis."""

from polars_ml.steps.pca.step import PCA

__all__ = ["PCA"]
