"""The charts of a key-driver analysis."""

from polars_ml.steps.drivers.charts.quadrants import importance_performance
from polars_ml.steps.drivers.charts.shares import driver_table, drivers

CHARTS = (drivers, driver_table, importance_performance)
