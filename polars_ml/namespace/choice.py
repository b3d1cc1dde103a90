"""The latent-class verb."""

from polars_ml.model import FrameT
from polars_ml.namespace.verbs import Verbs


class ChoiceVerbs(Verbs[FrameT]):
    """Part of `frame.ml`."""
