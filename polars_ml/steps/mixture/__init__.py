"""Gaussian mixtures, with categorical features as in a latent class model."""

from polars_ml.steps.mixture.step import Mixture

__all__ = ["Mixture"]
