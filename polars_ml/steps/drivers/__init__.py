"""Key drivers: which columns matter most to a target, by several methods."""

from polars_ml.steps.drivers.step import KeyDrivers

__all__ = ["KeyDrivers"]
