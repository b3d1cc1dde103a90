"""Names, text and numbers as SQL that means exactly them."""

import math
from collections.abc import Iterable

from polars_ml.errors import InputError


def identifier(name: str) -> str:
    """The name of a column or of a catalog object."""
    if not name or "\0" in name:
        raise InputError(f"{name!r} cannot be a name in SQL", "rename it.")
    return '"' + name.replace('"', '""') + '"'


def literal(text: str | None) -> str:
    """A string, or NULL."""
    return "null" if text is None else "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    """A list of strings."""
    return f"[{', '.join(map(literal, texts))}]"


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
