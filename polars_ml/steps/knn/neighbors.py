"""Each row's nearest rows, by key. It describes given rows, so it has a verb but no model."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.step import Applier, Fitted, Transformer
from polars_ml.core.tables import REAL, Tables
from polars_ml.data.arguments import whole_number
from polars_ml.data.blocks import spread_out
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.in_place import complete_in_place, read_in_place
from polars_ml.data.schema import Schema
from polars_ml.errors import InputError, LimitError

MAX_LISTED = 10**9  # Rows times k.


@dataclass(frozen=True, eq=False, repr=False)
class Neighbors(Transformer):
    """The step of `frame.ml.neighbors`, which describes the options."""

    k: int
    columns: Columns | None = None
    _: KW_ONLY
    key: str
    standardize: bool = False
    prefix: str = ""

    ROLES: ClassVar = ("key",)
    ROW_WISE: ClassVar = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "k", whole_number("k", self.k))

    def roles(self) -> dict[str, str]:
        return {"key": self.key}

    def learn(self, data: Dataset) -> Tables:
        raise TypeError("a list of neighbours has nothing to learn")

    def applier(self, fitted: Fitted) -> Applier:
        raise TypeError("a list of neighbours does not apply to new rows")

    def outputs(self, fitted: Fitted) -> Schema:
        raise TypeError("a list of neighbours has no model")

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        if schema[self.key] == pl.Object:
            raise InputError(
                f"key column {self.key!r} holds Python objects", "convert them to text or numbers."
            )
        return {
            self.prefix + "neighbors": pl.List(schema[self.key]),
            self.prefix + "neighbor_distances": pl.List(REAL),
        }

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        return self.among(data, None)

    def among(self, data: Dataset, frame: pl.DataFrame | None) -> list[pl.Series]:
        """The lists for a frame's rows. For the data's own rows, each is left out of its list."""
        from polars_ml.steps.knn.kernels.nearest import nearest_rows
        from polars_ml.steps.knn.kernels.search import Index
        from polars_ml.steps.knn.reading import Labelled

        k = self.k
        labelled = Labelled.of(
            data, self.key, self.standardize, k + (frame is None), f"finding {k:,} neighbours"
        )
        queries = read_in_place(labelled.frame if frame is None else frame, data.features)
        complete = complete_in_place(queries, data.features)
        if queries.n * k > MAX_LISTED:
            raise LimitError(
                f"{k:,} neighbours of each of {queries.n:,} rows are more than the limit of "
                f"{MAX_LISTED:,} in all",
                "lower `k`, or pass part of the rows at a time, with all of them as `train`.",
            )
        own = np.full(queries.n, -1)
        if frame is None:
            searched = slice(None) if labelled.kept is None else labelled.kept
            own[searched] = np.arange(len(labelled.labels))
        is_same = frame is None and labelled.kept is None
        index = Index(queries if is_same else labelled.rows(copy=False), labelled.scaling.factor, k)
        places, distances = nearest_rows(index, queries, complete, own, k)
        flat = (labelled.labels.gather(places.ravel()), pl.Series(distances.ravel()))
        names = self.expected_outputs(data.features, data.schema)
        return [
            spread_out(_as_lists(values, k), complete).alias(name)
            for values, name in zip(flat, names, strict=True)
        ]


def _as_lists(values: pl.Series, k: int) -> pl.Series:
    """Each run of k values as a list."""
    if values.is_empty():
        return pl.Series(dtype=pl.List(values.dtype))
    return values.reshape((-1, k)).arr.to_list()
