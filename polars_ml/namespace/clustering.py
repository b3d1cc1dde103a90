"""Verbs that find clusters."""

from polars_ml.model import FrameT
from polars_ml.namespace.verbs import Verbs


class ClusteringVerbs(Verbs[FrameT]):
    """Part of `frame.ml`."""
