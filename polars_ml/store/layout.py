"""The tables that hold the results of steps, and their views, derived from the declarations."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

import polars as pl

from polars_ml.core.registry import registered_steps
from polars_ml.core.step import Step
from polars_ml.core.tables import Table
from polars_ml.errors import InputError, StoreError, warn
from polars_ml.model.sql.text import folded, identifier, literal, refuse_same_names
from polars_ml.store.catalog import Catalog
from polars_ml.store.drift import MODEL_DRIFT
from polars_ml.store.frames import Connection, as_query, rows_of, types_of

# By the suffix of a view's name: the runs that it shows, and how its comment says so.
SCOPES = {
    "": ("latest_runs", "Shows the latest run of each model."),
    "_history": ("runs", "Shows every run."),
}
HAND_WRITTEN_VIEWS = ("model_runs", "cluster_membership", "cluster_membership_history")

_OWN_COLUMNS = ("model", "run_id", "step", "row_index")
_OWN_NAMES = re.compile(
    r"runs|migrations|last_run|published|(ranked|latest|model)_runs|cluster_membership"
    r"|rows_[0-9a-f]{16}|.*_history"
)
# Only the tables of steps have a comment.
_STORED = """
select table_name, tables.comment, column_name, data_type, columns.comment
from duckdb_columns() as columns
join duckdb_tables() as tables using (database_name, schema_name, table_name)
where database_name = current_database() and schema_name = '_polars_ml'
    and tables.comment is not null and column_name not in ('run_id', 'step', 'row_index')
order by table_name, column_index"""
# The clusters of a row are those of its own step, or else of the last one before it to have any.
_JOIN_NAMES = """
asof left join (select distinct run_id, step from _polars_ml.cluster_summary) as clusterings
    on results.run_id = clusterings.run_id and results.step >= clusterings.step
