"""Runs: each a model's options and tables, written, read back and removed."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta

import polars as pl

from polars_ml.core.registry import check_options, name_of, registered_steps
from polars_ml.core.step import Fitted, Step
from polars_ml.core.tables import Table, Tables
from polars_ml.data.foreign import read_relation
from polars_ml.errors import InputError, StoreError, quoted
from polars_ml.model import Model
from polars_ml.model.sql.text import identifier, literal, literals
from polars_ml.store.frames import Connection, insert, interruptible, rows_of
from polars_ml.version import __version__

_MONTH = re.compile(r"\d{4}-\d\d")
_FURTHEST_AHEAD = timedelta(days=366)
# What a run knows of its table of rows.
ROW_FIELDS = (
    "key_columns",
    "n_keys",
    "rows_table",
    "cluster_column",
    "distance_column",
    "probability_column",
    "rows_saved_at",
)


@dataclass(frozen=True)
class Run:
    """What the store needs to know of a run without loading its model."""

    run_id: int
    model: str
    saved_at: datetime
    as_of: datetime | None
    key_columns: list[str]
    n_keys: int
    rows_table: str | None
    cluster_column: str | None
    distance_column: str | None
    is_latest: bool
    # Format 1 lacks these.
    probability_column: str | None = None
    cluster_names: list[str | None] | None = None
    rows_saved_at: datetime | None = None


def now() -> datetime:
    """The time in UTC, without a zone: Python clients need pytz to read one with."""
    return datetime.now(UTC).replace(tzinfo=None)


def moment_of(as_of: object) -> datetime | None:
    """The `as_of` argument as a time in UTC. One without a zone is taken as it stands."""
    moment = _parsed(as_of)
    if is_far_ahead(moment):
        raise InputError(
            f"`as_of` is {moment:%Y-%m-%d}, over a year ahead. As the latest, it would hide every "
            "run that is saved until then",
            "check the year.",
        )
    return moment


def is_far_ahead(moment: datetime | None) -> bool:
    """Whether a time is so late that it must be a mistake."""
    return moment is not None and moment > now() + _FURTHEST_AHEAD


def _parsed(as_of: object) -> datetime | None:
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
    known = literals(field.name for field in fields(Run))
    result = connection.execute(
        f"select columns(lambda name: name in {known}), recency = 1 as is_latest "
        "from _polars_ml.runs join _polars_ml.ranked_runs using (run_id, model) "
        "order by model, recency"
    )
    names = [column[0] for column in result.description]
    return [Run(**dict(zip(names, row, strict=True))) for row in result.fetchall()]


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


def in_force(runs: Sequence[Run], moment: datetime | None) -> Run:
    """The latest of one model's runs, leaving out any whose `as_of` is after this time."""
    for run in runs:
        if moment is None or run.as_of is None or run.as_of <= moment:
            return run
    raise StoreError(
        f"model {runs[0].model!r} has no run as of {moment}: its first is as of {runs[-1].as_of}",
        "leave out `as_of` to score with the latest run.",
    )


def step_tables(connection: Connection) -> list[str]:
    """The tables that hold the results of steps. Only they have a comment."""
    query = (
        "select table_name from duckdb_tables() where database_name = current_database() "
        "and schema_name = '_polars_ml' and comment is not null order by table_name"
    )
    return [name for (name,) in rows_of(connection, query)]


def results_of(model: Model) -> dict[str, pl.DataFrame]:
    """The model's tables that have rows, in their declared types, and stacked by name."""
    parts: dict[str, list[pl.DataFrame]] = {}
    for place, fitted in enumerate(model.steps):
        for name, declared in fitted.step.table_schemas().items():
            if (frame := fitted.tables[name]).height:
                typed = pl.DataFrame([_as_declared(series, declared) for series in frame])
                parts.setdefault(name, []).append(typed.fill_nan(None).with_columns(step=place))
    return {name: pl.concat(frames, how="diagonal") for name, frames in parts.items()}


def _as_declared(series: pl.Series, declared: Table) -> pl.Series:
    """Refuse a column that would not load as it was saved."""
    dtype = declared.get(series.name)
    if dtype == series.dtype:
        return series
    if dtype is not None:
        with suppress(pl.exceptions.PolarsError):
            if series.cast(dtype).cast(series.dtype).equals(series):
                return series.cast(dtype)
    raise InputError(
        f"column {series.name!r} of the table {declared.name!r} is {series.dtype}, but is "
        + ("not declared" if dtype is None else f"declared as {dtype}"),
        "mend the step's `Table`. Values whose type varies can be kept as text.",
    )


