"""Charts of a model's tables, drawn with Altair."""

from polars_ml.plotting.methods import Plots

__all__ = ["Plots"]
