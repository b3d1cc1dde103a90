"""Names, text and numbers as SQL that means exactly them."""

import math
import re
from collections.abc import Iterable

from polars_ml.errors import InputError

_PART = r'(?:"(?:[^"\0]|"")+"|[^\W\d]\w*)'
_QUALIFIED = re.compile(rf"{_PART}(?:\.{_PART}){{0,2}}")


def identifier(name: str) -> str:
    """The name of a column or of a catalog object."""
    if not name or "\0" in name:
        raise InputError(f"{name!r} cannot be a name in SQL", "rename it.")
    return '"' + name.replace('"', '""') + '"'


def table_name(table: str) -> str:
    """A table, perhaps qualified as in `sales.customers`. Anything else is one literal name."""
    if not isinstance(table, str):
        raise InputError(f"`table` must be the name of a table or view, got {type(table).__name__}")
    if not _QUALIFIED.fullmatch(table):
        return identifier(table)
    return ".".join(p if p[0] == '"' else identifier(p) for p in re.findall(_PART, table))


def literal(text: str | None) -> str:
    """A string, or NULL."""
    return "null" if text is None else "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    """A list of strings."""
    return f"[{', '.join(map(literal, texts))}]"


def number(value: float) -> str:
    """A DOUBLE, to the last bit. Unquoted, `0.1` would be a DECIMAL."""
    return "null::double" if math.isnan(value) else f"'{float(value)!r}'::double"


def numbers(values: Iterable[float]) -> str:
    """A list of DOUBLE. As one string it parses far faster than term by term."""
    items = ["NULL" if math.isnan(value) else repr(float(value)) for value in values]
    return f"'[{', '.join(items)}]'::double[]"


def folded(name: str) -> str:
    """A name as DuckDB compares it: without the case of its ASCII letters."""
    return name.encode().lower().decode()


def refuse_same_names(names: Iterable[str], hint: str) -> None:
    """Refuse columns that SQL cannot tell apart."""
    seen: dict[str, str] = {}
    for name in names:
        if (earlier := seen.get(folded(name))) is not None:
            reason = "would be two columns of one name"
            if earlier != name:
                reason = "differ only by case, so SQL cannot tell them apart"
            raise InputError(f"{earlier!r} and {name!r} {reason}", hint)
        seen[folded(name)] = name