left join _polars_ml.cluster_names as names
    on names.run_id = clusterings.run_id and names.step = clusterings.step
    and names.cluster = results.cluster"""


@dataclass
class _SqlTable:
    """A table as DuckDB has it, without the columns that number its rows."""

    comment: str
    types: dict[str, str] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)


def declared_tables(steps: Iterable[Step] = ()) -> list[Table]:
    """The tables that every store has, and then those of these steps."""
    built_in = [
        kind for kind in registered_steps().values() if kind.__module__.startswith("polars_ml.")
    ]
    kinds = [*built_in, *(type(step) for step in steps)]
    tables = [table for kind in kinds for table in kind.table_schemas().values()]
    return list({id(table): table for table in [MODEL_DRIFT, *tables]}.values())


def view_names(tables: Iterable[str]) -> list[str]:
    """The views that a store with these tables has, besides those of its models."""
    return [*HAND_WRITTEN_VIEWS, *(name + end for name in dict.fromkeys(tables) for end in SCOPES)]


class Layout:
    """What a database needs in order to hold some tables. Only `apply` writes.

    A table has every column that was ever declared for it, so steps may share a name, and a
    column that a later release adds is NULL in the earlier runs.
    """

    def __init__(self, connection: Connection, declared: Sequence[Table]) -> None:
        self._connection = connection
        self._stored: dict[str, _SqlTable] = {}
        for name, grain, column, sql_type, comment in rows_of(connection, _STORED):
            stored = self._stored.setdefault(name, _SqlTable(grain))
            stored.types[column] = sql_type
            stored.comments[column] = comment or ""
        self._wanted: dict[str, _SqlTable] = {}
        for table in declared:
            types = {column: _sql_type(dtype) for column, dtype in table.items()}
            self._want(table.name, _SqlTable(table.comment or "Results.", types, table.comments))
        for name, stored in self._stored.items():
            self._want(name, stored)
        self._check_names()

    @property
    def views(self) -> list[str]:
        """The names of all views but the models' own."""
        return view_names(self._wanted)

    def _want(self, name: str, table: _SqlTable) -> None:
        wanted = self._wanted.setdefault(name, _SqlTable(table.comment))
        for column, sql_type in table.types.items():
            wanted.comments.setdefault(column, table.comments[column])
            if wanted.types.setdefault(column, sql_type) != sql_type:
                raise StoreError(
                    f"column {column!r} of the table {name!r} is declared as "
                    f"{wanted.types[column]}, but another step or an earlier run has it as "
                    f"{sql_type}",
                    "give the step's table, or that column, a name of its own.",
                )

    def _check_names(self) -> None:
        hint = "rename it in the step's `Table`."
        refuse_same_names(self._wanted, hint)
        for name, table in self._wanted.items():
            if _OWN_NAMES.fullmatch(folded(name)):
                raise InputError(f"a step's table cannot be named {name!r} in a store", hint)
            refuse_same_names([*_OWN_COLUMNS, *table.types], f"in the table {name!r}, {hint}")

    def apply(self, catalog: Catalog, models: Iterable[str], *, all_views: bool = False) -> None:
        """Add the tables, columns and views that are missing, and bring comments up to date.

        A model or an object of the user's that has a view's name keeps it. The view is made by
        the first write after the name is free.
        """
        changed = [name for name, table in self._wanted.items() if table != self._stored.get(name)]
        if changed:
            self._connection.execute("".join(map(self._ddl, changed)))
        taken = set(map(folded, models))
        for name in self._wanted:
            for suffix in SCOPES:
                view = name + suffix
                if folded(view) in taken or catalog.is_users(view):
                    if name not in self._stored:
                        warn(
                            f"the store has no view {view!r}, because a model or an object of "
                            f"yours has that name. The rows are in `_polars_ml.{name}`."
                        )
                elif all_views or name in changed or not catalog.is_ours(view):
                    self._put_view(catalog, name, suffix)

    def _ddl(self, name: str) -> str:
        wanted = self._wanted[name]
        stored = self._stored.get(name)
        table = f"_polars_ml.{identifier(name)}"
        new = [
            f"{identifier(column)} {sql_type}"
            for column, sql_type in wanted.types.items()
            if stored is None or column not in stored.types
        ]
        if stored is None:
            columns = ", ".join(["run_id bigint, step integer, row_index bigint", *new])
            statements = [f"create table {table} ({columns})"]
        else:
            statements = [f"alter table {table} add column {column}" for column in new]
        statements.append(f"comment on table {table} is {literal(wanted.comment)}")
        statements += [
            f"comment on column {table}.{identifier(column)} is {literal(comment)}"
            for column, comment in wanted.comments.items()
            if stored is None or stored.comments.get(column) != comment
        ]
        return "".join(f"{statement};\n" for statement in statements)

    def _put_view(self, catalog: Catalog, name: str, suffix: str) -> None:
        table = self._wanted[name]
        runs, scope = SCOPES[suffix]
        comments = dict(table.comments)
        columns = [f"results.{identifier(column)}" for column in comments]
        names = ""
        has_clusters = table.types.get("cluster", "").endswith(("INT", "INTEGER"))
        if has_clusters and "cluster_name" not in comments:
            comments["cluster_name"] = "The name of the cluster. NULL if it has none."
            columns.append("names.cluster_name")
            names = _JOIN_NAMES
        catalog.put_view(
            name + suffix,
            "step_table",
            comments,
            table=identifier(name),
            columns=", ".join(columns),
            runs=runs,
            names=names,
            grain=table.comment.replace("'", "''"),
            scope=scope,
        )


_COMMON_TYPES: dict[object, str] = {
    pl.String(): "VARCHAR",
    pl.Float64(): "DOUBLE",
    pl.Boolean(): "BOOLEAN",
    pl.Int32(): "INTEGER",
    pl.Int64(): "BIGINT",
    pl.Datetime("us"): "TIMESTAMP",
    pl.List(pl.Float64()): "DOUBLE[]",
}


@cache
def _sql_type(dtype: pl.DataType) -> str:
    """The type that DuckDB gives to a column of this type. Asking it takes a connection."""
    import duckdb

    if dtype in _COMMON_TYPES:
        return _COMMON_TYPES[dtype]
    if dtype in (pl.Object, pl.Null, pl.Unknown):
        raise InputError(
            f"a store cannot hold a column of the type {dtype}",
            "declare one type for it. Values whose type varies can be kept as text.",
        )
    empty = pl.DataFrame(schema={"value": dtype})
    with duckdb.connect() as connection, as_query(connection, empty) as rows:
        return types_of(connection, rows)["value"]
