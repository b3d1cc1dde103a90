"""The table that holds one run's rows: filled, checked and upserted."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import uuid4

import polars as pl

from polars_ml.errors import InputError, quoted
from polars_ml.model.sql.text import identifier
from polars_ml.progress import Progress
from polars_ml.store.frames import Connection, as_query, fetch, run_long, types_of, value_of
from polars_ml.store.outputs import Outputs
from polars_ml.store.rows import SavedRows
from polars_ml.store.runs import Run, timestamp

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
    scored_at: datetime


@contextmanager
def staging(
    connection: Connection, rows: SavedRows, scored_at: datetime, like: str | None = None
) -> Iterator[Staged]:
    """Write the rows to a new table, which is dropped again if the block refuses them.

    If the table `like` is named, the new one has its columns and their types too.
    """
    table = f"rows_{uuid4().hex[:16]}"
    known = {} if like is None else types_of(connection, f"_polars_ml.{like}")
    count = 0
    with _undone_on_error(connection, table):
        with Progress("save", rows.expected) as progress:
            for number, batch in enumerate(rows):
                for name in rows.outputs.key if known else ():
                    _refuse_changed_keys(connection, batch[name], known[name])
                with as_query(connection, batch) as source:
                    select = f"select *, {timestamp(scored_at)} as scored_at from {source}"
                    if number == 0:
                        _create(connection, table, types_of(connection, f"({select})") | known)
                    connection.execute(f"insert into _polars_ml.{table} by name {select}")
                count += batch.height
                progress.advance(batch.height)
        if rows.is_streamed:
            _refuse_repeats(connection, f"_polars_ml.{table}", rows.outputs)
        yield Staged(table, count, scored_at)


def _refuse_repeats(connection: Connection, table: str, outputs: Outputs) -> None:
    """DuckDB sorts any number of keys within its memory limit, but cannot group them within it."""
    key = ", ".join(map(identifier, outputs.key))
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
            raise outputs.repeated(found.row(0))


def _create(connection: Connection, table: str, types: dict[str, str]) -> None:
    """An empty table. Naming each column's compression saves trying them all."""
    columns = []
    for name, dtype in types.items():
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


def _refuse_changed_keys(connection: Connection, keys: pl.Series, old: str) -> None:
    """Refuse keys that would turn into other keys on taking the type that was saved."""
    column = identifier(keys.name)
    with as_query(connection, keys.to_frame()) as source:
        new = types_of(connection, source)[keys.name]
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


def same_key(connection: Connection, run: Run, staged: Staged) -> str:
    """The condition that joins a run's rows, as `old`, to staged ones, as `new`."""
    old = types_of(connection, f"_polars_ml.{run.rows_table}")
    new = types_of(connection, f"_polars_ml.{staged.table}")
    conditions = []
    for name in run.key_columns:
        cast = "" if _family(old[name]) == _family(new[name]) else "::varchar"
        conditions.append(f"old.{identifier(name)}{cast} = new.{identifier(name)}{cast}")
    return " and ".join(conditions)


def refuse_blanking(connection: Connection, run: Run, staged: Staged, rows: SavedRows) -> None:
    """Refuse rows that have lost a whole input, if they would change results that the run has.

    New keys lose nothing by it, and neither does the same batch when it comes again.
    """
    blank = rows.inputs.blank_columns
    if not (blank and run.rows_table and set(run.key_columns) == set(rows.outputs.key)):
        return
    old = types_of(connection, f"_polars_ml.{run.rows_table}")
    new = types_of(connection, f"_polars_ml.{staged.table}")
    shared = [name for name in rows.outputs.names if old.get(name) == new[name]]
    changed = " or ".join(_changed(identifier(name), new[name]) for name in shared) or "false"
    count = value_of(
        connection,
        f"select count(*) from _polars_ml.{run.rows_table} old join _polars_ml.{staged.table} new "
        f"on {same_key(connection, run, staged)} where {changed}",
    )
    if count:
        raise InputError(
            f"column {quoted(blank)} has no value in any row, which would overwrite the results "
            f"of {count:,} of the keys that {run.model!r} already has",
            "mend the column where the rows come from, or leave out the keys that are known.",
        )


def _changed(column: str, sql_type: str) -> str:
    differs = f"old.{column} is distinct from new.{column}"
    if sql_type == "DOUBLE":
        differs = f"coalesce(abs(old.{column} - new.{column}) > 1e-9 * abs(old.{column}), true)"
    return f"(old.{column} is not null and {differs})"


def assigned(run: Run, staged: Staged, outputs: Outputs) -> Run:
    """The run with a staged table as its rows."""
    return replace(
        run,
        rows_table=staged.table,
        n_keys=staged.count,
        key_columns=outputs.key,
        cluster_column=outputs.cluster,
        distance_column=outputs.distance,
        probability_column=outputs.probability,
    )


def merged(connection: Connection, run: Run, staged: Staged, outputs: Outputs) -> Staged:
    """One table of the staged rows and those of the run's rows that they do not replace."""
    if run.rows_table is None:
        return staged
    old = f"_polars_ml.{run.rows_table}"
    new = f"_polars_ml.{staged.table}"
    same = same_key(connection, run, staged)
    old_columns = types_of(connection, old).keys()
    count = staged.count
    if outputs.choices and outputs.cluster:
        choices = identifier(outputs.choices)
        saved = f"old.{choices}" if outputs.choices in old_columns else "null"
        assumed = f"if(old.{identifier(outputs.cluster)} is null, 0, {outputs.typical_choices})"
        weaker = f"coalesce(new.{choices}, 0) < coalesce({saved}, {assumed})"
        count -= run_long(
            connection, f"delete from {new} new using {old} old where {same} and {weaker}"
        )
    # A transaction remembers each row that it deletes, so copying the rest is cheaper for many.
    if 4 * count > run.n_keys or old_columns != types_of(connection, new).keys():
        rest = f"select old.* from {old} old anti join {new} new on {same}"
        kept = run_long(connection, f"insert into {new} by name {rest}")
        connection.execute(f"drop table {old}")
        return replace(staged, count=count + kept)
    gone = run_long(connection, f"delete from {old} old using {new} new where {same}")
    run_long(connection, f"insert into {old} by name select * from {new}")
    connection.execute(f"drop table {new}")
    return replace(staged, table=run.rows_table, count=run.n_keys - gone + count)
