"""Standardize, PCA and KMeans models as DuckDB queries."""

from polars_ml.model.sql.steps import has_sql, query_over, scoring_query

__all__ = ["has_sql", "query_over", "scoring_query"]
