"""A model: a sequence of fitted steps."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, overload

import polars as pl

from polars_ml.core.chain import Chain, FrameT
from polars_ml.core.clusters import CLUSTER_NAMES, Clusterer, cluster_column, named, names_of
from polars_ml.core.step import Fitted, Transformer
from polars_ml.core.tables import INDEX, table
from polars_ml.data.foreign import as_frame
from polars_ml.errors import InputError, quoted
from polars_ml.model.summary import as_html, as_text

if TYPE_CHECKING:
    from polars_ml.plotting import Plots


class Model:
    """Fitted steps, in order. Get one from `frame.ml.fit` or `store.load`; it never changes.

    Some steps give it methods of their own, as `KeyDrivers` gives `explain`.
    """

    def __init__(self, steps: Sequence[Fitted]) -> None:
        self._chain = Chain(steps)

    @property
    def steps(self) -> tuple[Fitted, ...]:
        """Each step's options (`.step`) and its own tables (`.tables`)."""
        return self._chain.steps

    @property
    def tables(self) -> Mapping[str, pl.DataFrame]:
        """The results by table name. `step` tells which step a row is from, counting from 0.

        Examples
        --------
        >>> model = pl.DataFrame({"spend": [10, 20, 30]}).ml.fit(pml.Standardize())
        >>> model.tables["feature_scaling"].rows()
        [(0, 'spend', 20.0, 10.0)]
        """
        return _Tables(self.steps)

    @overload
    def transform(self, frame: FrameT) -> FrameT: ...
    @overload
    def transform(self, frame: object) -> Any: ...
    def transform(self, frame: object) -> Any:
        """Apply the model to a frame, without refitting. Columns are matched by name.

        The frame's own columns come back as they were, unless the model ends with a step that
        rewrites them, or a PCA replaces them. A row that misses a feature gets null results. A
        LazyFrame stays lazy, and streams.

        Examples
        --------
        >>> model = pl.DataFrame({"spend": [10, 20, 30]}).ml.fit(pml.Standardize())
        >>> model.transform(pl.DataFrame({"spend": [40, None]}))["spend"].to_list()
        [2.0, None]
        """
        rows: Any = as_frame(frame)
        return self._scoring().transform(rows)

    def _scoring(self) -> Chain:
        """The chain, provided that it gives something for each row."""
        if self._chain.outputs:
            return self._chain
        last = self.steps[-1].step
        if isinstance(last, Transformer):
            raise InputError(
                f"this {type(last).__name__} was saved without what it needs to score rows",
                "fit it again with this release.",
            )
        raise InputError(
            f"{type(last).__name__} adds no columns to a frame",
            f"its results are in `model.tables`: {quoted(self.tables)}.",
        )

    def expr(self, name: str | None = None) -> pl.Expr:
        """An expression for one of the columns that `transform` adds, or for a struct of them all.

        It works row by row, so it streams, and suits `filter`, `group_by` and `over`. Expressions
        of one model that see the same rows share one application of it.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [1, 2, 50]})
        >>> model = frame.ml.fit(pml.KMeans(2))
        >>> frame.filter(model.expr("cluster") == 1)["spend"].to_list()
        [50]
        """
        from polars_ml.model.expression import model_expression

        return model_expression(self._scoring(), name)

    def to_sql(
        self, table: str, dialect: str = "duckdb", *, keep: str | Sequence[str] | None = None
    ) -> str:
        """A query that gives the columns of `transform`, and needs nothing but the table.

        Parameters
        ----------
        table
            The name of a table or view, a subquery, or a dbt reference: `{{ ref('orders') }}`.
        dialect
            "duckdb", "postgres", "sqlite", "spark", "snowflake" or "bigquery".
        keep
            The table's columns to return before the outputs, if not all. PostgreSQL and SQLite
            cannot leave a column out of `*`: there a PCA's inputs stay, and a model that rewrites
            columns returns only its outputs and these.
        """
        from polars_ml.model.sql import scoring_query

        return scoring_query(self._scoring().steps, table, dialect, keep)

    def drift(self, frame: object) -> pl.DataFrame:
        """Compare a frame with the training data, one figure a row. A LazyFrame streams.

        `metric` is `mean`, `std`, `missing_share`, `distribution` or `level_share` for a
        `feature`, `share` for a `cluster`, or `mean_distance`. `drifted` marks the shifts that are
        both large and beyond chance, so that at most 5% of unchanged batches have any.
        """
        from polars_ml.model.drift import drift_table

        return drift_table(self.steps, as_frame(frame))

    def name_clusters(self, names: Mapping[int, str]) -> "Model":
        """A new model that also gives `cluster_name`, wherever it gives `cluster`.

        The names are for the last step that assigns clusters, and join any that it has. A
        cluster without a name gets null.

        Examples
        --------
        >>> frame = pl.DataFrame({"spend": [1, 2, 50]})
        >>> model = frame.ml.fit(pml.KMeans(2)).name_clusters({0: "Light", 1: "Heavy"})
        >>> model.transform(frame)["cluster_name"].to_list()
        ['Light', 'Light', 'Heavy']
        """
        clusterers = [fitted for fitted in self.steps if isinstance(fitted.step, Clusterer)]
        if not clusterers:
            raise InputError("the model has no step that assigns clusters, so none to name")
        last = clusterers[-1]
        _check_names(names, last.tables["cluster_summary"]["cluster"].to_list())
        known = dict(sorted((names_of(last) | {int(c): n for c, n in names.items()}).items()))
        rows = table(CLUSTER_NAMES, cluster=list(known), cluster_name=list(known.values()))
        renamed = Fitted(last.step, {**last.tables, CLUSTER_NAMES.name: rows})
        return Model([renamed if fitted is last else fitted for fitted in self.steps])

    @property
    def plot(self) -> "Plots":
        """Charts of the results, as in `model.plot.scree()`. They need the `plot` extra."""
        from polars_ml.plotting import Plots

        return Plots(self)

    def __getattr__(self, name: str) -> Any:
        """A method that one of the steps declares. If several do, the last one's."""
        if not name.startswith("_"):
            for place, fitted in reversed(list(enumerate(self.steps))):
                if name in fitted.step.METHODS:
                    method = partial(getattr(fitted.step, name), Chain(self.steps[: place + 1]))
                    method.__doc__ = method.func.__doc__
                    return method
        raise AttributeError(f"neither a Model nor any of this one's steps has {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(n for fitted in self.steps for n in fitted.step.METHODS)]

    def __repr__(self) -> str:
        return as_text(self.steps)

    def _repr_html_(self) -> str:
        filled = [name for name, table in self.tables.items() if table.height]
        return as_html(self.steps, filled, self.plot.available)


def _check_names(names: object, clusters: list[int]) -> None:
    example = 'pass a dict from number to text, as in `{0: "Regulars", 1: "Lapsed"}`.'
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
        raise InputError(f"`names` must give text for clusters, got {names!r}", example)
    if unknown := [c for c in names if not isinstance(c, Integral) or int(c) not in clusters]:
        raise InputError(
            f"the model has no cluster {quoted(unknown)}", f"its clusters are {quoted(clusters)}."
        )


class _Tables(Mapping[str, pl.DataFrame]):
    """The steps' tables, stacked by name. Each look-up gives a frame of its own."""

    def __init__(self, steps: Sequence[Fitted]) -> None:
        self._steps = steps
        self._names = list(dict.fromkeys(name for fitted in steps for name in fitted.tables))

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._names:
            raise KeyError(f"this model has no table {name!r}; it has {quoted(self._names, 30)}")
        parts = []
        for place, fitted in enumerate(self._steps):
            if (rows := fitted.tables.get(name)) is None:
                continue
            columns = [pl.repeat(place, rows.height, dtype=INDEX, eager=True).alias("step")]
            names = self._cluster_names(place)
            for series in rows.get_columns():
                columns.append(series)
                if series.name == "cluster" and "cluster_name" not in rows and names:
                    columns.append(named(series, names))
            parts.append(pl.DataFrame(columns))
        return pl.concat(parts, how="diagonal")

    def _cluster_names(self, place: int) -> dict[int, str]:
        """The names of a step's own clusters, or of the earlier step's that it describes."""
        fitted = self._steps[place]
        roles = fitted.step.roles().values()
        for earlier in self._steps[:place]:
            if names_of(earlier) and cluster_column(earlier) in roles:
                return names_of(earlier)
        return names_of(fitted)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Tables({quoted(self._names, 30)})"
