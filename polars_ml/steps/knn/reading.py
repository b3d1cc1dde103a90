"""From a dataset to the rows that a search runs over."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from polars_ml.core.scaling import Scaling
from polars_ml.data.blocks import batch_rows, slices
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.in_place import complete_in_place, read_in_place
from polars_ml.data.labels import as_labels, restricted
from polars_ml.numerics.arrays import Mask
from polars_ml.numerics.strided import Strided


@dataclass(frozen=True)
class Labelled:
    """A frame that has been checked and measured, over the rows that have a target or a key."""

    frame: pl.DataFrame
    data: Dataset
    column: pl.Series  # The target or key, with null where it is missing.
    scaling: Scaling

    @classmethod
    def of(cls, data: Dataset, name: str, standardize: bool, least: int, purpose: str) -> Self:
        """The data by its column of this name. The purpose needs at least so many rows."""
        frame = data.frame()
        column = as_labels(frame.get_column(name))
        usable = column.is_not_null().to_numpy() if column.has_nulls() else None
        data = restricted(data, frame, usable, name)
        data.require_rows(least, purpose)
        return cls(frame, data, column, Scaling.fit(data, standardize))

    @cached_property
    def kept(self) -> Mask | None:
        """Which rows are complete and labelled; None if all."""
        moments = self.data.moments()
        if moments.n_rows == moments.n_seen:
            return None
        batches = slices(self.frame, batch_rows(len(self.data.features.names)))
        complete = [_are_complete(batch, self.data.features) for batch in batches]
        kept: Mask = np.concatenate(complete) & self.column.is_not_null().to_numpy()
        return kept

    @property
    def labels(self) -> pl.Series:
        """The kept rows' targets or keys."""
        return self.column if self.kept is None else self.column.filter(pl.Series(self.kept))

    def rows(self, *, copy: bool) -> Strided:
        """The kept rows. A model needs a copy: the frame may view an array that changes later."""
        features = self.data.features
        if self.kept is None and not copy:
            return read_in_place(self.frame, features)
        # A few columns at a time, since reading some types makes a copy of its own.
        step = -(-len(features.columns) // 16)
        parts = (features.columns[at : at + step] for at in range(0, len(features.columns), step))
        return Strided(
            [
                block.copy(order="K") if self.kept is None else block.T[self.kept].T
                for part in parts
                for block in read_in_place(self.frame, features.subset(part)).blocks
            ]
        )


def _are_complete(frame: pl.DataFrame, features: Features) -> Mask:
    complete = complete_in_place(read_in_place(frame, features), features)
    return np.ones(len(frame), dtype=bool) if complete is None else complete
