"""The key-driver verb."""

from polars_ml.model import FrameT
from polars_ml.namespace.verbs import Verbs


class DriverVerbs(Verbs[FrameT]):
    """Part of `frame.ml`."""
