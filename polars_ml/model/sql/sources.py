"""What a scoring query reads: a table, a subquery or a dbt reference."""

import re

from polars_ml.errors import InputError
from polars_ml.model.sql.dialects import Dialect

_PART = r'(?:"(?:[^"\0]|"")+"|`[^`\0]+`|[^\W\d]\w*)'
_QUALIFIED = re.compile(rf"{_PART}(?:\.{_PART}){{0,2}}")
_SUBQUERY = re.compile(r"(?:\s|--[^\n]*\n|/\*.*?\*/|\()*+(?:select|with|from)[\s*(]", re.I | re.S)
_DBT_REFERENCE = re.compile(r"\s*\{\{.*\}\}\s*", re.S)


def source_sql(table: str, dialect: Dialect) -> str:
    """The FROM clause. What is no subquery, reference or qualified name is one literal name."""
    if not isinstance(table, str):
        raise InputError(
            f"`table` must be the name of a table or view, or a query; got {type(table).__name__}"
        )
    if _DBT_REFERENCE.fullmatch(table):
        return table
    if _SUBQUERY.match(table):
        return f"(\n{table.strip().rstrip(';')}\n)"
    if not _QUALIFIED.fullmatch(table):
        return dialect.identifier(table)
    return ".".join(_part(part, dialect) for part in re.findall(_PART, table))


def is_for_dbt(table: str) -> bool:
    """Whether the source calls on dbt, so that Jinja will read the whole query."""
    return bool(_DBT_REFERENCE.fullmatch(table) or re.search(r"\{\{-?\s*(ref|source)\s*\(", table))


def _part(part: str, dialect: Dialect) -> str:
    if part[0] in '"`':
        return dialect.identifier(part[1:-1].replace(2 * part[0], part[0]))
    return dialect.identifier(part, as_unquoted=True)
