"""Standardize, PCA and KMeans models as DuckDB queries."""

from polars_ml.scoring_sql.steps import has_sql, query_over, scoring_query

__all__ = ["has_sql", "query_over", "scoring_query"]
