"""Where a store lives: a file opened for each call, or the user's own connection."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from weakref import WeakValueDictionary

import polars as pl

from polars_ml.errors import StoreError
from polars_ml.model import Model
from polars_ml.model.sql.text import literal
from polars_ml.store import files
from polars_ml.store.frames import Connection, value_of
from polars_ml.store.rows import SavedRows, reading

Mode = Literal["read", "write", "create"]

_BYTES_PER_THREAD = 80e6
_BYTES_PER_COLUMN = 2e6  # Two row groups of doubles.

# Threads share a process's hold on a file, so among themselves they take turns by these.
_turns: WeakValueDictionary[object, threading.Lock] = WeakValueDictionary()
_turns_lock = threading.Lock()


def _forget_turns() -> None:
    global _turns, _turns_lock
    _turns = WeakValueDictionary()
    _turns_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_turns)


@dataclass(frozen=True)
class Database:
    """A file's path or a borrowed connection, and how long to wait for it."""

    place: "Path | Connection"
    timeout: float

    def __str__(self) -> str:
        return str(self.place) if isinstance(self.place, Path) else "the connection"

    @contextmanager
    def open(self, mode: Mode) -> Iterator[Connection]:
        """A connection for one call. Only "create" makes a missing file."""
        deadline = time.monotonic() + self.timeout
        with self._own_errors(), ExitStack() as stack:
            if isinstance(self.place, Path):
                stack.enter_context(self._turn(self.place, deadline))
                _require_file(self.place, mode)
                yield stack.enter_context(files.connect(self.place, mode != "read", deadline))
            else:
                stack.enter_context(self._turn(id(self.place), deadline))
                if mode != "read":
                    stack.enter_context(self._turn(files.path_of(self.place), deadline))
                yield self.place

    @contextmanager
    def reading(self, model: Model, frame: object, key: list[str]) -> Iterator[SavedRows]:
        """Rows to write. Their query may run on a borrowed connection, so it ends first."""
        if isinstance(self.place, Path):
            with reading(model, frame, key) as rows:
                yield rows
            return
        try:
            with self._own_errors(), reading(model, frame, key) as rows, rows.spooled():
                yield rows
        except BaseException:
            _wait_until_idle(self.place)
            raise

    @contextmanager
    def frugal(self, connection: Connection, rows: SavedRows) -> Iterator[None]:
        """Make DuckDB spill early. Left alone, it keeps all of a stream that it writes in memory.

        The setting holds for every connection to the database, so it is left to any other one.
        """
        import duckdb

        if not (rows.is_streamed and isinstance(self.place, Path)) or files.is_shared(connection):
            yield
            return
        before = value_of(connection, "select current_setting('memory_limit')")
        threads = value_of(connection, "select current_setting('threads')")
        limit = max(threads, 2) * (_BYTES_PER_THREAD + rows.width * _BYTES_PER_COLUMN)
        connection.execute(f"set memory_limit = '{limit / 1e6:.0f}MB'")
        try:
            yield
        finally:
            with suppress(duckdb.Error):  # Another connection may have joined since.
                connection.execute(f"set memory_limit = {literal(before)}")

    @contextmanager
    def _turn(self, key: object, deadline: float) -> Iterator[None]:
        with _turns_lock:
            lock = _turns.setdefault(key, threading.Lock())
        wait = min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)
        if not lock.acquire(timeout=wait):
            raise files.busy(str(self), f"another thread of this process (PID {os.getpid()})")
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            raise self._explained(error) from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # DuckDB's form of Ctrl-C.
                raise KeyboardInterrupt from None
            raise

    def _explained(self, error: Exception) -> StoreError:
        if any(sign in str(error) for sign in ("No space left", "File too large", "quota")):
            return StoreError(
                f"the disk is full, so nothing was written: {error}",
                "free some space, or prune old runs with `store.delete(name, keep_last=...)`.",
            )
        return StoreError(f"in {self}: {error}")


def _wait_until_idle(connection: Connection) -> None:
    """A query that Polars has abandoned keeps its connection busy until Polars is next called."""
    import duckdb

    for _ in range(500):
        try:
            value_of(connection, "select 1")
        except duckdb.ResourceInUseException:
            time.sleep(0.004)
            pl.Series([0]).sum()
            continue
        except duckdb.Error:  # It is closed, or its transaction is aborted.
            pass
        return


def _require_file(path: Path, mode: Mode) -> None:
    files.require_folder(path)
    if path.exists():
        return
    if mode != "create":
        raise StoreError(
            f"there is no store at {str(path)!r}: the file does not exist",
            "check the path. The first `save` creates the file.",
        )
    files.create(path)


def in_transaction(connection: Connection) -> bool:
    """Whether a transaction is open. Trying BEGIN to find out would abort it."""
    first, second = (value_of(connection, "select txid_current()") for _ in range(2))
    return bool(first == second)


@contextmanager
def transaction(connection: Connection) -> Iterator[None]:
    """All or nothing. Inside the user's transaction, committing is left to the user.

    DuckDB has no savepoints, so callers make every check before they write.
    """
    import duckdb

    if in_transaction(connection):
        yield
        return
    connection.begin()
    try:
        yield
        connection.commit()
    except BaseException:
        with suppress(duckdb.Error):  # A failed commit has already rolled back.
            connection.rollback()
        raise
