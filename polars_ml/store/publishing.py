"""Replace a published copy of a store, and nothing else, while clients hold it."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import psutil

from polars_ml.errors import StoreError
from polars_ml.model.sql.text import identifier, literal
from polars_ml.store import files, migrations
from polars_ml.store.frames import Connection, run_long, value_of
from polars_ml.store.runs import all_runs

_MARK = "This file is a published copy."
_IS_MARKED = f"""
select true from duckdb_columns()
where database_name = current_database() and schema_name = '_polars_ml'
    and table_name = 'last_run' and comment = {literal(_MARK)}"""


@dataclass(frozen=True)
class _Lineage:
    """What tells a store and its earlier copies from any other database."""

    created_at: datetime  # To the microsecond, so it serves as the store's identity.
    version: int
    is_copy: bool
    last_run: int
    runs: dict[int, tuple[datetime, str | None]]  # When each was saved, and its table of rows.

    @staticmethod
    def of(connection: Connection) -> "_Lineage | None":
        if not (version := migrations.version_of(connection)):
            return None
        first = "select applied_at from _polars_ml.migrations where format_version = 1"
        return _Lineage(
            value_of(connection, first),
            version,
            bool(value_of(connection, _IS_MARKED)),
            value_of(connection, "select run_id from _polars_ml.last_run"),
            {run.run_id: (run.saved_at, run.rows_table) for run in all_runs(connection)},
        )


def publish(connection: Connection, target: Path) -> None:
    """Replace the target, in one step, with a copy of the connection's current database."""
    files.require_folder(target)
    source = files.path_of(connection)
    if source is not None and target.exists() and target.samefile(source):
        raise StoreError(f"{str(target)!r} is the store itself", "publish to another path.")
    try:
        _clear_drafts(target)
        was_held = _require_earlier_copy(target, connection)
        with files.draft_of(target) as draft:
            _copy(connection, draft)
            _replace(target, draft, was_held=was_held)
    except OSError as error:
        raise StoreError(
            f"cannot replace {str(target)!r}: {error}",
            "on Windows, close the clients that have it open. Otherwise check the folder's "
            "permissions and free space.",
        ) from None


def _require_earlier_copy(target: Path, source: Connection) -> bool:
    """Refuse any other file that holds something. Returns whether a writer has held it."""
    if not (target.exists() and target.stat().st_size):
        return False
    with _inspected(target) as (earlier, was_held):
        if reason := _why_not_replace(earlier, source):
            raise _refusal(target, reason)
    return was_held


def _refusal(target: Path, reason: str) -> StoreError:
    return StoreError(
        f"{str(target)!r} {reason}, and `publish` replaces only an earlier copy of this store",
        "publish to another path, or delete that file if you no longer need it.",
    )


@contextmanager
def _inspected(target: Path) -> Iterator[tuple[Connection, bool]]:
    """The target to read, and whether a writer's lock or log made it necessary to duplicate it."""
    try:
        connection = files.connect(target, write=False, deadline=0)
    except files.OpenHereError:
        raise
    except StoreError:
        pass
    else:
        with connection:
            yield connection, False
        return
    with target.open("rb") as file:
        if file.read(12)[8:] != b"DUCK":
            raise _refusal(target, "is not a DuckDB database")
    with files.draft_of(target) as duplicate:
        shutil.copyfile(target, duplicate)
        with files.connect(duplicate, write=False, deadline=0) as connection:
            yield connection, True


def _why_not_replace(target: Connection, source: Connection) -> str | None:
    theirs = _Lineage.of(target)
    ours = _Lineage.of(source)
    if theirs is None or ours is None or theirs.created_at != ours.created_at:
        return "is another database"
    # Copies of format 1 have no mark, so one of those is known by holding nothing newer.
    if not theirs.is_copy and (theirs.version > 1 or ours.is_copy):
        return "is a store, not a published copy"
    if theirs.last_run > ours.last_run:
        return "has runs that this store lacks"
    for run_id in theirs.runs.keys() & ours.runs.keys():
        their_time, their_rows = theirs.runs[run_id]
        our_time, our_rows = ours.runs[run_id]
        if their_time != our_time:
            return "has runs that this store lacks"
        if _last_scored(target, their_rows) > _last_scored(source, our_rows):
            return "has scored rows that this store lacks"
    return None


