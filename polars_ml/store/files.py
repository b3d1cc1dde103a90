"""Open, create and copy database files that other processes also use."""

import os
import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from polars_ml.errors import StoreError
from polars_ml.model.sql.text import identifier, literal
from polars_ml.store.frames import Connection, run_long, value_of

# The oldest DuckDB that must open a file. Clients in BI tools lag behind.
_STORAGE = "storage_version 'v1.4.0'"
_LOCKED = re.compile(r"Could not set lock|being used by another process|File is already open in")
_HOLDER = re.compile(r"(?:is held in|already open in)\s+(.*?\(PID \d+\))", re.DOTALL)
_HELD_HERE = re.compile(r"different configuration|Unique file handle conflict")
_CURRENT = "duckdb_databases() where database_name = current_database()"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.4


def require_folder(path: Path) -> None:
    """Refuse a path at which no file can be."""
    if not path.parent.is_dir():
        raise StoreError(
            f"the folder {str(path.parent)!r} does not exist", "create it, or mend the path."
        )
    if path.is_dir():
        raise StoreError(
            f"{str(path)!r} is a folder", "name a file in it, such as 'results.duckdb'."
        )


def create(path: Path) -> None:
    """Put an empty database at the path, unless another process is first.

    Made in place, it could be seen, or left by a crash, before it had a header.
    """
    import duckdb

    with _draft(path) as draft:
        with duckdb.connect() as connection:
            connection.execute(f"attach {literal(str(draft))} as draft ({_STORAGE})")
        try:
            os.link(draft, path)
        except OSError:  # The file is there by now, or this file system has no links.
            if not path.exists():
                draft.rename(path)


def connect(path: Path, write: bool, deadline: float) -> Connection:
    """Open an existing database, waiting until the deadline for others to let go of it."""
    import duckdb

    pause = _FIRST_PAUSE
    while True:
        try:
            return _open(path, write)
        except duckdb.Error as error:
            if _HELD_HERE.search(str(error)):
                raise StoreError(
                    f"this process already has {str(path)!r} open, read-only, attached or with "
                    "settings of its own",
                    "close that connection, or pass it instead: `pml.Store(connection)`.",
                ) from None
            if not _LOCKED.search(str(error)):
                raise _unreadable(path, str(error)) from None
            if (left := deadline - time.monotonic()) <= 0:
                holder = _HOLDER.search(str(error))
                raise busy(str(path), holder[1] if holder else "another process") from None
        # At random, so that those who wait do not all wake together.
        time.sleep(min(left, pause * random.SystemRandom().uniform(0.5, 1)))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _open(path: Path, write: bool) -> Connection:
    import duckdb

    try:
        connection = duckdb.connect(str(path), read_only=not write)
    except duckdb.ConnectionException:
        if write:
            raise
        connection = duckdb.connect(str(path))  # Join the writer that this process has open.
    # Given a CSV or Parquet file, DuckDB opens a database in memory, where a save would vanish.
    if path_of(connection) is None:
        connection.close()
        raise _unreadable(path, "it holds data in another format")
    return connection


def _unreadable(path: Path, reason: str) -> StoreError:
    return StoreError(
        f"cannot open {str(path)!r} as a DuckDB database: {reason}",
        "check the path and its permissions, or name a new file.",
    )


def busy(name: str, holder: str) -> StoreError:
    """The error for a wait that ran out."""
    return StoreError(
        f"{name!r} is locked by {holder}, and the `timeout` has passed",
        "close it there, or raise `timeout`. Give readers that keep a file open a copy of their "
        "own, with `store.publish(path)`.",
    )


def path_of(connection: Connection) -> Path | None:
    """The file of the connection's current database, or None if that is in memory."""
    path = value_of(connection, f"select path from {_CURRENT}")
    return Path(path).resolve() if path else None


def is_read_only(connection: Connection) -> bool:
    """Whether DuckDB itself would refuse to change the connection's current database."""
    return bool(value_of(connection, f"select readonly from {_CURRENT}"))


def publish(connection: Connection, target: Path) -> None:
    """Replace the target, in one step, with a copy of the connection's current database."""
    import duckdb

    require_folder(target)
    source = path_of(connection)
    if source is not None and target.exists() and target.samefile(source):
        raise StoreError(f"{str(target)!r} is the store itself", "publish to another path.")
    database, copy = value_of(connection, "select current_database()"), f"copy_{uuid4().hex}"
    with _draft(target) as draft:
        connection.execute(f"attach {literal(str(draft))} as {copy} (read_write, {_STORAGE})")
        try:
            run_long(connection, f"copy from database {identifier(database)} to {copy}")
            connection.execute(f"checkpoint {copy}")  # Detaching would not report a full disk.
        finally:
            with suppress(duckdb.Error):
                connection.execute(f"detach {copy}")
        if target.exists():
            draft.chmod(target.stat().st_mode)
        _log_of(target).unlink(missing_ok=True)  # It would be replayed onto the new file.
        draft.replace(target)


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    """A free name beside the path, cleared afterwards."""
    draft = path.with_name(f".{path.stem}.{uuid4().hex[:12]}.draft")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
        _log_of(draft).unlink(missing_ok=True)


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")
