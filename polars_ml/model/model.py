"""A model: a sequence of fitted steps."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeVar

import polars as pl

from polars_ml.core.chain import (
    apply_steps,
    attach_lazily,
    inputs_of,
    is_row_wise,
    reads_of,
    shortened,
)
from polars_ml.core.step import Fitted, Transformer
from polars_ml.core.tables import INDEX
from polars_ml.data.choice import check_same_shape
from polars_ml.data.features import Schema, present, require_columns, schema_of
from polars_ml.data.text import refuse_numbers_as_text
from polars_ml.errors import InputError, quoted
from polars_ml.model.summary import as_html, as_text

if TYPE_CHECKING:
    from polars_ml.plotting import Plots

FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)


class Model:
    """Fitted steps, in order. Get one from `frame.ml.fit` or `store.load`; it never changes."""

    def __init__(self, steps: Sequence[Fitted]) -> None:
        self._steps = tuple(steps)
        self._shortened = shortened(steps)

    @property
    def steps(self) -> tuple[Fitted, ...]:
        """Each step's options (`.step`) and its own tables (`.tables`)."""
        return self._steps

    @property
    def tables(self) -> Mapping[str, pl.DataFrame]:
        """The results by table name. `step` tells which step a row is from, counting from 0.

        Examples
        --------
        >>> model = pl.DataFrame({"spend": [10, 20, 30]}).ml.fit(pml.Standardize())
        >>> model.tables["feature_scaling"].rows()
        [(0, 'spend', 20.0, 10.0)]
        """
        return _Tables(self._steps)

    def transform(self, frame: FrameT) -> FrameT:
        """Apply the model to a frame, without refitting. Columns are matched by name.

        A row that misses a feature gets null results. A LazyFrame stays lazy, and streams.

        Examples
        --------
        >>> model = pl.DataFrame({"spend": [10, 20, 30]}).ml.fit(pml.Standardize())
        >>> model.transform(pl.DataFrame({"spend": [40, None]}))["spend"].to_list()
        [2.0, None]
        """
        schema = schema_of(frame)
        if not any(fitted.outputs for fitted in self._steps):
            raise InputError(
                f"{type(self._steps[-1].step).__name__} adds no columns to a frame",
                f"its results are in `model.tables`: {quoted(self.tables)}.",
            )
        if isinstance(frame, pl.DataFrame):
            refuse_numbers_as_text(frame, present(list(inputs_of(self._steps)), schema))
        schemas = list(accumulate(self._shortened, _schema_after, initial=schema))
        if isinstance(frame, pl.DataFrame):
            return apply_steps(self._shortened, frame)
        return _apply_lazily(self._shortened, frame, schemas)

    def to_sql(self, table: str) -> str:
        """A DuckDB query that applies this Standardize, PCA or KMeans model to a table or view.

        It returns the columns that `transform` does, and needs nothing but the table.
        """
        from polars_ml.model.sql import scoring_query

        return scoring_query(self._steps, table)

    def drift(self, frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        """Compare a frame with the training data, one figure a row. A LazyFrame streams.

        `metric` is `mean`, `std` or `missing_share` for a `feature`, `share` for a `cluster`,
        or `mean_distance`. `shift` is in training standard deviations for a mean, a difference
        for a share, and a relative change otherwise. `drifted` marks the large ones.
        """
        from polars_ml.model.drift import drift_table

        return drift_table(self._steps, frame)

    @property
    def plot(self) -> "Plots":
        """Charts of the results, as in `model.plot.scree()`. They need the `plot` extra."""
        from polars_ml.plotting import Plots

        return Plots(self)

    def __repr__(self) -> str:
        return as_text(self._steps)

    def _repr_html_(self) -> str:
        filled = [name for name, table in self.tables.items() if table.height]
        return as_html(self._steps, filled, self.plot.available)


def _schema_after(schema: Schema, fitted: Fitted) -> Schema:
    """The schema after one step, which must find the columns that it needs."""
    if not isinstance(fitted.step, Transformer):
        return schema
    check_same_shape(fitted.features, schema)
    require_columns(schema, fitted.step.also_reads(schema))
    return fitted.step.schema_after(fitted.features, schema, fitted.outputs)


def _apply_lazily(
    steps: Sequence[Fitted], query: pl.LazyFrame, schemas: Sequence[Schema]
) -> pl.LazyFrame:
    for fitted, (before, after) in zip(steps, pairwise(schemas), strict=True):
        if fitted.outputs:
            reads, row_wise = reads_of([fitted], before), is_row_wise([fitted])
            query = attach_lazily(
                query, reads, fitted.compute, fitted.outputs, after, row_wise=row_wise
            )
    return query


class _Tables(Mapping[str, pl.DataFrame]):
    """The steps' tables, stacked by name. Each look-up gives a frame of its own."""

    def __init__(self, steps: Sequence[Fitted]) -> None:
        self._steps = steps
        self._names = list(dict.fromkeys(name for fitted in steps for name in fitted.tables))

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._names:
            raise KeyError(f"this model has no table {name!r}; it has {quoted(self._names, 30)}")
        return pl.concat(
            table.select(pl.repeat(place, table.height, dtype=INDEX).alias("step"), pl.all())
            for place, fitted in enumerate(self._steps)
            if (table := fitted.tables.get(name)) is not None
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Tables({quoted(self._names, 30)})"