def _last_scored(connection: Connection, table: str | None) -> datetime:
    latest = table and value_of(connection, f"select max(scored_at) from _polars_ml.{table}")
    return latest or datetime.min


def _copy(connection: Connection, draft: Path) -> None:
    import duckdb

    database = identifier(value_of(connection, "select current_database()"))
    has_store = migrations.version_of(connection)
    copy = f"copy_{uuid4().hex}"
    connection.execute(f"attach {literal(str(draft))} as {copy} (read_write, {files.STORAGE})")
    try:
        run_long(connection, f"copy from database {database} to {copy}")
        if has_store:
            column = f"{copy}._polars_ml.last_run.run_id"
            connection.execute(f"comment on column {column} is {literal(_MARK)}")
        connection.execute(f"checkpoint {copy}")  # Detaching would not report a full disk.
    finally:
        with suppress(duckdb.Error):
            connection.execute(f"detach {copy}")


def _replace(target: Path, draft: Path, *, was_held: bool) -> None:
    """Move the draft to the target, or to a folder of its own that the target then links to.

    A client that holds an old copy for writing may keep its log at `<target>.wal`, and DuckDB does
    not open a file beside another file's log. It looks for the log where a link leads. A link is
    harder to move or archive, so it lasts only while there is such a client.
    """
    if target.exists():
        draft.chmod(target.stat().st_mode)
    copies = files.copies_of(target)
    folders = list(copies.glob(_drafts(target)))
    is_held = was_held or _has_writer(target) or any(_is_held(f / target.name) for f in folders)
    if is_held and os.name != "nt":  # Windows replaces no open file.
        _link(target, draft)
    else:
        files.log_of(target).unlink(missing_ok=True)  # That of a client that was killed.
        draft.replace(target)
    if folders:
        linked = {path.resolve().parent for path in target.parent.iterdir() if path.is_symlink()}
        for folder in set(folders) - linked:
            if _is_orphan(folder) and not _is_held(folder / target.name):
                shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # Some are still needed.
            copies.rmdir()


def _link(target: Path, draft: Path) -> None:
    """Turn the target into a link to the draft."""
    with files.draft_of(target) as link:
        if target.exists() and not target.is_symlink():
            # Under this second name, the old file's lock will tell when its client has gone.
            _home(target, link).hardlink_to(target)
        home = draft.replace(_home(target, draft))
        link.symlink_to(home.relative_to(target.parent))
        link.replace(target)
    files.log_of(target).unlink(missing_ok=True)


def _home(target: Path, draft: Path) -> Path:
    """A path in a new folder. It has the target's name, since a database is named after that."""
    folder = files.copies_of(target) / draft.name
    folder.mkdir(parents=True)
    return folder / target.name


def _is_orphan(draft: Path) -> bool:
    """Whether the other process that named this draft has ended.

    Callers ask the file's lock too, which covers a process in another container.
    """
    maker = int(draft.name.split(".")[-2][:8], 16)
    return maker == os.getpid() or maker not in psutil.pids()


def _is_held(old_copy: Path) -> bool:
    """A lock does not bar its own process, and closing the file there would release it."""
    return old_copy.exists() and (files.is_open(old_copy) or _has_writer(old_copy))


def _has_writer(path: Path) -> bool:
    """Whether a connection of any process holds the file for writing."""
    if not path.exists():
        return False
    try:
        with files.connect(path, write=False, deadline=0) as connection:
            return not files.is_read_only(connection)
    except StoreError as error:
        return isinstance(error, files.BusyError | files.OpenHereError)


def _drafts(target: Path) -> str:
    return f".{glob.escape(target.stem)}.{'[0-9a-f]' * 12}.draft"


def _clear_drafts(target: Path) -> None:
    """Remove what a killed publish has left."""
    pattern = _drafts(target)
    logs = target.parent.glob(f"{pattern}.wal")
    for draft in {*target.parent.glob(pattern), *(log.with_suffix("") for log in logs)}:
        if _is_orphan(draft) and not _has_writer(draft):
            files.remove(draft)
