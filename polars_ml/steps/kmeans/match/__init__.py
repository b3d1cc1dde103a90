"""`match`: start from an earlier model's segments, and carry on their numbers and names."""

from polars_ml.steps.kmeans.match.earlier import Earlier, HasSteps
from polars_ml.steps.kmeans.match.matcher import KEEP_WITHIN, Matcher, Pairing
from polars_ml.steps.kmeans.match.step import MatchingClusterer

__all__ = ["KEEP_WITHIN", "Earlier", "HasSteps", "Matcher", "MatchingClusterer", "Pairing"]
