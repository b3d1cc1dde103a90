"""Runs: each a model's options and tables, written, read back and removed."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime
from functools import partial

import polars as pl

from polars_ml.core.step import Fitted, Step
from polars_ml.errors import InputError, StoreError, quoted
from polars_ml.model import Model
from polars_ml.model.sql.text import identifier, literal, literals
from polars_ml.store.frames import Connection, insert, interruptible, rows_of, value_of
from polars_ml.version import __version__

_MONTH = re.compile(r"\d{4}-\d\d")


@dataclass(frozen=True)
class Run:
    """What the store needs to know of a run without loading its model."""

    run_id: int
    model: str
    as_of: datetime | None
    key_columns: list[str]
    n_keys: int
    rows_table: str | None
    cluster_column: str | None
    distance_column: str | None
    is_latest: bool


def now() -> datetime:
    """The time in UTC, without a zone: Python clients need pytz to read one with."""
    return datetime.now(UTC).replace(tzinfo=None)


def moment_of(as_of: object) -> datetime | None:
    """The `as_of` argument as a time in UTC. One without a zone is taken as it stands."""
    refusal = InputError(
        f"`as_of` must be a date, a datetime or ISO text such as '2026-03-01', got {as_of!r}"
    )
    if isinstance(as_of, str):
        try:
            as_of = datetime.fromisoformat(f"{as_of}-01" if _MONTH.fullmatch(as_of) else as_of)
        except ValueError:
            raise refusal from None
    if isinstance(as_of, datetime):
        return as_of.astimezone(UTC).replace(tzinfo=None) if as_of.tzinfo else as_of
    if isinstance(as_of, date):
        return datetime(as_of.year, as_of.month, as_of.day)
    if as_of is not None:
        raise refusal
    return None


def timestamp(moment: datetime | None) -> str:
    """A time as SQL."""
    return f"{literal(moment.isoformat(' ') if moment else None)}::timestamp"


def all_runs(connection: Connection) -> list[Run]:
    """The runs of every model, each model's from its latest back."""
    columns = ", ".join(field.name for field in fields(Run)[:-1])
    query = (
        f"select {columns}, recency = 1 from _polars_ml.runs "
        "join _polars_ml.ranked_runs using (run_id, model) order by model, recency"
    )
    return [Run(*row) for row in rows_of(connection, query)]


def runs_of(runs: Sequence[Run], name: str) -> list[Run]:
    """The runs of a model that must exist, from its latest back."""
    if found := [run for run in runs if run.model == name]:
        return found
    known = quoted(dict.fromkeys(run.model for run in runs), 50)
    raise StoreError(
        f"the store has no model {name!r}",
        f"its models are {known}." if known else "it has no models yet. `save` one first.",
    )


def pick(runs: Sequence[Run], run_id: int | None) -> Run:
    """The run of this id among one model's, or else its latest."""
    for run in runs:
        if run_id in (None, run.run_id):
            return run
    raise StoreError(
        f"model {runs[0].model!r} has no run {run_id}",
        f"its runs are {quoted((run.run_id for run in runs), 30)}, the latest first.",
    )


def step_tables(connection: Connection) -> list[str]:
    """The tables that hold the results of steps. Only they have a comment."""
    query = (
        "select table_name from duckdb_tables() where database_name = current_database() "
        "and schema_name = '_polars_ml' and comment is not null order by table_name"
    )
    return [name for (name,) in rows_of(connection, query)]


def add(
    connection: Connection, name: str, model: Model, as_of: datetime | None, key: list[str]
) -> int:
    """Record a run without rows, and return its id."""
    connection.execute("update _polars_ml.last_run set run_id = run_id + 1")
    run_id = int(value_of(connection, "select run_id from _polars_ml.last_run"))
    # A clock that is behind, here or on another machine, must not reorder the runs.
    saved_at = f"greatest({timestamp(now())}, max(saved_at))"
    kinds = [type(fitted.step).__name__ for fitted in model.steps]
    options = json.dumps([fitted.step.options() for fitted in model.steps])
    connection.execute(
        "insert into _polars_ml.runs "
        "(run_id, model, saved_at, as_of, steps, options, version, key_columns, n_keys) "
        f"select {run_id}, {literal(name)}, {saved_at}, {timestamp(as_of)}, {literals(kinds)}, "
        f"{literal(options)}, {literal(__version__)}, {literals(key)}, 0 from _polars_ml.runs"
    )
    for table, frame in model.tables.items():
        if frame.height:
            numbered = frame.fill_nan(None).with_row_index("row_index").with_columns(run_id=run_id)
            insert(connection, f"_polars_ml.{identifier(table)}", numbered)
    return run_id


def load(connection: Connection, run_id: int) -> Model:
    """The model of a run."""
    [(kinds, options)] = rows_of(
        connection, f"select steps, options from _polars_ml.runs where run_id = {run_id}"
    )
    if unknown := [kind for kind in kinds if kind not in Step.KINDS]:
        raise StoreError(
            f"run {run_id} has a step {quoted(unknown)} that polars_ml {__version__} lacks",
            "upgrade polars_ml, or import the module that defines the step.",
        )
    pairs = zip(kinds, json.loads(options), strict=True)
    steps = [Step.KINDS[kind].from_options(given) for kind, given in pairs]
    read = partial(_fitted, connection, run_id)
    return interruptible(connection, lambda: Model([read(*each) for each in enumerate(steps)]))


def _fitted(connection: Connection, run_id: int, place: int, step: Step) -> Fitted:
    tables = {}
    for table, schema in step.table_schemas().items():
        query = (
            f"select {', '.join(map(identifier, schema))} from _polars_ml.{identifier(table)} "
            f"where run_id = {run_id} and step = {place} order by row_index"
        )
        tables[table] = pl.DataFrame(connection.sql(query)).rechunk()
    return Fitted(step, tables)


def remove(connection: Connection, runs: Sequence[Run]) -> None:
    """Delete runs, with their tables and rows."""
    if not runs:
        return
    ids = ", ".join(str(run.run_id) for run in runs)
    for table in ["runs", *step_tables(connection)]:
        connection.execute(f"delete from _polars_ml.{identifier(table)} where run_id in ({ids})")
    for run in runs:
        if run.rows_table:
            connection.execute(f"drop table _polars_ml.{run.rows_table}")
