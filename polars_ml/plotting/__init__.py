"""What charts share, and `model.plot`, which offers the charts that a model's steps declare."""

from polars_ml.plotting.declaration import chart
from polars_ml.plotting.plots import Plots, declared_charts
from polars_ml.plotting.stage import Stage

__all__ = ["Plots", "Stage", "chart", "declared_charts"]
