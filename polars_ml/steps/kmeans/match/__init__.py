"""`match`: start from an earlier model's segments, and carry on their numbers and names."""

from polars_ml.steps.kmeans.match.earlier import Earlier, HasSteps, Pairing
from polars_ml.steps.kmeans.match.step import MatchingClusterer

__all__ = ["Earlier", "HasSteps", "MatchingClusterer", "Pairing"]
