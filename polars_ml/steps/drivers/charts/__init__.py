"""The charts of a key-driver analysis."""

from polars_ml.steps.drivers.charts.contributions import contributions
from polars_ml.steps.drivers.charts.differences import driver_differences
from polars_ml.steps.drivers.charts.quadrants import importance_performance
from polars_ml.steps.drivers.charts.shares import driver_table, drivers

CHARTS = (drivers, driver_table, importance_performance, driver_differences, contributions)
