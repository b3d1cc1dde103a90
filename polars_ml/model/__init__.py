"""Fitted steps in order: fitting, applying, drift and SQL scoring."""

from polars_ml.core.chain import FrameT
from polars_ml.model.model import Model

__all__ = ["FrameT", "Model"]
