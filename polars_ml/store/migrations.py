"""The format of a store: numbered folders of `sql/migrations`, applied in order."""

import re
from pathlib import Path

from polars_ml.errors import StoreError
from polars_ml.model.sql.text import literal
from polars_ml.store.catalog import SQL, Catalog
from polars_ml.store.database import transaction
from polars_ml.store.frames import Connection, value_of
from polars_ml.store.views import put_shared_views, shared_view_names
from polars_ml.version import __version__

MIGRATIONS = SQL / "migrations"

_HAS_STORE = """
select true from duckdb_tables()
where database_name = current_database() and schema_name = '_polars_ml'
    and table_name = 'migrations'"""
_STEP_TABLE = re.compile(r"create table _polars_ml\.(\w+) \(\s*run_id bigint, step integer")


def _scripts() -> dict[int, list[Path]]:
    folders = sorted(MIGRATIONS.glob("[0-9]*"))
    return {int(folder.name): sorted(folder.glob("*.sql")) for folder in folders}


def current_version() -> int:
    """The format that this release writes."""
    return max(_scripts())


def version_of(connection: Connection) -> int:
    """The format of the store, or 0 if the database holds none. A newer one is refused."""
    if not value_of(connection, _HAS_STORE):
        return 0
    latest = "select {} from _polars_ml.migrations order by format_version desc limit 1"
    version = int(value_of(connection, latest.format("format_version")))
    if version > current_version():
        raise StoreError(
            f"this store has format version {version}, from a newer release (polars_ml "
            f"{value_of(connection, latest.format('version'))}); polars_ml {__version__} knows "
            f"formats up to {current_version()}",
            "upgrade polars_ml. The store was not changed.",
        )
    return version


def reserved_names() -> list[str]:
    """The names of the views that every store has."""
    texts = (path.read_text(encoding="utf-8") for paths in _scripts().values() for path in paths)
    return shared_view_names(name for text in texts for name in _STEP_TABLE.findall(text))


def require_room(catalog: Catalog) -> None:
    """Refuse a database in which the user's own objects have the names of the store's views."""
    catalog.require_free_views(
        reserved_names(), "rename it, or keep the store in a database of its own."
    )


def migrate(connection: Connection, version: int) -> None:
    """Bring a store of this version up to date. Each migration commits with its record.

    The views are written once, with the last, since their files describe the current tables.
    """
    pending = {number: paths for number, paths in _scripts().items() if number > version}
    if not pending:
        return
    catalog = Catalog(connection)
    require_room(catalog)
    for number, paths in pending.items():
        with transaction(connection):
            connection.execute("create schema if not exists _polars_ml")
            for path in paths:
                connection.execute(path.read_text(encoding="utf-8"))
            connection.execute(
                "insert into _polars_ml.migrations values "
                f"({number}, make_timestamp(epoch_us(now())), {literal(__version__)})"
            )
            if number == max(pending):
                put_shared_views(connection, catalog)
