"""The views and the macro through which SQL clients read a store."""

from collections.abc import Sequence

from polars_ml.errors import InputError
from polars_ml.model import Model
from polars_ml.model.sql import has_sql, query_over
from polars_ml.model.sql.text import identifier, literal
from polars_ml.store.catalog import Catalog
from polars_ml.store.frames import Connection, types_of
from polars_ml.store.layout import SCOPES
from polars_ml.store.runs import Run

_MACRO_PARAMETER = "_pml_table"  # A parameter hides any column of its name.


def put_membership(catalog: Catalog, runs: Sequence[Run]) -> None:
    """Write `cluster_membership` and its history over the runs that now exist."""
    for suffix, (_, scope) in SCOPES.items():
        shown = [r for r in runs if r.rows_table and r.cluster_column and (suffix or r.is_latest)]
        members = f"union all {_union([_members(run) for run in shown])}" if shown else ""
        name = "cluster_membership"
        catalog.put_view(name + suffix, name, {}, members=members, scope=scope)


def _members(run: Run) -> str:
    parts = [f"{identifier(name)}::varchar" for name in run.key_columns]
    key = parts[0] if len(parts) == 1 else f"[{', '.join(parts)}]::varchar"
    cluster, distance, probability = (
        identifier(name) if name else "null"
        for name in (run.cluster_column, run.distance_column, run.probability_column)
    )
    return (
        f"select {literal(run.model)}, {run.run_id}::bigint, {key}, {cluster}, {distance}, "
        f"scored_at, {probability}, {_cluster_name(run)} from _polars_ml.{run.rows_table}"
    )


def _cluster_name(run: Run) -> str:
    """A row's cluster name, looked up in a list, which costs nothing if it is not asked for."""
    if not (run.cluster_names and run.cluster_column):
        return "null"
    return f"[{', '.join(map(literal, run.cluster_names))}][{identifier(run.cluster_column)} + 1]"


def _union(queries: list[str]) -> str:
    """In halves, because one chain of a thousand is deeper than DuckDB's parser allows."""
    if len(queries) == 1:
        return queries[0]
    half = len(queries) // 2
    return f"({_union(queries[:half])}\nunion all {_union(queries[half:])})"


def macro_query(model: Model) -> str | None:
    """The body of a model's scoring macro, if SQL can apply the model."""
    try:
        source = f"query_table({_MACRO_PARAMETER})"
        return query_over(model.steps, source) if has_sql(model.steps) else None
    except InputError:  # Its columns have names that SQL cannot tell apart.
        return None


def require_free_names(catalog: Catalog, name: str, *, view: bool, macro: bool) -> None:
    """Refuse a model whose own view or macro would replace something of the user's."""
    hint = "use another name for the model, or rename that object."
    if view:
        catalog.require_free_views([name], hint)
    if macro:
        catalog.require_free_macro(f"{name}_score", hint)


def put_rows_view(connection: Connection, catalog: Catalog, name: str, run: Run | None) -> None:
    """Point the view of a model's name at the rows of its latest run, or drop it."""
    if run is None or run.rows_table is None:
        catalog.drop_view(name)
        return
    columns = types_of(connection, f"_polars_ml.{run.rows_table}")
    comments = {
        column: "Identifies the row." if column in run.key_columns else "An output of the model."
        for column in columns
        if column != "scored_at"
    }
    items = {column: identifier(column) for column in columns}
    if run.cluster_names and run.cluster_column:
        named = f"{run.cluster_column}_name"
        comments[named] = "The name of the cluster. NULL if it has none."
        items[named] = f"{_cluster_name(run)} as {identifier(named)}"
    items["scored_at"] = items.pop("scored_at")
    listed = ", ".join(items.values())
    catalog.put_view(name, "model_rows", comments, table=run.rows_table, columns=listed)


def put_macro(catalog: Catalog, name: str, query: str | None) -> None:
    """Write a model's scoring macro, or drop it. It holds its numbers, and reads no other table."""
    if query is None:
        catalog.drop_macro(f"{name}_score")
    else:
        comment = "Applies the latest run of this model to the table or view that is named."
        catalog.put_macro(f"{name}_score", _MACRO_PARAMETER, query, comment)
