"""Models and their results in a DuckDB database."""

from polars_ml.store.store import Store

__all__ = ["Store"]
