"""Describe groups of rows, and test how they differ."""

from polars_ml.steps.profile.step import Profile

__all__ = ["Profile"]
