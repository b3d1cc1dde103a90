"""How a result table is declared and built."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_ml.data.schema import Schema

Tables: TypeAlias = Mapping[str, pl.DataFrame]

TEXT = pl.String()
REAL = pl.Float64()
FLAG = pl.Boolean()
INDEX = pl.Int32()
COUNT = pl.Int64()


class Table(Mapping[str, pl.DataType]):
    """The declaration of a result table, which also serves as its schema.

    `comment` says what one row is, and each column is given as `name=(type, comment)`. The
    store derives its table and views from this, so a table is declared nowhere else.
    """

    def __init__(self, name: str, comment: str, /, **columns: tuple[pl.DataType, str]) -> None:
        self.name = name
        self.comment = comment
        self.comments = {column: text for column, (_, text) in columns.items()}
        self._types = {column: dtype for column, (dtype, _) in columns.items()}

    def __getitem__(self, column: str) -> pl.DataType:
        return self._types[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._types)

    def __len__(self) -> int:
        return len(self._types)


MODEL_METRICS = Table(
    "model_metrics",
    "One row per step, segment and figure.",
    segment=(TEXT, "The value of the `by` column, as text. NULL without `by`."),
    metric=(TEXT, "The name of the figure, such as n_rows, n_dropped, inertia or r2."),
    value=(REAL, "The figure."),
)


def table(schema: Schema, /, **columns: Any) -> pl.DataFrame:
    """A table of this schema from arrays or lists. NaN, and columns not given, become null."""
    if unknown := columns.keys() - schema.keys():
        raise KeyError(f"not in the table's schema: {sorted(unknown)}")
    height = len(next(iter(columns.values()), ()))
    return pl.DataFrame(
        [_column(name, columns.get(name, [None] * height), dtype) for name, dtype in schema.items()]
    )


def _column(name: str, values: Any, dtype: pl.DataType) -> pl.Series:
    if dtype == REAL:
        # The copy also keeps a table from sharing memory with an array that changes later.
        return pl.Series(name, np.array(values, dtype=np.float64), nan_to_null=True)
    return pl.Series(name, values.copy() if isinstance(values, np.ndarray) else values, dtype)


def metrics_table(n_rows: int, n_seen: int, **figures: float) -> pl.DataFrame:
    """The `model_metrics` of a step without segments."""
    figures = {"n_rows": n_rows, "n_dropped": n_seen - n_rows, **figures}
    return table(MODEL_METRICS, metric=list(figures), value=list(figures.values()))
