"""Mixins for a step that wants a store to keep something other than its outputs for each row."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from polars_ml.core.step import Fitted


class SavesColumns(ABC):
    """A transformer that chooses the columns that `store.save` and `store.score` keep."""

    @abstractmethod
    def saved_columns(self, fitted: "Fitted", frame: pl.DataFrame) -> list[pl.Series]:
        """The columns to keep, with a value for each row of a frame that the applier could take.

        Their names and types must not depend on the rows, of which there may be none.
        """


class PoolsRows(SavesColumns):
    """A clusterer that gives one cluster to all rows of a person, judging by their choices.

    Its saved columns include `n_choices`, with the step's prefix: how many choices the cluster
    rests on, 0 for none. A saved cluster gives way only to one that rests on at least as many.
    """

    @abstractmethod
    def pooled_by(self) -> str:
        """The column that names a person. With it as the key, a store keeps one row for each."""

    @abstractmethod
    def typical_choices(self, fitted: "Fitted") -> int:
        """The choices of an average training person, assumed for rows saved without a count."""