def records_of(model: Model) -> tuple[list[str], str]:
    """The names of a model's steps, and their options as JSON."""
    kinds = [name_of(type(fitted.step)) for fitted in model.steps]
    for fitted in model.steps:
        check_options(fitted.step)
    try:
        return kinds, json.dumps([fitted.step.options() for fitted in model.steps])
    except TypeError as error:
        raise InputError(
            f"the options of {quoted(kinds)} cannot be saved as JSON: {error}",
            "override the step's `options` and `from_options`.",
        ) from None


def add(
    connection: Connection, name: str, records: tuple[list[str], str], as_of: datetime | None
) -> Run:
    """Record a run without rows."""
    connection.execute("update _polars_ml.last_run set run_id = run_id + 1")
    # A clock that is behind, here or on another machine, must not reorder the runs.
    [(run_id, saved_at)] = rows_of(
        connection,
        f"select (from _polars_ml.last_run), greatest({timestamp(now())}, max(saved_at)) "
        "from _polars_ml.runs",
    )
    kinds, options = records
    connection.execute(
        "insert into _polars_ml.runs "
        "(run_id, model, saved_at, as_of, steps, options, version, key_columns, n_keys) values "
        f"({run_id}, {literal(name)}, {timestamp(saved_at)}, {timestamp(as_of)}, "
        f"{literals(kinds)}, {literal(options)}, {literal(__version__)}, [], 0)"
    )
    return Run(run_id, name, saved_at, as_of, [], 0, None, None, None, is_latest=False)


def update(connection: Connection, run: Run, names: Sequence[str] = ROW_FIELDS) -> None:
    """Write these fields of a run."""
    changes = ", ".join(f"{name} = {_as_sql(getattr(run, name))}" for name in names)
    connection.execute(f"update _polars_ml.runs set {changes} where run_id = {run.run_id}")


def _as_sql(value: int | str | list[str] | datetime | None) -> str:
    if isinstance(value, datetime):
        return timestamp(value)
    if isinstance(value, list):
        return literals(value)
    return str(value) if isinstance(value, int) else literal(value)


def add_results(connection: Connection, run_id: int, results: Tables) -> None:
    """Append to the tables of a run."""
    for table, frame in results.items():
        numbered = frame.with_row_index("row_index").with_columns(run_id=run_id)
        insert(connection, f"_polars_ml.{identifier(table)}", numbered)


def load(connection: Connection, run_id: int) -> Model:
    """The model of a run."""
    [(kinds, options)] = rows_of(
        connection, f"select steps, options from _polars_ml.runs where run_id = {run_id}"
    )
    if unknown := [kind for kind in kinds if kind not in registered_steps()]:
        raise StoreError(
            f"run {run_id} has a step {quoted(unknown)} that polars_ml {__version__} lacks",
            "upgrade polars_ml, or import the module that defines the step.",
        )
    pairs = zip(kinds, json.loads(options), strict=True)
    steps = [registered_steps()[kind].from_options(given) for kind, given in pairs]
    stored = step_tables(connection)
    names = dict.fromkeys(name for step in steps for name in step.table_schemas())

    def read(name: str) -> pl.DataFrame:
        rows = f"from _polars_ml.{identifier(name)} where run_id = {run_id} order by row_index"
        return read_relation(connection.sql(rows))

    results = interruptible(connection, lambda: {n: read(n) for n in names if n in stored})
    return Model([_fitted(step, place, results) for place, step in enumerate(steps)])


def _fitted(step: Step, place: int, results: Tables) -> Fitted:
    """A table that the store lacks is empty, and a column that it lacks is null."""
    tables = {}
    for name, declared in step.table_schemas().items():
        rows = results.get(name, pl.DataFrame())
        if rows.height:
            rows = rows.filter(rows["step"] == place)
        tables[name] = pl.DataFrame(
            [
                rows[column].cast(dtype).rechunk()
                if column in rows.columns
                else pl.Series(column, dtype=dtype).clear(rows.height)
                for column, dtype in declared.items()
            ]
        )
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
