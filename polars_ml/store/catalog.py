"""The views and macros that a store puts among the user's own objects."""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path
from string import Template

from polars_ml.errors import StoreError
from polars_ml.model.sql.text import folded, identifier, literal
from polars_ml.store.frames import Connection, rows_of, value_of

_PACKAGE = Path(__file__).parents[1]
# A wheel has the folder inside the package, and a checkout beside it.
SQL = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parent / "sql"

# Ends the comment of each. A list of names would not do: the user may have replaced one since.
MARK = "Managed by polars_ml."

_IN_MAIN = "database_name = current_database() and schema_name = 'main' and not internal"
_RELATIONS = f"""
select table_name, 'table', comment from duckdb_tables() where {_IN_MAIN}
union all
select view_name, 'view', comment from duckdb_views() where {_IN_MAIN}"""
_MACROS = f"select function_name, 'macro', comment from duckdb_functions() where {_IN_MAIN}"

_Found = dict[str, tuple[str, str, bool]]  # By folded name: name, kind, whether it is the store's.


class Catalog:
    """The `main` schema of the current database, as it was when first looked at."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @cached_property
    def _relations(self) -> _Found:
        return self._find(_RELATIONS)

    @cached_property
    def _macros(self) -> _Found:
        return self._find(_MACROS)

    @cached_property
    def _main(self) -> str:
        # With less than the full name, a temporary object or a USE could take its place.
        return f"{identifier(value_of(self._connection, 'select current_database()'))}.main"

    def _find(self, query: str) -> _Found:
        return {
            folded(name): (name, kind, (comment or "").endswith(MARK))
            for name, kind, comment in rows_of(self._connection, query)
        }

    def is_ours(self, name: str) -> bool:
        """Whether the store has made a view of this name."""
        return _is_ours(self._relations, name)

    def is_users(self, name: str) -> bool:
        """Whether one of the user's tables or views has this name, in any letter case."""
        return folded(name) in self._relations and not self.is_ours(name)

    def require_free_views(self, names: Iterable[str], hint: str) -> None:
        """Refuse names that the user's tables or views have, in any letter case."""
        for name in names:
            _require_free(self._relations, name, "view", hint)

    def require_free_macro(self, name: str, hint: str) -> None:
        """Refuse a name that one of the user's macros has, in any letter case."""
        _require_free(self._macros, name, "macro", hint)

    def put_view(
        self, name: str, template: str, comments: Mapping[str, str], **values: str
    ) -> None:
        """Create or replace a view from a file of `sql/views`. Its name must be free.

        `comments` are for the columns that the file cannot know.
        """
        view = f"{self._main}.{identifier(name)}"
        script = _template(template).substitute(values, view=view, mark=MARK)
        for column, comment in comments.items():
            script += f"comment on column {view}.{identifier(column)} is {literal(comment)};\n"
        self._connection.execute(script)

    def put_macro(self, name: str, parameter: str, query: str, comment: str) -> None:
        """Create or replace a table macro. Its name must be free."""
        macro = f"{self._main}.{identifier(name)}"
        self._connection.execute(
            f"create or replace macro {macro}({parameter}) as table\n{query};\n"
            f"comment on macro table {macro} is {literal(f'{comment} {MARK}')}"
        )

    def drop_view(self, name: str) -> None:
        """Drop the view of this name, if it is the store's."""
        if _is_ours(self._relations, name):
            self._connection.execute(f"drop view {self._main}.{identifier(name)}")

    def drop_macro(self, name: str) -> None:
        """Drop the macro of this name, if it is the store's."""
        if _is_ours(self._macros, name):
            self._connection.execute(f"drop macro table {self._main}.{identifier(name)}")


@cache
def _template(name: str) -> Template:
    return Template((SQL / "views" / f"{name}.sql").read_text(encoding="utf-8"))


def _is_ours(found: _Found, name: str) -> bool:
    return folded(name) in found and found[folded(name)][2]


def _require_free(found: _Found, name: str, wanted: str, hint: str) -> None:
    if folded(name) in found and not _is_ours(found, name):
        theirs, kind, _ = found[folded(name)]
        raise StoreError(
            f"the store needs a {wanted} named {name!r}, but the database already has the {kind} "
            f"{theirs!r}, which the store did not create",
            hint,
        )
