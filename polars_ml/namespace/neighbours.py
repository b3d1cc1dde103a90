"""Verbs that compare each row with the others."""

from polars_ml.model import FrameT
from polars_ml.namespace.verbs import Verbs


class NeighbourVerbs(Verbs[FrameT]):
    """Part of `frame.ml`."""
