"""Frames into and out of DuckDB, through the Arrow stream that needs no pyarrow."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from uuid import uuid4

import polars as pl

from polars_ml.data.foreign import read_relation
from polars_ml.errors import InputError, StoreError
from polars_ml.model.sql.text import identifier

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
Connection: TypeAlias = "DuckDBPyConnection"

# Types that travel as another, and the type that DuckDB then makes of them.
_SQL_TYPES: dict[object, str] = {pl.Int128: "hugeint", pl.UInt128: "uhugeint", pl.Time: "time"}


class _Stream:
    """Shows a frame only as an Arrow stream. Given the frame itself, DuckDB imports pyarrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame.rechunk()  # Or each of DuckDB's several requests would do it again.

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.frame.__arrow_c_stream__(requested_schema)


@contextmanager
def as_query(connection: Connection, frame: pl.DataFrame) -> Iterator[str]:
    """A subquery that gives the frame's rows once, in types that DuckDB 1.4 can read back."""
    import duckdb

    view = f"_polars_ml_{uuid4().hex}"
    columns = [_portable(series).alias(f"c{j}") for j, series in enumerate(frame)]
    casts = [f"::{sql}" if (sql := _SQL_TYPES.get(type(t))) else "" for t in frame.dtypes]
    items = (f"c{j}{casts[j]} as {identifier(name)}" for j, name in enumerate(frame.columns))
    stream = _Stream(pl.DataFrame(columns))
    connection.register(view, stream)
    try:
        yield f"(select {', '.join(items)} from {view})"
    finally:
        stream.frame = stream.frame.clear()  # The transaction holds the stream until it ends.
        with suppress(duckdb.Error):  # In an aborted transaction, the rollback will drop it.
            connection.unregister(view)


def insert(connection: Connection, table: str, frame: pl.DataFrame) -> None:
    """Append a frame to a table that has its columns."""
    with as_query(connection, frame) as rows:
        connection.execute(f"insert into {table} by name select * from {rows}")


def _portable(series: pl.Series) -> pl.Series:
    dtype = series.dtype
    if isinstance(dtype, pl.Int128 | pl.UInt128 | pl.Categorical | pl.Enum):
        return series.cast(pl.String)
    if isinstance(dtype, pl.Float16):
        return series.cast(pl.Float32)
    zoned = isinstance(dtype, pl.Datetime) and dtype.time_zone is not None
    if isinstance(dtype, pl.Time):
        _refuse_nanoseconds(series)
    elif (zoned or isinstance(dtype, pl.Duration)) and getattr(dtype, "time_unit", "") == "ns":
        _refuse_nanoseconds(series)
        return series.alias("times").dt.cast_time_unit("us")
    return series


def _refuse_nanoseconds(series: pl.Series) -> None:
    if (series.cast(pl.Int64) % 1000 != 0).any():
        raise InputError(
            f"column {series.name!r} is {series.dtype} and holds nanoseconds, which DuckDB would "
            "round away",
            f"save it as a number, with `pl.col({series.name!r}).to_physical()`.",
        )


def fetch(connection: Connection, query: str, params: object = None) -> pl.DataFrame:
    """A query's result. A repeated column name gets a number, and an interval is a Duration."""
    relation = interruptible(connection, lambda: connection.sql(query, params=params))
    if relation is None:
        return pl.DataFrame()
    try:
        return interruptible(connection, lambda: read_relation(relation))
    except pl.exceptions.ComputeError as error:  # The query failed after its first rows.
        raise StoreError(str(error).removeprefix("got external error: ")) from error


def interruptible(connection: Connection, call: Callable[[], T]) -> T:
    """Run a long query on another thread: the one that works for DuckDB may never see Ctrl-C."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call)
        try:
            while not future.done():
                wait([future], timeout=0.1)
        finally:
            while not future.done():  # Again and again, in case the query had not yet begun.
                connection.interrupt()
                wait([future], timeout=0.1)
        return future.result()


def types_of(connection: Connection, source: str) -> dict[str, str]:
    """The SQL type of each column of a table or a subquery."""
    shape = connection.sql(f"from {source}")
    return dict(zip(shape.columns, map(str, shape.types), strict=True))


def run_long(connection: Connection, statement: str) -> int:
    """Run a statement that may take a while, and return how many rows it changed."""
    return int(interruptible(connection, lambda: value_of(connection, statement)) or 0)


def rows_of(connection: Connection, query: str) -> list[tuple[Any, ...]]:
    """A small result as tuples."""
    return connection.execute(query).fetchall()


def value_of(connection: Connection, query: str) -> Any:
    """The first value of a result, or None if it has no rows."""
    rows = rows_of(connection, query)
    return rows[0][0] if rows else None
