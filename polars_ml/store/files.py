"""Open and create database files that other processes also use."""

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
from polars_ml.store.frames import Connection, value_of

# The oldest DuckDB that must open a file. Clients in BI tools lag behind.
STORAGE = "storage_version 'v1.4.0'"
_LOCKED = re.compile(r"Could not set lock|File is already open in")
_HOLDER = re.compile(r"(?:is held in|already open in)\s+(.*?\(PID \d+\))", re.DOTALL)
_HELD_HERE = re.compile(r"different configuration|Unique file handle conflict")
_CURRENT = "duckdb_databases() where database_name = current_database()"
_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.4


class BusyError(StoreError):
    """A wait for a file or a connection ran out."""


class OpenHereError(StoreError):
    """This process holds a file in a way that DuckDB lets no other connection share."""


def resolved(given: str | os.PathLike[str]) -> Path:
    """The path without links, but for the one that `publish` makes, since it comes to change."""
    path = Path(given).expanduser().resolve()
    copies = path.parent.parent
    if copies.name != copies_of(path).name:
        return path
    link = copies.with_name(path.name)
    return link if link.resolve() == path else path  # A link that was renamed keeps its copy.


def copies_of(path: Path) -> Path:
    """The folder that a published copy links into, while a client holds one for writing."""
    return path.with_name(f".{path.name}.copies")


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

    with draft_of(path) as draft:
        with duckdb.connect() as connection:
            connection.execute(f"attach {literal(str(draft))} as draft ({STORAGE})")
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
        except (duckdb.Error, UnicodeDecodeError) as error:
            message = _message(error)
            if _HELD_HERE.search(message):
                raise OpenHereError(
                    f"this process already has {str(path)!r} open, read-only, attached or with "
                    "settings of its own",
                    "close that connection, or pass it instead: `pml.Store(connection)`.",
                ) from None
            if not _is_lock(message, path, write):
                raise _unreadable(path, message) from None
            if (left := deadline - time.monotonic()) <= 0:
                holder = _HOLDER.search(message)
                who = holder[1] if holder else f"another process ({message})"
                raise busy(str(path), who) from None
        # At random, so that those who wait do not all wake together.
        time.sleep(min(left, pause * random.SystemRandom().uniform(0.5, 1)))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _message(error: Exception) -> str:
    """DuckDB cannot decode its own error if it quotes Windows in a legacy code page."""
    if isinstance(error, UnicodeDecodeError):
        return error.object.decode(errors="replace")
    return str(error)


def _is_lock(message: str, path: Path, write: bool) -> bool:
    """Windows gives its reason in the user's language, so a file that should open is locked."""
    is_allowed = os.access(path, os.R_OK | (os.W_OK if write else 0))
    return bool(_LOCKED.search(message)) or ("Cannot open file" in message and is_allowed)


def _open(path: Path, write: bool) -> Connection:
    import duckdb

    path = path.resolve()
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
    if not is_shared(connection) or is_open(path):
        return connection
    # DuckDB has joined a connection of this process to a file that has since been replaced.
    name = identifier(value_of(connection, "select current_database()"))
    can_attach = not write and is_read_only(connection)
    connection.close()
    if not can_attach:
        raise OpenHereError(
            f"{str(path)!r} has been replaced, but this process still has the old file open for "
            "writing, and DuckDB would give its rows",
            "close that connection first.",
        )
    connection = duckdb.connect()
    connection.execute(f"attach {literal(str(path))} as {name} (read_only); use {name}")
    return connection


def is_open(path: Path) -> bool:
    """Whether this process has open the very file that is now at the path."""
    descriptors = Path("/dev/fd")
    if not descriptors.is_dir():  # Windows cannot replace a file that is open.
        return True
    wanted = path.stat()
    for entry in descriptors.iterdir():
        with suppress(OSError):  # Closed since it was listed.
            if os.path.samestat(os.fstat(int(entry.name)), wanted):
                return True
    return False


def _unreadable(path: Path, reason: str) -> StoreError:
    return StoreError(
        f"cannot open {str(path)!r} as a DuckDB database: {reason}",
        "check the path and its permissions, or name a new file.",
    )


def busy(name: str, holder: str) -> BusyError:
    """The error for a wait that ran out."""
    return BusyError(
        f"{name!r} is locked by {holder}, and the `timeout` has passed",
        "close it there, or raise `timeout`. Give readers that keep a file open a copy of their "
        "own, with `store.publish(path)`.",
    )


def path_of(connection: Connection) -> Path | None:
    """The file of the connection's current database, or None if that is in memory."""
    path = value_of(connection, f"select path from {_CURRENT}")
    return Path(path).resolve() if path else None


def is_shared(connection: Connection) -> bool:
    """Whether this process has another connection to the same database."""
    return bool(value_of(connection, "select count > 1 from duckdb_connection_count()"))


def is_read_only(connection: Connection) -> bool:
    """Whether DuckDB itself would refuse to change the connection's current database."""
    return bool(value_of(connection, f"select readonly from {_CURRENT}"))


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A free name beside the path, cleared afterwards. It holds the id of this process."""
    draft = path.with_name(f".{path.stem}.{os.getpid():08x}{uuid4().hex[:4]}.draft")
    try:
        yield draft
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """Delete a database file and its log, if they exist."""
    path.unlink(missing_ok=True)
    log_of(path).unlink(missing_ok=True)


def log_of(path: Path) -> Path:
    """Where DuckDB keeps a file's write-ahead log."""
    return path.with_name(f"{path.name}.wal")
