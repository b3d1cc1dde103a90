"""What a dataset needs to know of the steps that were fitted before its own."""

from typing import Protocol

import polars as pl

from polars_ml.data.features import Features
from polars_ml.data.schema import Schema


class Upstream(Protocol):
    """The steps fitted so far, as a function of raw batches."""

    @property
    def originals(self) -> Features:
        """The columns that they take from a frame, in the user's units."""

    @property
    def written(self) -> frozenset[str]:
        """The columns that they add or rewrite."""

    @property
    def changed(self) -> frozenset[str]:
        """Those of them that are no longer in the user's units."""

    @property
    def row_wise(self) -> bool:
        """If not, they must be given all the rows as one batch."""

    def reads(self, schema: Schema) -> list[str]:
        """The columns of such a frame that they need."""

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame that the next step sees."""

    def clean(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame that `originals` are read from: raw, but with its labels and codes recoded."""
