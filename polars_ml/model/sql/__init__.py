"""Models whose steps have formulas, as SQL queries."""

from polars_ml.model.sql.scoring import has_sql, query_over, scoring_query

__all__ = ["has_sql", "query_over", "scoring_query"]
