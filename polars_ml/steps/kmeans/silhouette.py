"""Each row's silhouette. It describes the given rows, so it has a verb but no model."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_ml.core.scaling import Scaling
from polars_ml.core.step import Applier, Fitted, Transformer
from polars_ml.core.tables import REAL, Tables
from polars_ml.data.choice import Columns
from polars_ml.data.dataset import Dataset
from polars_ml.data.features import Features
from polars_ml.data.in_place import columns_in_place
from polars_ml.data.labels import encode, restricted
from polars_ml.data.schema import Schema
from polars_ml.errors import LimitError, TooFewRowsError

MAX_ROWS = 2_000_000
MAX_WORK = 2e14  # Rows squared, times features.


@dataclass(frozen=True, eq=False, repr=False)
class Silhouette(Transformer):
    """The step of `frame.ml.silhouette`, which describes the options."""

    labels: str
    columns: Columns | None = None
    _: KW_ONLY
    standardize: bool = False
    prefix: str = ""

    ROLES: ClassVar = ("labels",)
    ROW_WISE: ClassVar = False

    def roles(self) -> dict[str, str]:
        return {"labels": self.labels}

    def learn(self, data: Dataset) -> Tables:
        raise TypeError("a silhouette has nothing to learn")

    def applier(self, fitted: Fitted) -> Applier:
        raise TypeError("a silhouette does not apply to new rows")

    def outputs(self, fitted: Fitted) -> Schema:
        return self.expected_outputs(fitted.features, {})

    def expected_outputs(self, features: Features, schema: Schema) -> Schema:
        return {self.prefix + "silhouette": REAL}

    def fit_apply(self, data: Dataset) -> list[pl.Series]:
        from polars_ml.numerics.silhouette import silhouettes

        frame = data.frame()
        labels, _ = encode(frame[self.labels])
        data = restricted(data, frame, labels >= 0, self.labels)
        moments = data.require_rows(2, "a silhouette")
        _refuse_too_many(moments.n_rows, len(data.features.names))
        columns = columns_in_place(frame, data.features)
        if moments.n_rows < moments.n_weighted:
            for column in columns:
                labels[np.isnan(column)] = -1
        if labels.max() == labels[labels >= 0].min():
            raise TooFewRowsError(
                f"a silhouette needs two clusters, but column {self.labels!r} is "
                f"{frame[self.labels][int(labels.argmax())]!r} in every complete row"
            )
        scaling = Scaling.fit(data, self.standardize)
        factor = scaling.factor if self.standardize else None
        values = silhouettes(columns, labels, factor=factor)
        return [pl.Series(self.prefix + "silhouette", values, nan_to_null=True)]


def _refuse_too_many(n: int, d: int) -> None:
    most = min(MAX_ROWS, int((MAX_WORK / d) ** 0.5))
    if n > most:
        raise LimitError(
            f"an exact silhouette compares every pair of rows, so with {d:,} features it takes at "
            f"most {most:,} rows; there are {n:,}",
            "use a sample, as in `frame.sample(100_000, seed=0)`, or the estimate of `choose_k`.",
        )
