"""Frames of other libraries as Polars frames, with no need for pyarrow."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from polars_ml.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_AHEAD_BYTES = 32e6


def as_frame(rows: object) -> pl.DataFrame | pl.LazyFrame:
    """The rows as a Polars frame. A DuckDB relation becomes a LazyFrame, and so it streams.

    Any other Arrow stream is read into memory, since it may give its rows only once.
    """
    if isinstance(rows, pl.DataFrame | pl.LazyFrame):
        return rows
    if _is_instance(rows, "duckdb", "DuckDBPyRelation"):
        return _scan(rows)
    if _is_instance(rows, "pandas", "DataFrame"):
        return _from_pandas(rows)
    is_column = isinstance(rows, pl.Series) or _is_instance(rows, "pandas", "Series")
    if hasattr(rows, "__arrow_c_stream__") and not is_column:
        return pl.DataFrame(rows)
    raise InputError(
        "expected a Polars DataFrame or LazyFrame, a DuckDB relation or a table with an Arrow "
        f"stream, such as a pandas DataFrame, got {type(rows).__name__}"
    )


def _is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, the value is not of its class."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def read_relation(relation: "DuckDBPyRelation") -> pl.DataFrame:
    """All rows of a relation. A repeated column name gets a number."""
    names = _distinct(relation.columns)
    if names == relation.columns and all(_readable_sql("", t) == "" for t in relation.types):
        return pl.DataFrame(relation)
    return _scan_once(relation, dict(enumerate(names))).collect()


def _scan(relation: Any) -> pl.LazyFrame:
    """A query that runs the relation anew for each pass, on just the columns that are needed."""
    names = dict(enumerate(_distinct(relation.columns)))

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        places = {name: place for place, name in names.items()}
        wanted = {places[name]: name for name in columns} if columns else names
        query = _scan_once(relation if n_rows is None else relation.limit(n_rows), wanted)
        for batch in _read_ahead(query.collect_batches()):
            yield batch if predicate is None else batch.filter(predicate)

    return register_io_source(source, schema=read_relation(relation.limit(0)).schema)


def _read_ahead(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A connection is busy until its result is drained, and Polars may stop before the end."""
    ahead: deque[pl.DataFrame] = deque()
    for batch in batches:
        ahead.append(batch)
        while len(ahead) > 1 and sum(each.estimated_size() for each in ahead) > _AHEAD_BYTES:
            yield ahead.popleft()
    yield from ahead


def _scan_once(relation: "DuckDBPyRelation", names: dict[int, str]) -> pl.LazyFrame:
    """The columns at these places, under these names."""
    types = relation.types
    intervals = {place for place in names if str(types[place]) == "INTERVAL"}
    items = (f"{_readable_sql(f'#{place + 1}', types[place])} as c{place}" for place in names)
    query = pl.scan_arrow_c_stream(relation.project(", ".join(items)))
    durations = query.cast({f"c{place}": pl.Duration("us") for place in intervals})
    return durations.select(pl.col(f"c{place}").alias(name) for place, name in names.items())


def _readable_sql(column: str, sql_type: object) -> str:
    """Polars has no type for an INTERVAL, and panics at a UNION."""
    if str(sql_type) == "INTERVAL":
        return f"epoch_us({column})"
    return f"{column}::varchar" if "UNION(" in str(sql_type) else column


def _distinct(names: Sequence[str]) -> list[str]:
    distinct: dict[str, str] = {}
    for name in names:
        new = name
        number = 0
        while new.lower() in distinct:
            number += 1
            new = f"{name}_{number}"
        distinct[new.lower()] = new
    return list(distinct.values())


def _from_pandas(frame: Any) -> pl.DataFrame:
    """Without the index, and with NaN as null. pandas' own Arrow stream needs pyarrow."""
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"the frame has several columns named {repeated!r}", "rename them.")
    columns = {
        place: pl.Series(frame.iloc[:, place].to_numpy(), nan_to_null=True)
        for place, dtype in enumerate(frame.dtypes)
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    }
    if rest := [place for place in range(len(names)) if place not in columns]:
        columns.update(zip(rest, _through_duckdb(frame.iloc[:, rest]), strict=True))
    return pl.DataFrame([columns[place].alias(name) for place, name in enumerate(names)])


def _through_duckdb(frame: Any) -> list[pl.Series]:
    """A category of text keeps its levels, as an Enum."""
    import duckdb

    numbered = frame.set_axis([f"c{place}" for place in range(frame.shape[1])], axis=1)
    numbered = numbered.assign(**{name: _readable(column) for name, column in numbered.items()})
    with duckdb.connect() as connection:
        columns = read_relation(connection.from_df(numbered)).get_columns()
    return [
        series.cast(pl.String).cast(pl.Enum(list(dtype.categories)))
        if series.dtype == pl.Categorical
        else series
        for series, dtype in zip(columns, numbered.dtypes, strict=True)
    ]


def _readable(column: Any) -> Any:
    """Periods and intervals, such as the bins of `pd.cut`, as text: DuckDB has no such types."""
    pandas = sys.modules["pandas"]
    is_category = isinstance(column.dtype, pandas.CategoricalDtype)
    dtype = column.dtype.categories.dtype if is_category else column.dtype
    if not isinstance(dtype, pandas.PeriodDtype | pandas.IntervalDtype):
        return column
    return column.astype("category").cat.rename_categories(str)
