"""Frames of other libraries, as Polars frames."""

import polars as pl

from polars_ml.errors import InputError


def as_frame(rows: object) -> pl.DataFrame | pl.LazyFrame:
    """The rows as a Polars frame."""
    if isinstance(rows, pl.DataFrame | pl.LazyFrame):
        return rows
    raise InputError(f"expected a Polars DataFrame or LazyFrame, got {type(rows).__name__}")
