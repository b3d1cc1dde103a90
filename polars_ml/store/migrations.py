"""The format of a store: numbered folders of `sql/migrations`, applied in order."""

from collections.abc import Sequence
from pathlib import Path

from polars_ml.core.tables import Table
from polars_ml.errors import StoreError
from polars_ml.model.sql.text import literal
from polars_ml.store.catalog import SQL, Catalog
from polars_ml.store.database import transaction
from polars_ml.store.frames import Connection, value_of
from polars_ml.store.layout import HAND_WRITTEN_VIEWS, Layout
from polars_ml.store.runs import all_runs
from polars_ml.store.views import put_membership
from polars_ml.version import __version__

MIGRATIONS = SQL / "migrations"

_HAS_STORE = """
select true from duckdb_tables()
where database_name = current_database() and schema_name = '_polars_ml'
    and table_name = 'migrations'"""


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


def require_room(catalog: Catalog, names: Sequence[str] = HAND_WRITTEN_VIEWS) -> None:
    """Refuse a database in which the user's own objects have the names of the store's views."""
    catalog.require_free_views(names, "rename it, or keep the store in a database of its own.")


def migrate(connection: Connection, version: int, declared: Sequence[Table]) -> None:
    """Bring a store of this version up to date. Each migration commits with its record.

    The declared tables and the views come with the last, since they describe the current format.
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
                runs = all_runs(connection)
                catalog.put_view("model_runs", "model_runs", {})
                put_membership(catalog, runs)
                models = [run.model for run in runs]
                Layout(connection, declared).apply(catalog, models, all_views=True)
