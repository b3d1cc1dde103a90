"""The store's calls."""

import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_ml.data.arguments import whole_number
from polars_ml.errors import InputError, StoreError, quoted
from polars_ml.model import Model
from polars_ml.store import checks, files, migrations, publishing, runs, writing
from polars_ml.store.database import Database, Mode, in_transaction, transaction
from polars_ml.store.frames import Connection, fetch
from polars_ml.store.layout import declared_tables
from polars_ml.store.rows import key_columns
from polars_ml.store.runs import Run

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_log = logging.getLogger("polars_ml")
_RUNS = {
    "run_id": pl.Int64(),
    "as_of": pl.Datetime("us"),
    "saved_at": pl.Datetime("us"),
    "n_keys": pl.Int64(),
}


class _Omitted(Enum):
    """The default of an argument for which None would be a dangerous slip."""

    ARGUMENT = 0

    def __repr__(self) -> str:
        return "..."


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
        rows: object = None,
        key: str | Sequence[str] | None = None,
        as_of: date | str | None = None,
    ) -> int:
        """Save a model as a new run of `name`, and return the run's id.

        Parameters
        ----------
        rows
            Rows to apply the model to. Their keys and outputs become the view `name`, and their
            clusters join `cluster_membership`. A LazyFrame or a DuckDB relation streams.
        key
            The column or columns that identify a row: unique, and never null. For a
            LatentClass model, its `person` column saves one row per person.
        as_of
            The date or time that the run stands for, at most a year ahead. The greatest is the
            latest, and a run without one ranks by the time it was saved. The same `as_of`
            replaces that run. Keys that were scored into it and that `rows` lack are kept if the
            fit is the same; if it is not, the save is refused.
        """
        self._require_writable("save")
        checks.check_name(name)
        checks.check_model(model)
        began = time.perf_counter()
        keys = key_columns(key)
        saving = writing.Saving(name, model, keys, runs.moment_of(as_of))
        with ExitStack() as stack:
            read = None
            if rows is not None:
                read = stack.enter_context(self._database.reading(model, rows, keys))
                read.outputs.doubt_key_as_feature()
            with self._open("create") as (connection, before), transaction(connection):
                saved, latest = saving.write(self._database, connection, before, read)
        checks.warn_of_surprises(model, saved, latest, has_macro=bool(saving.macro))
        _log.info(
            "saved run %d of %r with %s rows to %s in %.2f s",
            saved.run_id,
            name,
            f"{saved.n_keys:,}",
            self._database,
            time.perf_counter() - began,
        )
        return saved.run_id

    def score(
        self,
        name: str,
        rows: object,
        *,
        key: str | Sequence[str] | None = None,
        as_of: date | str | None = None,
    ) -> int:
        """Apply the latest run of `name` to rows, add them to its own, and return their count.

        A row replaces the one of the same key, and `scored_at` records when. A latent class gives
        way only to one from at least as many choices. The view `model_drift` records how the
        batch differs from the training rows. A LazyFrame or a DuckDB relation streams.

        Parameters
        ----------
        key
            Needed only if the run was saved without one.
        as_of
            The date or time that the batch stands for. It goes to the run that was the latest
            then, and its drift replaces that of an earlier batch with the same `as_of`.
        """
        self._require_writable("score")
        began = time.perf_counter()
        moment = runs.moment_of(as_of)
        with self._open("write") as (connection, before):
            run = runs.in_force(runs.runs_of(before, name), moment)
            keys = key_columns(key) or run.key_columns
            if run.rows_table and keys != run.key_columns:
                raise InputError(
                    f"`key` is {quoted(keys)}, but {name!r} was saved by {quoted(run.key_columns)}",
                    "leave `key` out, and rename the columns if they differ.",
                )
            model = runs.load(connection, run.run_id)
            with self._database.reading(model, rows, keys) as read, transaction(connection):
                count = writing.score(self._database, connection, before, run, model, read, moment)
        _log.info(
            "scored %s rows into run %d of %r in %s in %.2f s",
            f"{count:,}",
            run.run_id,
            name,
            self._database,
            time.perf_counter() - began,
        )
        return count

    def runs(self, name: str) -> pl.DataFrame:
        """The `run_id`, `as_of`, `saved_at` and `n_keys` of each run of `name`, the latest first.

        Before the first save there are none, even if the file does not exist yet.
        """
        known = []
        if not isinstance(place := self._database.place, Path) or place.exists():
            with self._database.open("read") as connection:
                known = runs.all_runs(connection) if migrations.version_of(connection) else []
        own = [run for run in known if run.model == name]
        return pl.DataFrame({field: [getattr(run, field) for run in own] for field in _RUNS}, _RUNS)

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
        self,
        name: str,
        run_id: int | _Omitted = _Omitted.ARGUMENT,
        keep_last: int | _Omitted = _Omitted.ARGUMENT,
    ) -> list[int]:
        """Delete one run of `name`, all but its `keep_last` latest, or else all of them.

        Returns the ids of the deleted runs. The views then show the latest that is left. An
        explicit None is an error, since it tends to come from a look-up that found nothing.
        """
        self._require_writable("delete")
        if run_id is None or keep_last is None:
            raise InputError(
                f"`{'run_id' if run_id is None else 'keep_last'}` is None, so nothing was deleted",
                f"pass a number. To delete every run, call `store.delete({name!r})`.",
            )
        if not isinstance(run_id, _Omitted) and not isinstance(keep_last, _Omitted):
            raise InputError("`delete` takes `run_id` or `keep_last`, not both")
        wanted = None if isinstance(run_id, _Omitted) else whole_number("run_id", run_id)
        keep = 0 if isinstance(keep_last, _Omitted) else whole_number("keep_last", keep_last, 0)
        with self._open("write") as (connection, before), transaction(connection):
            own = runs.runs_of(before, name)
            doomed = own[keep:] if wanted is None else [runs.pick(own, wanted)]
            writing.delete(connection, own, doomed)
        return sorted(run.run_id for run in doomed)

    def publish(self, path: str | os.PathLike[str]) -> None:
        """Replace the file at `path`, in one step, with a copy of the whole database.

        Only an earlier copy of this store is replaced. A client that has the old copy open keeps
        it, and blocks nobody. The copy opens in DuckDB 1.4 and later.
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
