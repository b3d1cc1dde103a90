"""The store's calls."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.errors import InputError, StoreError, quoted
from polars_ml.model import Model
from polars_ml.store import checks, files, membership, migrations, publishing, runs, views
from polars_ml.store.catalog import Catalog
from polars_ml.store.database import Database, Mode, in_transaction, transaction
from polars_ml.store.frames import Connection, fetch
from polars_ml.store.layout import Layout, declared_tables, view_names
from polars_ml.store.rows import Rows, key_columns
from polars_ml.store.runs import Run

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Store:
    """Models and their results in a DuckDB database, for any SQL client to read.

    A file is open only during a call, and the first `save` creates it. Each change is one
    transaction, and a call that fails changes nothing.

    Parameters
    ----------
    path_or_connection
        A file, `":memory:"`, or a DuckDB connection of your own. On a connection the store
        lives in the current database, and joins a transaction that you have open.
    read_only
        Refuse every change.
    timeout
        The seconds to wait while another process has the file locked.

    Examples
    --------
    >>> customers = pl.DataFrame({"id": [1, 2, 3], "spend": [10, 12, 90]})
    >>> store = pml.Store(":memory:")
    >>> store.save("segments", customers.ml.fit(pml.KMeans(2)), rows=customers, key="id")
    1
    >>> store.score("segments", pl.DataFrame({"id": [4], "spend": [80]}))
    1
    >>> store.sql("select id, cluster from segments order by id").rows()
    [(1, 0), (2, 0), (3, 1), (4, 1)]
    """

    def __init__(
        self,
        path_or_connection: "str | os.PathLike[str] | DuckDBPyConnection",
        read_only: bool = False,
        timeout: float = 60.0,
    ) -> None:
        if not isinstance(timeout, int | float) or not timeout >= 0:
            raise InputError(f"`timeout` must be 0 or more seconds, got {timeout!r}")
        self._database = Database(_place(path_or_connection), float(timeout))
        self._read_only = read_only

    def __repr__(self) -> str:
        place = self._database.place
        shown = repr(str(place)) if isinstance(place, Path) else "<connection>"
        return f"Store({shown}{', read_only=True' if self._read_only else ''})"

    def save(
        self,
        name: str,
        model: Model,
        rows: pl.DataFrame | pl.LazyFrame | None = None,
        key: str | Sequence[str] | None = None,
        as_of: date | str | None = None,
    ) -> int:
        """Save a model as a new run of `name`, and return the run's id.

        Parameters
        ----------
        rows
            Rows to apply the model to. Their keys and outputs become the view `name`, and their
            clusters join `cluster_membership`. A LazyFrame streams.
        key
            The column or columns that identify a row: unique, and never null. For a
            LatentClass model, its `person` column saves one row per person.
        as_of
            The date or time that the run stands for. The same `as_of` replaces that run, and
            the greatest is the latest. A run without one ranks by the time it was saved.
        """
        self._require_writable("save")
        checks.check_name(name)
        checks.check_model(model)
        keys, moment, macro = key_columns(key), runs.moment_of(as_of), views.macro_query(model)
        scored = None if rows is None else Rows(model, rows, keys)
        declared = declared_tables(fitted.step for fitted in model.steps)
        results = runs.results_of(model)
        with self._open("create") as (connection, before), transaction(connection):
            catalog = Catalog(connection)
            layout = Layout(connection, declared)
            is_new = not migrations.version_of(connection)
            checks.require_own_name(name, before, layout.views)
            migrations.require_room(catalog)
            if is_new:
                migrations.require_room(catalog, view_names(t.name for t in declared_tables()))
            views.require_free_names(catalog, name, view=True, macro=bool(macro))
            with self._frugal(connection, scored):
                staged = None if scored is None else membership.stage(connection, scored)
            # Only now that no check can fail is the store made, or a run replaced.
            if is_new:
                migrations.migrate(connection, 0, declared)
            else:
                layout.apply(catalog, [run.model for run in before])
            own = [run for run in before if run.model == name]
            runs.remove(connection, [run for run in own if moment and run.as_of == moment])
            run_id = runs.add(connection, name, model, moment, keys)
            runs.add_results(connection, run_id, results)
            if staged and scored:
                membership.assign(connection, run_id, staged, scored)
            after = runs.all_runs(connection)
            latest, saved = (runs.pick(runs.runs_of(after, name), i) for i in (None, run_id))
            if saved == latest:
                views.put_rows_view(connection, catalog, name, latest)
                views.put_macro(catalog, name, macro)
            if any(run.rows_table for run in [*own, saved]):
                views.put_membership(catalog, after)
        checks.warn_of_surprises(model, saved, latest, has_macro=bool(macro))
        return run_id

    def score(
        self,
        name: str,
        rows: pl.DataFrame | pl.LazyFrame,
        *,
        key: str | Sequence[str] | None = None,
    ) -> int:
        """Apply the latest run of `name` to rows, add them to its own, and return their count.

        A row replaces the one of the same key, and `scored_at` records when. A LazyFrame
        streams. `key` is needed only if the run was saved without one.
        """
        self._require_writable("score")
        with self._open("write") as (connection, before):
            run, catalog = runs.runs_of(before, name)[0], Catalog(connection)
            keys = key_columns(key) or run.key_columns
            if run.rows_table and keys != run.key_columns:
                raise InputError(
                    f"`key` is {quoted(keys)}, but {name!r} was saved by {quoted(run.key_columns)}",
                    "leave `key` out, and rename the columns if they differ.",
                )
            scored = Rows(runs.load(connection, run.run_id), rows, keys)
            migrations.require_room(catalog)
            views.require_free_names(catalog, name, view=True, macro=False)
            with transaction(connection):
                with self._frugal(connection, scored):
                    staged = membership.stage(connection, scored, like=run.rows_table)
                # A join or a delete cannot spill all that it holds, so the merge is not frugal.
                whole = membership.merged(connection, run, staged)
                membership.assign(connection, run.run_id, whole, scored)
                if whole.table != run.rows_table:
                    after = runs.all_runs(connection)
                    views.put_rows_view(connection, catalog, name, runs.runs_of(after, name)[0])
                    views.put_membership(catalog, after)
        return staged.count

    def load(self, name: str, run_id: int | None = None) -> Model:
        """The model of the latest run of `name`, or of the run with this id."""
        wanted = None if run_id is None else whole_number("run_id", run_id)
        with self._database.open("read") as connection, transaction(connection):
            known = runs.all_runs(connection) if migrations.version_of(connection) else []
            return runs.load(connection, runs.pick(runs.runs_of(known, name), wanted).run_id)

    def sql(
        self, query: str, params: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> pl.DataFrame:
        """Run SQL on the store's database, with `params` for its `?` or `$name` placeholders.

        A query shares the file with other readers. Any other statement takes it for itself.
        """
        import duckdb

        if not isinstance(query, str):
            raise InputError(f"`query` must be SQL text, got {type(query).__name__}")
        with self._database.open("read") as connection:
            migrations.version_of(connection)
            kinds = {statement.type for statement in connection.extract_statements(query)}
            # Statements such as PIVOT only read, though their kind does not say so.
            guarded = self._read_only and files.is_read_only(connection)
            if kinds <= {duckdb.StatementType.SELECT} or guarded:
                return fetch(connection, query, params)
        self._require_writable("run a statement other than SELECT")
        with self._database.open("write") as connection:
            return fetch(connection, query, params)

    def delete(
        self, name: str, run_id: int | None = None, keep_last: int | None = None
    ) -> list[int]:
        """Delete one run of `name`, all but its `keep_last` latest, or else all of them.

        Returns the ids of the deleted runs. The views then show the latest that is left.
        """
        self._require_writable("delete")
        if run_id is not None and keep_last is not None:
            raise InputError("`delete` takes `run_id` or `keep_last`, not both")
        wanted = None if run_id is None else whole_number("run_id", run_id)
        keep = 0 if keep_last is None else whole_number("keep_last", keep_last, 0)
        with self._open("write") as (connection, before), transaction(connection):
            own, catalog = runs.runs_of(before, name), Catalog(connection)
            doomed = own[keep:] if wanted is None else [runs.pick(own, wanted)]
            migrations.require_room(catalog)
            if own[0] in doomed:
                _show_instead(connection, catalog, name, [r for r in own if r not in doomed])
            runs.remove(connection, doomed)
            views.put_membership(catalog, runs.all_runs(connection))
        return sorted(run.run_id for run in doomed)

    def publish(self, path: str | os.PathLike[str]) -> None:
        """Replace the file at `path`, in one step, with a copy of the whole database.

        A reader that has the old copy open keeps it, and blocks nobody. The copy opens in
        DuckDB 1.4 and later.
        """
        with self._database.open("read") as connection:
            migrations.version_of(connection)
            if in_transaction(connection):
                raise StoreError("cannot publish inside a transaction", "commit it first.")
            publishing.publish(connection, files.resolved(path))

    @contextmanager
    def _open(self, mode: Mode) -> Iterator[tuple[Connection, list[Run]]]:
        """A connection to write on, and all runs. A store of an older format is upgraded."""
        with self._database.open(mode) as connection:
            if version := migrations.version_of(connection):
                migrations.migrate(connection, version, declared_tables())
            yield connection, runs.all_runs(connection) if version else []

    def _frugal(self, connection: Connection, rows: Rows | None) -> AbstractContextManager[None]:
        if rows is None or rows.expected is not None:
            return nullcontext()
        return self._database.frugal(connection, rows.width)

    def _require_writable(self, action: str) -> None:
        if self._read_only:
            raise StoreError(
                f"a read-only store cannot {action}", "open it without `read_only=True`."
            )


def _place(given: object) -> "Path | Connection":
    if isinstance(given, str | os.PathLike) and given != ":memory:":
        return files.resolved(given)
    import duckdb

    if isinstance(given, str):
        return duckdb.connect()
    if not isinstance(given, duckdb.DuckDBPyConnection):
        raise InputError(f"a store takes a path or a DuckDB connection, got {type(given).__name__}")
    return given


def _show_instead(connection: Connection, catalog: Catalog, name: str, left: list[Run]) -> None:
    """Turn a model's view and macro to the latest of the runs that a delete leaves."""
    run = left[0] if left else None
    macro = views.macro_query(runs.load(connection, run.run_id)) if run else None
    views.require_free_names(catalog, name, view=bool(run and run.rows_table), macro=bool(macro))
    views.put_rows_view(connection, catalog, name, run)
    views.put_macro(catalog, name, macro)
