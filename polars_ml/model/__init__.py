"""Fitted steps in order: fitting, applying, drift and SQL scoring."""

from polars_ml.model.model import FrameT, Model

__all__ = ["FrameT", "Model"]
