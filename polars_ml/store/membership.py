"""The table that holds one run's rows: filled, checked and upserted."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from uuid import uuid4

import polars as pl

from polars_ml.errors import InputError
from polars_ml.model.sql.text import identifier, literal, literals
from polars_ml.progress import Progress
from polars_ml.store.frames import Connection, as_query, fetch, run_long, value_of
from polars_ml.store.rows import Rows
from polars_ml.store.runs import Run, now, timestamp

# Key types within one of these can stand for each other, if every value survives the cast.
_FAMILIES = (("INT", "DECIMAL", "FLOAT", "DOUBLE"), ("DATE", "TIMESTAMP"))
_COMPRESSION = {
    **dict.fromkeys(("INTEGER", "BIGINT", "UINTEGER", "UBIGINT"), "bitpacking"),
    "DOUBLE": "uncompressed",  # Computed values use all their bits.
}


@dataclass(frozen=True)
class Staged:
    """A table of checked rows that belongs to no run yet."""

    table: str
    count: int


def stage(connection: Connection, rows: Rows, like: str | None = None) -> Staged:
    """Write the rows to a new table, with the column types of the table `like` if one is named."""
    table, count, scored_at = f"rows_{uuid4().hex[:16]}", 0, timestamp(now())
    with _undone_on_error(connection, table), Progress("save", rows.expected) as progress:
        for number, batch in enumerate(rows):
            if like is not None:
                for name in rows.key:
                    _refuse_changed_keys(connection, batch[name], like)
            with as_query(connection, batch) as source:
                select = f"select *, {scored_at} as scored_at from {source}"
                if number == 0:
                    _create(
                        connection, table, select if like is None else f"from _polars_ml.{like}"
                    )
                connection.execute(f"insert into _polars_ml.{table} by name {select}")
            count += batch.height
            progress.advance(batch.height)
        if rows.expected is None:
            _refuse_repeats(connection, f"_polars_ml.{table}", rows)
    return Staged(table, count)


def _refuse_repeats(connection: Connection, table: str, rows: Rows) -> None:
    """DuckDB sorts any number of keys within its memory limit, but cannot group them within it."""
    key = ", ".join(map(identifier, rows.key))
    codes = f"select hash({key}) as code from {table} order by code"
    repeated = f"select code from ({codes}) qualify code = lag(code) over ()"
    for suspects in fetch(connection, repeated).iter_slices(1000):
        listed = ", ".join(f"{code}::ubigint" for code in suspects.to_series())
        found = fetch(
            connection,
            f"select {key} from {table} where hash({key}) in ({listed}) "
            f"group by {key} having count(*) > 1 limit 1",
        )
        if found.height:
            raise rows.repeated(found.row(0))


def _create(connection: Connection, table: str, query: str) -> None:
    """An empty table with a query's columns. Naming each compression saves trying them all."""
    shape, columns = connection.sql(query), []
    for name, dtype in zip(shape.columns, map(str, shape.types), strict=True):
        method = "rle" if name == "scored_at" else _COMPRESSION.get(dtype)
        columns.append(
            f"{identifier(name)} {dtype}{f' using compression {method}' if method else ''}"
        )
    connection.execute(f"create table _polars_ml.{table} ({', '.join(columns)})")


@contextmanager
def _undone_on_error(connection: Connection, table: str) -> Iterator[None]:
    """Leave no trace even inside the user's transaction, which is not the store's to roll back."""
    import duckdb

    is_first = not value_of(
        connection,
        "select true from duckdb_schemas() "
        "where database_name = current_database() and schema_name = '_polars_ml'",
    )
    if is_first:
        connection.execute("create schema _polars_ml")
    try:
        yield
    except BaseException:
        with suppress(duckdb.Error):  # An aborted transaction can only be rolled back.
            connection.execute(f"drop table if exists _polars_ml.{table}")
            if is_first:
                connection.execute("drop schema _polars_ml")
        raise


def _refuse_changed_keys(connection: Connection, keys: pl.Series, table: str) -> None:
    """Refuse keys that would turn into other keys on taking their type in the table."""
    column = identifier(keys.name)
    old = str(connection.sql(f"select {column} from _polars_ml.{table}").types[0])
    with as_query(connection, keys.to_frame()) as source:
        new = str(connection.sql(f"from {source}").types[0])
        if new == old:
            return
        problem = f"key column {keys.name!r} is {new}, but was saved as {old}"
        if _family(new) != _family(old):
            raise InputError(problem, "cast it to the type that it had when the run was saved.")
        changed = f"try_cast(try_cast({column} as {old}) as {new}) is distinct from {column}"
        lost = value_of(connection, f"select min({column}::varchar) from {source} where {changed}")
    if lost is not None:
        raise InputError(
            f"{problem}, which cannot hold {lost!r}",
            "save the model again, with rows whose key has the wider type.",
        )


def _family(sql_type: str) -> object:
    if sql_type == "INTERVAL" or "ZONE" in sql_type:
        return sql_type
    return next((words for words in _FAMILIES if any(w in sql_type for w in words)), sql_type)


def assign(connection: Connection, run_id: int, staged: Staged, rows: Rows) -> None:
    """Make a staged table the rows of a run."""
    connection.execute(
        f"update _polars_ml.runs set rows_table = {literal(staged.table)}, "
        f"n_keys = {staged.count}, key_columns = {literals(rows.key)}, "
        f"cluster_column = {literal(rows.cluster_column)}, "
        f"probability_column = {literal(rows.probability_column)}, "
        f"distance_column = {literal(rows.distance_column)} where run_id = {run_id}"
    )


def merged(connection: Connection, run: Run, staged: Staged) -> Staged:
    """One table of the staged rows and those of the run's rows that have other keys."""
    if run.rows_table is None:
        return staged
    old, new = f"_polars_ml.{run.rows_table}", f"_polars_ml.{staged.table}"
    same = " and ".join(f"old.{name} = new.{name}" for name in map(identifier, run.key_columns))
    # A transaction remembers each row that it deletes, so copying the rest is cheaper for many.
    if 4 * staged.count > run.n_keys:
        rest = f"select old.* from {old} as old anti join {new} as new on {same}"
        kept = run_long(connection, f"insert into {new} {rest}")
        connection.execute(f"drop table {old}")
        return Staged(staged.table, staged.count + kept)
    gone = run_long(connection, f"delete from {old} as old using {new} as new where {same}")
    run_long(connection, f"insert into {old} select * from {new}")
    connection.execute(f"drop table {new}")
    return Staged(run.rows_table, run.n_keys - gone + staged.count)
