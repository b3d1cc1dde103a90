"""Charts of a model's tables, drawn with Altair."""

from polars_ml.plots.methods import Plots

__all__ = ["Plots"]
