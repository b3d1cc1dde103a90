"""Charts of a model's tables, drawn with Altair."""

from polars_ml.plots.methods import MissingExtraError, Plots

__all__ = ["MissingExtraError", "Plots"]
