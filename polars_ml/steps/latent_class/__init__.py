"""The latent-class multinomial logit."""

from polars_ml.steps.latent_class.step import LatentClass

__all__ = ["LatentClass"]
